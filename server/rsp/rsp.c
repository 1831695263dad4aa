#include "rsp/rsp.h"

#include "rsp/client/packets.h"

extern const struct packet breakpoint_packets[], darwin_image_packets[], darwin_thread_packets[], description_packets[],
    elf_library_packets[], elf_view_packets[], fetch_packets[], file_packets[], handshake_packets[], launch_packets[],
    lldb_register_packets[], memory_packets[], monitor_packets[], object_packets[], process_packets[],
    register_packets[], run_packets[], stop_packets[], thread_packets[], tls_packets[], write_packets[];

static const struct packet *const topics[] = {
    breakpoint_packets,    darwin_image_packets,
    darwin_thread_packets, description_packets,
    elf_library_packets,   elf_view_packets,
    fetch_packets,         file_packets,
    handshake_packets,     launch_packets,
    lldb_register_packets, memory_packets,
    monitor_packets,       object_packets,
    process_packets,       register_packets,
    run_packets,           stop_packets,
    thread_packets,        tls_packets,
    write_packets,         NULL,
};

struct client *client_new(struct control *control, struct client_host host)
{
    return client_open(control, host, topics);
}
