/* What the region calls report. */
#ifndef XNU_MACH_VM_REGION_H
#define XNU_MACH_VM_REGION_H

#include <mach/mach_types.h>
#include <mach/vm_prot.h>

typedef int *vm_region_info_t;
typedef int *vm_region_recurse_info_t;
typedef int vm_region_flavor_t;

#define VM_REGION_BASIC_INFO_64 9
#define VM_REGION_BASIC_INFO_COUNT_64 9u
#define VM_REGION_SUBMAP_SHORT_INFO_COUNT_64 12u
#define VM_REGION_SUBMAP_INFO_V0_COUNT_64 16u
#define VM_REGION_SUBMAP_INFO_COUNT_64 19u
#define SM_COW 1
#define SM_PRIVATE 2
#define SM_EMPTY 3
#define SM_SHARED 4

#pragma pack(push, 4)
typedef struct vm_region_basic_info_64 {
    vm_prot_t protection, max_protection;
    unsigned int inheritance;
    boolean_t shared, reserved;
    unsigned long long offset;
    int behavior;
    unsigned short user_wired_count;
} vm_region_basic_info_data_64_t;

typedef struct vm_region_submap_short_info_64 {
    vm_prot_t protection, max_protection;
    unsigned int inheritance;
    unsigned long long offset;
    unsigned int user_tag, ref_count;
    unsigned short shadow_depth;
    unsigned char external_pager, share_mode;
    boolean_t is_submap;
    int behavior;
    uint32_t object_id;
    unsigned short user_wired_count;
} vm_region_submap_short_info_data_64_t;

typedef struct vm_region_submap_info_64 {
    vm_prot_t protection, max_protection;
    unsigned int inheritance;
    unsigned long long offset;
    unsigned int user_tag, pages_resident, pages_shared_now_private, pages_swapped_out, pages_dirtied, ref_count;
    unsigned short shadow_depth;
    unsigned char external_pager, share_mode;
    boolean_t is_submap;
    int behavior;
    uint32_t object_id;
    unsigned short user_wired_count;
    unsigned int pages_reusable;
    unsigned long long object_id_full;
} vm_region_submap_info_data_64_t;
#pragma pack(pop)

#endif
