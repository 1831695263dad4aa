/* What task_info reports. */
#ifndef XNU_MACH_TASK_INFO_H
#define XNU_MACH_TASK_INFO_H

#include <mach/mach_types.h>

typedef natural_t task_flavor_t;
typedef integer_t *task_info_t;

#define TASK_DYLD_INFO 17
#define MACH_TASK_BASIC_INFO 20
#define TASK_VM_INFO 22
#define TASK_DYLD_INFO_COUNT 5u
#define MACH_TASK_BASIC_INFO_COUNT 12u
#define TASK_VM_INFO_REV0_COUNT 36u
#define TASK_VM_INFO_COUNT 93u
#define TASK_DYLD_ALL_IMAGE_INFO_32 0
#define TASK_DYLD_ALL_IMAGE_INFO_64 1

#pragma pack(push, 4)
typedef struct task_dyld_info {
    mach_vm_address_t all_image_info_addr;
    mach_vm_size_t all_image_info_size;
    integer_t all_image_info_format;
} task_dyld_info_data_t;

typedef struct mach_task_basic_info {
    mach_vm_size_t virtual_size, resident_size, resident_size_max;
    time_value_t user_time, system_time;
    integer_t policy, suspend_count;
} mach_task_basic_info_data_t;

typedef struct task_vm_info {
    mach_vm_size_t virtual_size;
    integer_t region_count, page_size;
    mach_vm_size_t resident_size;
    integer_t rest[87];
} task_vm_info_data_t;
#pragma pack(pop)

#endif
