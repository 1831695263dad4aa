/* The model's umbrella header. */
#ifndef XNU_MACH_MACH_H
#define XNU_MACH_MACH_H

#include <mach/exception_types.h>
#include <mach/kern_return.h>
#include <mach/mach_error.h>
#include <mach/mach_init.h>
#include <mach/mach_port.h>
#include <mach/mach_traps.h>
#include <mach/mach_types.h>
#include <mach/machine.h>
#include <mach/message.h>
#include <mach/mig_errors.h>
#include <mach/ndr.h>
#include <mach/notify.h>
#include <mach/port.h>
#include <mach/task.h>
#include <mach/thread_act.h>
#include <mach/vm_attributes.h>
#include <mach/vm_map.h>
#include <mach/vm_prot.h>
#include <mach/vm_region.h>
#include <mach/vm_statistics.h>

/* Callers declare ptrace themselves where the SDK hides it. This keeps them away from glibc's. */
#define ptrace(...) xnu_ptrace(__VA_ARGS__)

#endif
