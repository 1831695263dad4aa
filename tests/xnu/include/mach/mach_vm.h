/* Another task's memory. The iOS SDK hides this header, so portable callers declare these themselves. */
#ifndef XNU_MACH_MACH_VM_H
#define XNU_MACH_MACH_VM_H

#include <mach/mach.h>

kern_return_t mach_vm_allocate(vm_map_t name, mach_vm_address_t *address, mach_vm_size_t size, int flags);
kern_return_t mach_vm_deallocate(vm_map_t name, mach_vm_address_t address, mach_vm_size_t size);
kern_return_t mach_vm_protect(vm_map_t name, mach_vm_address_t address, mach_vm_size_t size, boolean_t set_maximum,
                              vm_prot_t protection);
kern_return_t mach_vm_read(vm_map_t name, mach_vm_address_t address, mach_vm_size_t size, vm_offset_t *data,
                           mach_msg_type_number_t *count);
kern_return_t mach_vm_read_overwrite(vm_map_t name, mach_vm_address_t address, mach_vm_size_t size,
                                     mach_vm_address_t data, mach_vm_size_t *count);
kern_return_t mach_vm_write(vm_map_t name, mach_vm_address_t address, vm_offset_t data, mach_msg_type_number_t count);
kern_return_t mach_vm_machine_attribute(vm_map_t name, mach_vm_address_t address, mach_vm_size_t size,
                                        vm_machine_attribute_t attribute, vm_machine_attribute_val_t *value);
kern_return_t mach_vm_region(vm_map_t name, mach_vm_address_t *address, mach_vm_size_t *size, vm_region_flavor_t flavor,
                             vm_region_info_t info, mach_msg_type_number_t *count, mach_port_t *object);
kern_return_t mach_vm_region_recurse(vm_map_t name, mach_vm_address_t *address, mach_vm_size_t *size, natural_t *depth,
                                     vm_region_recurse_info_t info, mach_msg_type_number_t *count);
kern_return_t mach_vm_page_range_query(vm_map_t name, mach_vm_address_t address, mach_vm_size_t size,
                                       mach_vm_address_t dispositions, mach_vm_size_t *count);

#endif
