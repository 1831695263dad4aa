#ifndef _MACH_MACH_H_
#define _MACH_MACH_H_

#include <sys/types.h>

__BEGIN_DECLS
#define KERN_SUCCESS 0
#define MACH_PORT_NULL 0
#define EXCEPTION_DEFAULT 1
#define EXC_MASK_BAD_ACCESS 0x2
#define EXC_MASK_SOFTWARE 0x20
#define EXC_MASK_BREAKPOINT 0x40
#define EXC_MASK_ALL 0x1bfe
#define mach_task_self() 0x203

/* A guest has no ports, so `port` must be null: this takes the exceptions away from a debugger. */
int task_set_exception_ports(unsigned task, unsigned mask, unsigned port, int behavior, int flavor);
__END_DECLS

#endif
