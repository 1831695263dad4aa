/* The caller's own task. */
#ifndef XNU_MACH_MACH_INIT_H
#define XNU_MACH_MACH_INIT_H

#include <mach/mach_types.h>

extern mach_port_t mach_task_self_;
#define mach_task_self() mach_task_self_

#endif
