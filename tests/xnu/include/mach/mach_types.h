/* Mach's scalar types, as a 64-bit process sees them. */
#ifndef XNU_MACH_MACH_TYPES_H
#define XNU_MACH_MACH_TYPES_H

#include <stddef.h>
#include <stdint.h>

typedef int boolean_t;
typedef int integer_t;
typedef unsigned int natural_t;
typedef int kern_return_t;
typedef kern_return_t mach_error_t;
typedef natural_t mach_msg_type_number_t;

typedef natural_t mach_port_t;
typedef natural_t mach_port_name_t;
typedef mach_port_t *mach_port_array_t;
typedef mach_port_t task_t;
typedef mach_port_t task_name_t;
typedef mach_port_t thread_t;
typedef mach_port_t thread_act_t;
typedef mach_port_t host_t;
typedef mach_port_t ipc_space_t;
typedef mach_port_t vm_map_t;
typedef mach_port_t vm_map_read_t;
typedef thread_act_t *thread_act_array_t;
typedef thread_t *thread_array_t;

typedef uintptr_t vm_offset_t;
typedef uintptr_t vm_address_t;
typedef uintptr_t vm_size_t;
typedef uint64_t mach_vm_address_t;
typedef uint64_t mach_vm_offset_t;
typedef uint64_t mach_vm_size_t;

typedef struct time_value {
    integer_t seconds;
    integer_t microseconds;
} time_value_t;

#ifndef TRUE
#define TRUE 1
#endif
#ifndef FALSE
#define FALSE 0
#endif

#endif
