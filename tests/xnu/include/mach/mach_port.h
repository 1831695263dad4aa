/* The caller's own port space. */
#ifndef XNU_MACH_MACH_PORT_H
#define XNU_MACH_MACH_PORT_H

#include <mach/message.h>

kern_return_t mach_port_allocate(ipc_space_t space, mach_port_right_t kind, mach_port_name_t *name);
kern_return_t mach_port_deallocate(ipc_space_t space, mach_port_name_t name);
kern_return_t mach_port_mod_refs(ipc_space_t space, mach_port_name_t name, mach_port_right_t kind,
                                 mach_port_delta_t delta);
kern_return_t mach_port_get_refs(ipc_space_t space, mach_port_name_t name, mach_port_right_t kind,
                                 mach_port_urefs_t *references);
kern_return_t mach_port_type(ipc_space_t space, mach_port_name_t name, mach_port_type_t *type);
kern_return_t mach_port_insert_right(ipc_space_t space, mach_port_name_t name, mach_port_t port,
                                     mach_msg_type_name_t disposition);
kern_return_t mach_port_move_member(ipc_space_t space, mach_port_name_t member_name, mach_port_name_t set_name);
kern_return_t mach_port_insert_member(ipc_space_t space, mach_port_name_t member_name, mach_port_name_t set_name);
kern_return_t mach_port_extract_member(ipc_space_t space, mach_port_name_t member_name, mach_port_name_t set_name);
kern_return_t mach_port_request_notification(ipc_space_t space, mach_port_name_t name, mach_msg_id_t id,
                                             mach_port_mscount_t sync, mach_port_t notify,
                                             mach_msg_type_name_t disposition, mach_port_t *previous);

#endif
