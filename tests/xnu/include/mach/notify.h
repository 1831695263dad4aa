/* Port notifications. */
#ifndef XNU_MACH_NOTIFY_H
#define XNU_MACH_NOTIFY_H

#define MACH_NOTIFY_PORT_DELETED 65
#define MACH_NOTIFY_SEND_ONCE 71
#define MACH_NOTIFY_DEAD_NAME 72

#endif
