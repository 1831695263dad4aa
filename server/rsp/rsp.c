#include "rsp/rsp.h"

#include "rsp/client/packets.h"

extern const struct packet platform_only_packets[], platform_packets[], module_packets[], breakpoint_packets[],
    core_packets[], darwin_image_packets[], darwin_thread_packets[], description_packets[], elf_library_packets[],
    elf_view_packets[], fetch_packets[], file_packets[], handshake_packets[], launch_packets[], attach_packets[],
    lldb_register_packets[], memory_packets[], monitor_packets[], object_packets[], process_packets[],
    register_packets[], run_packets[], scan_packets[], stop_packets[], table_packets[], thread_packets[], tls_packets[],
    trace_definition_packets[], trace_frame_packets[], trace_run_packets[], write_packets[];

/* Of two rows with one name the earlier counts. The first table is for lldb's platform connection alone. */
static const struct packet *const topics[] = {
    platform_only_packets,
    platform_packets,
    trace_frame_packets,
    module_packets,
    breakpoint_packets,
    core_packets,
    darwin_image_packets,
    darwin_thread_packets,
    description_packets,
    elf_library_packets,
    elf_view_packets,
    fetch_packets,
    file_packets,
    handshake_packets,
    launch_packets,
    attach_packets,
    lldb_register_packets,
    memory_packets,
    monitor_packets,
    object_packets,
    process_packets,
    register_packets,
    run_packets,
    scan_packets,
    stop_packets,
    thread_packets,
    table_packets,
    tls_packets,
    trace_definition_packets,
    trace_run_packets,
    write_packets,
    NULL,
};

struct client *client_new(struct control *control, struct client_host host)
{
    return client_open(control, host, topics + !host.is_platform);
}
