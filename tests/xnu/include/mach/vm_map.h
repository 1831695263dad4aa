/* Frees what the kernel mapped into the caller: thread lists and the results of mach_vm_read. */
#ifndef XNU_MACH_VM_MAP_H
#define XNU_MACH_VM_MAP_H

#include <mach/mach_types.h>

kern_return_t vm_deallocate(vm_map_t name, vm_address_t address, vm_size_t size);

#endif
