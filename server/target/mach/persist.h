/* A Mach call is a message, for which the kernel may have no memory at the moment. Those that rspd makes about a
 * program are repeated then, wherever they are made. A macro is not expanded within itself, so each calls the real
 * function. */
#pragma once

#include <sys/event.h>

#include "base/retry.h"

#define PERSIST(call) RETRY_WHILE(call, outcome_ == KERN_RESOURCE_SHORTAGE || outcome_ == MACH_SEND_NO_BUFFER)

#define mach_msg(...) PERSIST(mach_msg(__VA_ARGS__))
#define mach_vm_allocate(...) PERSIST(mach_vm_allocate(__VA_ARGS__))
#define mach_vm_deallocate(...) PERSIST(mach_vm_deallocate(__VA_ARGS__))
#define mach_vm_machine_attribute(...) PERSIST(mach_vm_machine_attribute(__VA_ARGS__))
#define mach_vm_protect(...) PERSIST(mach_vm_protect(__VA_ARGS__))
#define mach_vm_read_overwrite(...) PERSIST(mach_vm_read_overwrite(__VA_ARGS__))
#define mach_vm_region_recurse(...) PERSIST(mach_vm_region_recurse(__VA_ARGS__))
#define mach_vm_write(...) PERSIST(mach_vm_write(__VA_ARGS__))
#define task_get_exception_ports(...) PERSIST(task_get_exception_ports(__VA_ARGS__))
#define task_info(...) PERSIST(task_info(__VA_ARGS__))
#define task_resume(...) PERSIST(task_resume(__VA_ARGS__))
#define task_set_exception_ports(...) PERSIST(task_set_exception_ports(__VA_ARGS__))
#define task_set_state(...) PERSIST(task_set_state(__VA_ARGS__))
#define task_suspend(...) PERSIST(task_suspend(__VA_ARGS__))
#define task_swap_exception_ports(...) PERSIST(task_swap_exception_ports(__VA_ARGS__))
#define task_threads(...) PERSIST(task_threads(__VA_ARGS__))
#define thread_abort(...) PERSIST(thread_abort(__VA_ARGS__))
#define thread_abort_safely(...) PERSIST(thread_abort_safely(__VA_ARGS__))
#define thread_get_state(...) PERSIST(thread_get_state(__VA_ARGS__))
#define thread_info(...) PERSIST(thread_info(__VA_ARGS__))
#define thread_resume(...) PERSIST(thread_resume(__VA_ARGS__))
#define thread_set_state(...) PERSIST(thread_set_state(__VA_ARGS__))
#define thread_suspend(...) PERSIST(thread_suspend(__VA_ARGS__))

#define kevent(...) RETRY(kevent(__VA_ARGS__))
