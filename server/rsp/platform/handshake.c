/* Agreeing on the protocol, and describing the machine and the process. */
#include <sys/utsname.h>
#include <unistd.h>

#include "base/version.h"
#include "rsp/client/packets.h"
#include "rsp/platform/processes.h"

static bool negotiate(struct client *client, struct cursor *args, struct error *err UNUSED)
{
    struct buf *reply = &client->reply;
    cursor_accept(args, ':');
    buf_printf(reply, "PacketSize=%x;vContSupported+;ConditionalBreakpoints+;BreakpointCommands+", PACKET_MAX);
    buf_put_text(reply, ";ConditionalTracepoints+;TraceStateVariables+;TracepointSource+;DisconnectedTracing+"
                        ";FastTracepoints+;InstallInTrace+;EnableDisableTracepoints+;tracenz+");
    dialect_negotiate(&client->dialect, &client->control->policy, *args, reply);
    dispatch_put_features(client, reply);
    /* Once told of it, lldb never makes a core itself, though it can fetch ours only from its own machine or a
     * platform. */
    if (client->host.has_platform || (target_host()->os == OS_LINUX && !client->host.link_is_slow))
        buf_put_text(reply, ";qSaveCore+");
    if (client->host.link_is_slow)
        buf_put_text(reply, ";SupportedCompressions=zlib-deflate");
    dialect_trim_features(&client->dialect, reply);
    return true;
}

static bool stop_acks(struct client *client, struct cursor *args, struct error *err)
{
    if (!cursor_finish(args, err))
        return false;
    client_stop_acks(client);
    return reply_ok(client);
}

static bool enable_compression(struct client *client, struct cursor *args, struct error *err)
{
    if (!cursor_accept_text(args, ":type:zlib-deflate;"))
        return fail(err, ERROR_UNSUPPORTED, "the only compression is zlib-deflate");
    client_compress(client);
    return reply_ok(client);
}

static bool enable_extended_mode(struct client *client, struct cursor *args, struct error *err)
{
    if (!cursor_finish(args, err))
        return false;
    client->extended = true;
    return reply_ok(client);
}

/* lldb sends this after a time-out, to find its place among late replies. */
static bool echo(struct client *client, struct cursor *args, struct error *err UNUSED)
{
    buf_put_text(&client->reply, "qEcho");
    buf_put_escaped(&client->reply, args->at, cursor_left(args));
    return true;
}

/* For lldb's `process plugin packet speed-test`. Runs of one letter would be sent short. */
static bool send_filler(struct client *client, struct cursor *args, struct error *err)
{
    if (!cursor_accept_text(args, ":response_size:"))
        cursor_fail(args, "response_size");
    uint64_t size = min_u64(cursor_decimal(args), PACKET_MAX / 2);
    if (!cursor_check(args, err))
        return false;
    buf_put_text(&client->reply, size ? "data:" : "OK");
    for (uint64_t i = 0; i < size; i++)
        buf_put_byte(&client->reply, (uint8_t)('A' + i % 26));
    return true;
}

static bool describe_server(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    buf_put_text(&client->reply, "name:rspd;version:" RSPD_VERSION ";");
    return true;
}

static void put_system(struct buf *out, enum cpu cpu, const char *os_type)
{
    if (target_host()->os == OS_DARWIN)
        buf_put_text(out, "vendor:apple;");
    else
        platform_put_triple(out, cpu);
    buf_printf(out, "ostype:%s;endian:little;ptrsize:%u;", os_type, arch_of(cpu)->pointer_size);
}

static bool describe_host(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    struct host_info host = *target_host();
    struct buf *reply = &client->reply;
    /* lldb takes its idea of watchpoints from here, so a process of another CPU speaks for the host. */
    const struct process *process = client_find_process(client, 0, NULL);
    if (process && process->info.cpu != host.cpu) {
        host.cpu = process->info.cpu;
        host.mach_cpu_type = process->info.mach_cpu_type;
        host.mach_cpu_subtype = process->info.mach_cpu_subtype;
    }
    if (host.os == OS_DARWIN)
        buf_printf(reply, "cputype:%u;cpusubtype:%u;", host.mach_cpu_type, host.mach_cpu_subtype);
    put_system(reply, host.cpu, host.os_type);
    buf_printf(reply, "os_version:%s;vm-page-size:%u;watchpoint_exceptions_received:%s;", host.os_version,
               host.page_size, arch_of(host.cpu)->watch_fires_before ? "before" : "after");
    if (host.address_bits && host.cpu == CPU_ARM64)
        buf_printf(reply, "addressing_bits:%u;", host.address_bits);
    put_hex_field(reply, "os_build", host.os_build);
    struct utsname names = {0};
    uname(&names);
    put_hex_field(reply, "hostname", names.nodename);
    put_hex_field(reply, "os_kernel", client->host.is_platform ? names.version : "");
    return true;
}

static bool put_owners(const struct process_entry *entry, void *reply)
{
    buf_printf(reply, "parent-pid:%x;real-uid:%x;real-gid:%x;effective-uid:%x;effective-gid:%x;",
               (unsigned)entry->parent, entry->uid, entry->gid, entry->euid, entry->egid);
    return false;
}

static bool describe_process(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    const struct process *process = client->process;
    struct buf *reply = &client->reply;
    buf_printf(reply, "pid:%x;", (unsigned)process->pid);
    target_list_processes(process->pid, put_owners, reply);
    if (target_host()->os == OS_DARWIN)
        buf_printf(reply, "cputype:%x;cpusubtype:%x;", process->info.mach_cpu_type, process->info.mach_cpu_subtype);
    put_system(reply, process->info.cpu, process->info.os_type ? process->info.os_type : target_host()->os_type);
    return true;
}

static bool say_whether_attached(struct client *client, struct cursor *args, struct error *err)
{
    int pid = cursor_accept(args, ':') ? parse_pid(args) : 0;
    const struct process *process = cursor_finish(args, err) ? client_find_process(client, pid, err) : NULL;
    if (process)
        buf_put_text(&client->reply, process->launched ? "0" : "1");
    return process != NULL;
}

const struct packet handshake_packets[] = {
    {"qSupported", NEEDS_NOTHING, negotiate},
    {"QStartNoAckMode", ANNOUNCED | ON_SOUND_LINK, stop_acks},
    {"QEnableCompression", NEEDS_NOTHING, enable_compression},
    {"!", NEEDS_NOTHING, enable_extended_mode},
    {"qEcho", ANNOUNCED, echo},
    {"qSpeedTest", NEEDS_NOTHING, send_filler},
    {"qGDBServerVersion", NEEDS_NOTHING, describe_server},
    {"qHostInfo", NEEDS_NOTHING, describe_host},
    {"qProcessInfo", NEEDS_PROCESS, describe_process},
    {"qAttached", NEEDS_NOTHING, say_whether_attached},
    /* The dialect has already taken note of these. */
    {"QThreadSuffixSupported", ANNOUNCED, acknowledge},
    {"QListThreadsInStopReply", ANNOUNCED, acknowledge},
    {"QEnableErrorStrings", NEEDS_NOTHING, acknowledge},
    /* rspd reads symbols from the images itself, so it has none to ask for. */
    {"qSymbol", NEEDS_NOTHING, acknowledge},
    {0},
};
