/* The system's headers, and what the iOS SDK leaves out of them although libSystem exports it. */
#pragma once

#include <mach/mach.h>
#include <stdint.h>
#include <sys/types.h>

kern_return_t mach_vm_allocate(vm_map_t task, mach_vm_address_t *address, mach_vm_size_t size, int flags);
kern_return_t mach_vm_deallocate(vm_map_t task, mach_vm_address_t address, mach_vm_size_t size);
kern_return_t mach_vm_protect(vm_map_t task, mach_vm_address_t address, mach_vm_size_t size, boolean_t set_maximum,
                              vm_prot_t protection);
kern_return_t mach_vm_read_overwrite(vm_map_t task, mach_vm_address_t address, mach_vm_size_t size,
                                     mach_vm_address_t data, mach_vm_size_t *count);
kern_return_t mach_vm_write(vm_map_t task, mach_vm_address_t address, vm_offset_t data, mach_msg_type_number_t count);
kern_return_t mach_vm_machine_attribute(vm_map_t task, mach_vm_address_t address, mach_vm_size_t size,
                                        vm_machine_attribute_t attribute, vm_machine_attribute_val_t *value);
kern_return_t mach_vm_region_recurse(vm_map_t task, mach_vm_address_t *address, mach_vm_size_t *size, natural_t *depth,
                                     vm_region_recurse_info_t info, mach_msg_type_number_t *count);
kern_return_t mach_vm_page_range_query(vm_map_t task, mach_vm_address_t address, mach_vm_size_t size,
                                       mach_vm_address_t dispositions, mach_vm_size_t *count);

int ptrace(int request, pid_t pid, char *address, int data);
int csops(pid_t pid, unsigned int operation, void *buffer, size_t size);
int proc_pidpath(int pid, void *buffer, uint32_t size);
int proc_regionfilename(int pid, uint64_t address, void *buffer, uint32_t size);

enum {
    TRACE_DETACH = 11,
    TRACE_UPDATE_THREAD = 13,
    TRACE_ATTACH_WITH_EXCEPTIONS = 14,
};

enum {
    CODESIGN_GET_STATUS = 0,
    CODESIGN_GET_ENTITLEMENTS = 7,
    CODESIGN_ALLOWS_TASK_ACCESS = 0x4,
    CODESIGN_HARDENED_RUNTIME = 0x10000,
    CODESIGN_PLATFORM_BINARY = 0x4000000,
};

enum {
    SPAWN_DISABLE_ASLR = 0x100,
    PROCESS_IS_TRANSLATED = 0x20000,
};

/* Apple's headers give the codes of one CPU only. */
enum {
    CODE_ARM_BREAKPOINT = 1,
    CODE_ARM_DEBUG_REGISTER = 0x102,
    CODE_X86_DEBUG = 1,
    CODE_X86_INT3 = 2,
    CODE_X86_GENERAL_PROTECTION = 13,
};

#include "target/mach/persist.h"
