/* Cache maintenance. */
#ifndef XNU_MACH_VM_ATTRIBUTES_H
#define XNU_MACH_VM_ATTRIBUTES_H

typedef unsigned int vm_machine_attribute_t;
typedef int vm_machine_attribute_val_t;

#define MATTR_CACHE 1
#define MATTR_VAL_CACHE_FLUSH 6
#define MATTR_VAL_DCACHE_FLUSH 7
#define MATTR_VAL_ICACHE_FLUSH 8
#define MATTR_VAL_CACHE_SYNC 9

#endif
