/* qRcmd: the commands that a user types after `monitor`. */
#include "base/log.h"
#include "base/text.h"
#include "report/capture.h"
#include "rsp/client/packets.h"
#include "rsp/darwin/elf_views.h"
#include "rsp/monitor/catch.h"
#include "rsp/monitor/condition.h"
#include "rsp/monitor/record.h"

struct command {
    const char *name;
    unsigned needs; /* enum packet_needs */
    /* `words` has no space at either end. What is appended to `out` is shown also on failure. */
    bool (*run)(struct client *client, struct cursor words, struct buf *out, struct error *err);
    const char *help;
};

static bool show_help(struct client *client, struct cursor words, struct buf *out, struct error *err);

static bool show_backtrace(struct client *client, struct cursor words, struct buf *out, struct error *err)
{
    if (cursor_left(&words) && !cursor_is(&words, "all"))
        return fail(err, ERROR_MALFORMED, "usage: monitor bt [all]");
    backtrace_put_monitor_text(&client->process->program, cursor_left(&words) ? 0 : client->thread->tid, out);
    return true;
}

static bool set_catch(struct client *client, struct cursor words, struct buf *out, struct error *err)
{
    static const char *const modes[] = {[CATCH_OFF] = "off", [CATCH_ON] = "on", [CATCH_THROWS_TOO] = "throw"};
    for (enum catch_mode mode = 0; mode < COUNT(modes); mode++)
        if (cursor_is(&words, modes[mode]))
            return catch_set(client->process, mode, out, err);
    return fail(err, ERROR_MALFORMED, "usage: monitor catch on|off|throw");
}

static bool show_last_error(struct client *client, struct cursor words UNUSED, struct buf *out,
                            struct error *err UNUSED)
{
    text_put_terminal(out, client->last_error.kind ? client->last_error.text : "No request has failed.");
    buf_put_byte(out, '\n');
    return true;
}

/* The words are gdbserver's, which scripts may look for. */
static bool switch_log(struct cursor words, struct buf *out, struct error *err)
{
    static const struct {
        const char *name, *on, *off, *title;
    } parts[] = {
        [LOG_DEBUG] = {"debug", "1", "0", "Debug output"},
        [LOG_PACKETS] = {"remote-debug", "1", "0", "Protocol debug output"},
        [LOG_TIMES] = {"debug-format", "all", "none", "All extra debug format options"},
    };
    struct cursor name = cursor_word(&words);
    for (size_t part = 0; part < COUNT(parts); part++) {
        bool is_on = cursor_is(&words, parts[part].on);
        if (cursor_is(&name, parts[part].name) && (is_on || cursor_is(&words, parts[part].off))) {
            log_switch((enum log_part)part, is_on);
            buf_printf(out, "%s %s.\n", parts[part].title, is_on ? "enabled" : "disabled");
            return true;
        }
    }
    return fail(err, ERROR_MALFORMED, "usage: monitor set debug 0|1, remote-debug 0|1, or debug-format all|none");
}

static bool set(struct client *client, struct cursor words, struct buf *out, struct error *err)
{
    struct cursor value = words, name = cursor_word(&value);
    if (!cursor_is(&name, "patching"))
        return switch_log(words, out, err);
    bool is_on = cursor_is(&value, "on");
    if (!is_on && !cursor_is(&value, "off"))
        return fail(err, ERROR_MALFORMED, "usage: monitor set patching on|off");
    control_set_patching(client->control, is_on);
    buf_printf(out, "Hot conditions are %s.\n", is_on ? "compiled into the program" : "judged by rspd");
    return true;
}

static bool quit(struct client *client, struct cursor words, struct buf *out UNUSED, struct error *err)
{
    if (cursor_left(&words))
        return fail(err, ERROR_MALFORMED, "usage: monitor exit");
    client->host.quit(client->host.context);
    return true;
}

static const struct command commands[] = {
    {"bt", NEEDS_THREAD, show_backtrace, "  bt [all]                      unwind this thread, or all, on the device\n"},
    {"catch", NEEDS_PROCESS, set_catch,
     "  catch on|off                  stop where a C++ or Objective-C exception is caught\n"
     "  catch throw                   and where it is thrown\n"},
    {"condition", NEEDS_PROCESS, condition_command,
     "  condition ADDRESS EXPRESSION  stop there only if the expression holds, as judged on the device\n"
     "                                for example: condition 0x100003f20 $arg1 == 5 && $hits > 100\n"
     "  condition [list]              show the conditions and their hit counts\n"
     "  condition clear [ADDRESS]     remove one condition, or all\n"},
    {"error", NEEDS_NOTHING, show_last_error,
     "  error                         say why the last failed request failed\n"},
    {"exit", NEEDS_NOTHING, quit,
     "  exit                          end rspd: detach what it attached, kill what it launched\n"},
    {"help", NEEDS_NOTHING, show_help, "  help                          show this list\n"},
    {"libraries", NEEDS_PROCESS, elf_libraries_command,
     "  libraries [NAME|all]          gdb on Darwin: list the system libraries, or load their symbols\n"},
    {"record", NEEDS_PROCESS, record_command,
     "  record ADDRESS EXPRESSION     keep its value and the stack at each hit, without stopping\n"
     "  record find VALUE             show the hits that had that value, latest first\n"
     "  record [list]                 show what is being recorded\n"
     "  record clear [ADDRESS]        end one recording, or all\n"},
    {"set", NEEDS_NOTHING, set,
     "  set patching on|off           compile hot conditions into the program, or never\n"
     "  set debug 0|1                 log events, to stderr unless --log was given\n"
     "  set remote-debug 0|1          log packets\n"
     "  set debug-format all|none     log with or without times\n"},
};

static bool show_help(struct client *client UNUSED, struct cursor words UNUSED, struct buf *out,
                      struct error *err UNUSED)
{
    buf_put_text(out, "The following monitor commands are supported:\n");
    for (size_t i = 0; i < COUNT(commands); i++)
        buf_put_text(out, commands[i].help);
    return true;
}

static bool run_line(struct client *client, struct cursor line, struct buf *out, struct error *err)
{
    struct cursor name = cursor_word(&line);
    for (size_t i = 0; i < COUNT(commands); i++) {
        if (cursor_is(&name, commands[i].name))
            return client_select(client, commands[i].needs, (struct thread_id){0}, err) &&
                   commands[i].run(client, line, out, err);
    }

    return fail(err, ERROR_UNSUPPORTED, "Unknown monitor command `%.*s`: see `monitor help`",
                (int)min_u64(cursor_left(&name), 64), name.at);
}

static bool run_monitor_command(struct client *client, struct cursor *args, struct error *err)
{
    struct buf out = {0};
    cursor_expect(args, ',');
    char *text = cursor_hex_string(args);
    struct cursor line = cursor_over_text(text);
    cursor_trim(&line);
    bool is_packet_sound = cursor_finish(args, err);
    bool ok = is_packet_sound && run_line(client, line, &out, err);
    /* Neither client shows the text of an error in this reply. */
    if (is_packet_sound && !ok) {
        buf_put_text(&out, "rspd: ");
        text_put_terminal(&out, err->text);
        buf_put_byte(&out, '\n');
    }
    client_send_text(client, out.data, out.len);
    buf_free(&out);
    free(text);
    return ok && reply_ok(client);
}

const struct packet monitor_packets[] = {
    {"qRcmd", NEEDS_NOTHING, run_monitor_command},
    {0},
};
