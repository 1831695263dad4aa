/* Calls on a thread port. */
#ifndef XNU_MACH_THREAD_ACT_H
#define XNU_MACH_THREAD_ACT_H

#include <mach/exception_types.h>
#include <mach/thread_info.h>

kern_return_t thread_suspend(thread_act_t name);
kern_return_t thread_resume(thread_act_t name);
kern_return_t thread_abort(thread_act_t name);
kern_return_t thread_abort_safely(thread_act_t name);
kern_return_t thread_info(thread_act_t name, thread_flavor_t flavor, thread_info_t info, mach_msg_type_number_t *count);
kern_return_t thread_get_state(thread_act_t name, thread_state_flavor_t flavor, thread_state_t to,
                               mach_msg_type_number_t *count);
kern_return_t thread_set_state(thread_act_t name, thread_state_flavor_t flavor, thread_state_t from,
                               mach_msg_type_number_t count);
kern_return_t thread_convert_thread_state(thread_act_t name, int direction, thread_state_flavor_t flavor,
                                          thread_state_t in, mach_msg_type_number_t in_count, thread_state_t out,
                                          mach_msg_type_number_t *out_count);
kern_return_t thread_set_exception_ports(thread_act_t name, exception_mask_t mask, mach_port_t port,
                                         exception_behavior_t behavior, thread_state_flavor_t flavor);

#endif
