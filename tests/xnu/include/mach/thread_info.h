/* What thread_info reports. */
#ifndef XNU_MACH_THREAD_INFO_H
#define XNU_MACH_THREAD_INFO_H

#include <mach/mach_types.h>

typedef natural_t thread_flavor_t;
typedef integer_t *thread_info_t;

#define THREAD_BASIC_INFO 3
#define THREAD_IDENTIFIER_INFO 4
#define THREAD_EXTENDED_INFO 5
#define THREAD_BASIC_INFO_COUNT 10u
#define THREAD_IDENTIFIER_INFO_COUNT 6u
#define THREAD_EXTENDED_INFO_COUNT 28u
#define MAXTHREADNAMESIZE 64

#define TH_STATE_RUNNING 1
#define TH_STATE_STOPPED 2
#define TH_STATE_WAITING 3
#define TH_STATE_UNINTERRUPTIBLE 4
#define TH_STATE_HALTED 5

typedef struct thread_basic_info {
    time_value_t user_time, system_time;
    integer_t cpu_usage, policy, run_state, flags, suspend_count, sleep_time;
} thread_basic_info_data_t;

typedef struct thread_identifier_info {
    uint64_t thread_id, thread_handle, dispatch_qaddr;
} thread_identifier_info_data_t;

typedef struct thread_extended_info {
    uint64_t pth_user_time, pth_system_time;
    int32_t pth_cpu_usage, pth_policy, pth_run_state, pth_flags, pth_sleep_time, pth_curpri, pth_priority,
        pth_maxpriority;
    char pth_name[MAXTHREADNAMESIZE];
} thread_extended_info_data_t;

#endif
