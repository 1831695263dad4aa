/* Port names and rights. */
#ifndef XNU_MACH_PORT_H
#define XNU_MACH_PORT_H

#include <mach/mach_types.h>

typedef natural_t mach_port_right_t;
typedef natural_t mach_port_type_t;
typedef natural_t mach_port_urefs_t;
typedef natural_t mach_port_mscount_t;
typedef integer_t mach_port_delta_t;

#define MACH_PORT_NULL 0
#define MACH_PORT_DEAD ((mach_port_name_t)~0)
#define MACH_PORT_VALID(name) ((name) != MACH_PORT_NULL && (name) != MACH_PORT_DEAD)

#define MACH_PORT_RIGHT_SEND 0u
#define MACH_PORT_RIGHT_RECEIVE 1u
#define MACH_PORT_RIGHT_SEND_ONCE 2u
#define MACH_PORT_RIGHT_PORT_SET 3u
#define MACH_PORT_RIGHT_DEAD_NAME 4u

#define MACH_PORT_TYPE_SEND 0x10000u
#define MACH_PORT_TYPE_RECEIVE 0x20000u
#define MACH_PORT_TYPE_SEND_ONCE 0x40000u
#define MACH_PORT_TYPE_PORT_SET 0x80000u
#define MACH_PORT_TYPE_DEAD_NAME 0x100000u

#endif
