#include "rsp/client/dialect.h"

#include "base/text.h"

void dialect_begin(struct dialect *dialect, struct control_policy *policy)
{
    *dialect = (struct dialect){.takes_main_link_map = true,
                                .names_program_itself = true,
                                .start_signal = SIGNAL_TRAP,
                                .takes_empty_thread_list = true,
                                .reads_all_registers = true,
                                .interrupt_signal = SIGNAL_INT};
    *policy = (struct control_policy){0};
    /* Neither client passes these on by default. */
    policy->withheld[SIGNAL_INT] = true;
    policy->withheld[signal_from_gdb(target_host()->os, SIGNAL_STOP)] = true;
}

static void become_lldb(struct dialect *dialect, struct control_policy *policy)
{
    dialect->kind = CLIENT_LLDB;
    dialect->takes_reasons = true;
    dialect->takes_register_roles = true;
    dialect->takes_main_link_map = dialect->names_program_itself = dialect->takes_empty_thread_list = false;
    dialect->reads_all_registers = false;
    dialect->answers_kill = true;
    dialect->sends_signals_to_process = true;
    dialect->forwards_terminal = true;
    dialect->sends_whole_environment = true;
    /* `lldb -b` would take a trap for a crash. gdb would take it for the end of its step, and is given no signal. */
    dialect->interrupt_signal = dialect->hook_signal = SIGNAL_STOP;
    /* Given no file, lldb keeps its own system's numbers, and on Linux would resume from Darwin's SIGSTOP. */
    dialect->start_signal = target_host()->os == OS_DARWIN ? SIGNAL_TRAP : SIGNAL_STOP;
    policy->hears_execs = true;
    policy->passes_recurring_faults = true;
}

static void become_gdb(struct dialect *dialect, struct control_policy *policy)
{
    dialect->kind = CLIENT_GDB;
    dialect->needs_elf = true;
    dialect->reads_before_breakpoints = true;
    dialect->warns_of_unmapped_code = true;
    dialect->shows_attach_errors = true;
    policy->keeps_late_interrupt = true;
}

void dialect_expect_lldb(struct dialect *dialect, struct control_policy *policy)
{
    become_lldb(dialect, policy);
    dialect->is_expected = dialect->lacks_runs = dialect->wants_plain_names = dialect->native_signals = true;
}

void dialect_observe(struct dialect *dialect, struct control_policy *policy, struct cursor packet)
{
    bool lists_threads = cursor_is(&packet, "QListThreadsInStopReply");
    if (dialect->kind == CLIENT_UNKNOWN && (lists_threads || cursor_is(&packet, "QThreadSuffixSupported")))
        become_lldb(dialect, policy);
    if (lists_threads)
        dialect->takes_thread_lists = dialect->takes_stack_bytes = policy->hears_all_threads = true;
    if (cursor_is(&packet, "QEnableErrorStrings"))
        dialect->errors = ERRORS_WITH_HEX;
}

static bool offers(struct cursor features, const char *feature)
{
    while (cursor_left(&features)) {
        struct cursor each = cursor_field(&features, ';');
        if (cursor_is(&each, feature))
            return true;
    }
    return false;
}

/* Returns whether the client offers the feature and we have it, and if so says that we do. */
static bool agree(struct cursor features, const char *feature, bool available, struct buf *reply)
{
    bool agreed = available && offers(features, feature);
    if (agreed)
        buf_printf(reply, ";%s", feature);
    return agreed;
}

static bool reads_descriptions_of(struct cursor features, const char *architecture)
{
    while (cursor_left(&features)) {
        struct cursor list = cursor_field(&features, ';');
        if (!cursor_accept_text(&list, "xmlRegisters="))
            continue;
        while (cursor_left(&list)) {
            struct cursor each = cursor_field(&list, ',');
            if (cursor_is(&each, architecture))
                return true;
        }
    }
    return false;
}

void dialect_negotiate(struct dialect *dialect, struct control_policy *policy, struct cursor features,
                       struct buf *reply)
{
    /* Every gdb sends these two and no lldb does; only lldb lists ARC among its CPUs. */
    bool shows_gdb = offers(features, "qRelocInsn+") || offers(features, "vContSupported+");
    if (dialect->is_expected && shows_gdb)
        dialect_begin(dialect, policy);
    if (dialect->kind == CLIENT_UNKNOWN && shows_gdb)
        become_gdb(dialect, policy);
    if (dialect->kind == CLIENT_UNKNOWN && reads_descriptions_of(features, "arc"))
        become_lldb(dialect, policy);
    bool is_lldb = dialect->kind == CLIENT_LLDB, is_gdb = dialect->kind == CLIENT_GDB;
    bool has_forks = target_host()->has_fork_events;

