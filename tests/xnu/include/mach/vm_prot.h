/* Memory protections. */
#ifndef XNU_MACH_VM_PROT_H
#define XNU_MACH_VM_PROT_H

typedef int vm_prot_t;

#define VM_PROT_NONE 0
#define VM_PROT_READ 1
#define VM_PROT_WRITE 2
#define VM_PROT_EXECUTE 4
#define VM_PROT_ALL 7
#define VM_PROT_COPY 0x10

#endif
