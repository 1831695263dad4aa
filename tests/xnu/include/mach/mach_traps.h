/* Between pids and task ports. */
#ifndef XNU_MACH_MACH_TRAPS_H
#define XNU_MACH_MACH_TRAPS_H

#include <mach/mach_types.h>

kern_return_t task_for_pid(mach_port_name_t self, int pid, mach_port_name_t *name);
kern_return_t pid_for_task(mach_port_name_t name, int *pid);

#endif