    dialect->reads_x86_descriptions = reads_descriptions_of(features, "i386");
    dialect->takes_register_slices = reads_descriptions_of(features, "arc");
    dialect->lacks_xml = is_gdb && !dialect->reads_x86_descriptions;
    dialect->multiprocess = agree(features, "multiprocess+", !is_lldb || has_forks, reply);
    dialect->takes_swbreak = agree(features, "swbreak+", !is_lldb, reply);
    dialect->takes_hwbreak = agree(features, "hwbreak+", !is_lldb, reply);
    policy->hears_forks = agree(features, "fork-events+", has_forks && dialect->multiprocess, reply);
    policy->hears_vforks = agree(features, "vfork-events+", has_forks && dialect->multiprocess, reply);
    policy->hears_execs = agree(features, "exec-events+", true, reply) || is_lldb;
    policy->hears_no_resumed = agree(features, "no-resumed+", true, reply);
    dialect->sends_argument_line = agree(features, "single-inf-arg+", true, reply);
    if (agree(features, "error-message+", !is_lldb, reply))
        dialect->errors = ERRORS_WITH_TEXT;
    /* gdb 13 has the fault, and the versions that take error messages do not. */
    dialect->hears_one_first_stop = is_gdb && dialect->errors != ERRORS_WITH_TEXT;
    /* lldb 19 would take the mark for a byte of memory. */
    dialect->marks_binary_reads = is_gdb || (!is_lldb && offers(features, "binary-upload+"));
    if (dialect->marks_binary_reads)
        buf_put_text(reply, ";binary-upload+");
    dialect->native_signals = is_lldb;
    if (is_lldb)
        buf_put_text(reply, ";native-signals+");
    /* Or else lldb gives a slot no more than eight bytes. */
    if (is_lldb && target_host()->os == OS_DARWIN && target_host()->cpu == CPU_ARM64)
        buf_put_text(reply, ";SupportedWatchpointTypes=aarch64-mask,aarch64-bas");
}

void dialect_trim_features(const struct dialect *dialect, struct buf *reply)
{
    static const char *const lldb_servers[] = {
        "PacketSize=",      "QListThreadsInStopReply+", "QNonStop+",       "QPassSignals+",
        "QStartNoAckMode+", "QThreadSuffixSupported+",  "Supported",       "fork-events+",
        "multiprocess+",    "native-signals+",          "qEcho+",          "qSaveCore+",
        "qXfer:auxv:read+", "qXfer:features:read+",     "qXfer:libraries", "qXfer:siginfo:read+",
        "vfork-events+",
    };
    if (!dialect->is_expected)
        return;
    struct buf kept = {0};
    for (char *rest = buf_text(reply), *feature; (feature = strtok_r(rest, ";", &rest));) {
        for (size_t i = 0; i < COUNT(lldb_servers); i++) {
            if (starts_with(feature, lldb_servers[i]))
                buf_printf(&kept, "%s%s", kept.len ? ";" : "", feature);
        }
    }
    buf_free(reply);
    *reply = kept;
}

int dialect_signal_out(const struct dialect *dialect, int signal)
{
    return dialect->native_signals ? signal : signal_to_gdb(target_host()->os, signal);
}

int dialect_signal_in(const struct dialect *dialect, uint64_t signal)
{
    enum os os = target_host()->os;
    if (signal > UINT8_MAX)
        return -1;
    if (!dialect->native_signals)
        return signal_from_gdb(os, (int)signal);
    return signal_from_gdb(os, signal_to_gdb(os, (int)signal)) == (int)signal ? (int)signal : -1;
}

int dialect_common_signal(const struct dialect *dialect, int gdb_signal)
{
    return dialect_signal_out(dialect, signal_from_gdb(target_host()->os, gdb_signal));
}

void dialect_put_error(const struct dialect *dialect, const struct error *err, struct buf *reply)
{
    struct buf text = {0};
    text_put_terminal(&text, err->text);
    if (dialect->errors == ERRORS_WITH_TEXT) {
        /* gdb shows the text as it comes, with no unescaping. */
        for (size_t i = 0; i < text.len; i++)
            text.data[i] = strchr("#$*}", text.data[i]) ? '?' : text.data[i];
        buf_printf(reply, "E.%s", buf_text(&text));
    } else {
        /* lldb-server's number for a process or a thread that it does not have. */
        buf_printf(reply, "E%02x", dialect->is_expected && err->kind == ERROR_NOT_FOUND ? 0xff : err->kind);
    }
    if (dialect->errors == ERRORS_WITH_HEX) {
        buf_put_byte(reply, ';');
        buf_put_hex(reply, text.data, text.len);
    }
    buf_free(&text);
}
