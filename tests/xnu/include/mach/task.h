/* Calls on a task port. */
#ifndef XNU_MACH_TASK_H
#define XNU_MACH_TASK_H

#include <mach/exception_types.h>
#include <mach/task_info.h>

kern_return_t task_suspend(task_t name);
kern_return_t task_resume(task_t name);
kern_return_t task_terminate(task_t name);
kern_return_t task_threads(task_t name, thread_act_array_t *threads, mach_msg_type_number_t *count);
kern_return_t task_info(task_name_t name, task_flavor_t flavor, task_info_t info, mach_msg_type_number_t *count);
kern_return_t task_get_state(task_t name, thread_state_flavor_t flavor, thread_state_t state,
                             mach_msg_type_number_t *count);
kern_return_t task_set_state(task_t name, thread_state_flavor_t flavor, thread_state_t state,
                             mach_msg_type_number_t count);
kern_return_t task_set_exception_ports(task_t name, exception_mask_t mask, mach_port_t port,
                                       exception_behavior_t behavior, thread_state_flavor_t flavor);
kern_return_t task_get_exception_ports(task_t name, exception_mask_t mask, exception_mask_array_t masks,
                                       mach_msg_type_number_t *count, exception_handler_array_t ports,
                                       exception_behavior_array_t behaviors, exception_flavor_array_t flavors);
kern_return_t task_swap_exception_ports(task_t name, exception_mask_t mask, mach_port_t port,
                                        exception_behavior_t behavior, thread_state_flavor_t flavor,
                                        exception_mask_array_t masks, mach_msg_type_number_t *count,
                                        exception_handler_array_t ports, exception_behavior_array_t behaviors,
                                        exception_flavor_array_t flavors);

#define TASK_FLAVOR_CONTROL 0

kern_return_t task_identity_token_get_task_port(mach_port_t token, task_flavor_t flavor, mach_port_t *name);

#endif
