/* Launching a program, and the settings for that. */
#include "rsp/platform/launch.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/log.h"
#include "rsp/platform/attach.h"
#include "rsp/platform/files.h"
#include "rsp/platform/shell_words.h"
#include "rsp/platform/stdio_files.h"

extern char **environ;

enum {
    STRINGS_MAX = 65536,
    ENVIRONMENT_BYTES_MAX = 4 << 20
};

struct strings {
    VEC(char *) list;
};

struct settings {
    struct strings argv;    /* of the last launch */
    struct strings changes; /* to the environment, in order: NAME=VALUE, or NAME to unset it */
    size_t change_bytes;
    char *directory, *arch_name, *stdio[3];
    bool keep_aslr, aslr_chosen;
    struct stdio_files *files; /* of a launch that waits for them */
    enum owed owed;            /* to that launch */
    bool uses_shell;
    struct buf line;          /* the arguments of the last launch, if a shell must read them */
    struct shell_words words; /* that shell, while the launch waits for it */
    bool has_own_group;
    struct client_host host;
    int spawned;
    struct error failure; /* of the last `A`, for qLaunchSuccess */
};

static void strings_free(struct strings *strings)
{
    VEC_EACH (text, &strings->list)
        free(*text);
    VEC_FREE(&strings->list);
}

static void release_settings(void *state)
{
    struct settings *settings = state;
    strings_free(&settings->argv);
    strings_free(&settings->changes);
    if (settings->files)
        stdio_files_close(settings->files);
    shell_words_end(&settings->words, &settings->host);
    buf_free(&settings->line);
    free(settings->directory);
    free(settings->arch_name);
    for (size_t i = 0; i < COUNT(settings->stdio); i++)
        free(settings->stdio[i]);
}

static struct settings *settings_of(struct client *client)
{
    static const struct attachment_kind kind = {sizeof(struct settings), release_settings};
    return attachments_get(&client->attachments, &kind);
}

/* All that follows the colon, as hex or as it stands. Null on failure. */
static char *parse_text(struct cursor *args, bool is_hex, struct error *err)
{
    cursor_expect(args, ':');
    size_t len = cursor_left(args);
    const char *plain = (const char *)args->at;
    char *text = is_hex ? cursor_hex_string(args) : xstrndup(plain, len);
    if (!is_hex)
        cursor_take(args, strlen(text));
    if (cursor_finish(args, err))
        return text;
    free(text);
    return NULL;
}

/* Empty text unsets it. */
static bool set_text(struct client *client, char **setting, char *text)
{
    if (!text)
        return false;
    free(*setting);
    *setting = text[0] ? text : NULL;
    if (!text[0])
        free(text);
    return reply_ok(client);
}

const char *launch_directory(struct client *client)
{
    const char *chosen = settings_of(client)->directory;
    return chosen ? chosen : client->host.directory;
}

int launch_last_spawned(struct client *client)
{
    return settings_of(client)->spawned;
}

/* For the platform it is a change of directory, and otherwise a setting that the launch will judge. */
static bool set_directory(struct client *client, struct cursor *args, struct error *err)
{
    char *typed = parse_text(args, true, err), *text = typed ? path_expand_home(typed) : NULL;
    free(typed);
    if (text && text[0] && client->host.is_platform) {
        char *named = text;
        text = files_find_directory(launch_directory(client), named, err);
        free(named);
    }
    return set_text(client, &settings_of(client)->directory, text);
}

static bool get_directory(struct client *client, struct cursor *args UNUSED, struct error *err)
{
    char ours[TARGET_PATH_MAX];
    const char *directory = launch_directory(client);
    if (!directory && !getcwd(ours, sizeof ours))
        return fail_errno(err, "cannot find the working directory");
    buf_put_hex_text(&client->reply, directory ? directory : ours);
    return true;
}

/* A name such as arm64e, or from lldb's platform a triple. */
static bool set_arch(struct client *client, struct cursor *args, struct error *err)
{
    char *name = parse_text(args, false, err);
    if (name)
        name[strcspn(name, "-")] = '\0';
    if (!name || !name[0] || arch_named(name) || starts_with(name, "arm") || starts_with(name, "thumb"))
        return set_text(client, &settings_of(client)->arch_name, name);
    error_set(err, ERROR_UNSUPPORTED, "rspd cannot debug programs for %s", name);
    free(name);
    return false;
}

static bool choose_shell(struct client *client, struct cursor *args, struct error *err)
{
    settings_of(client)->uses_shell = parse_flag(args);
    return cursor_finish(args, err) && reply_ok(client);
}

/* gdb takes them for its next `run`. */
static bool name_default_program(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    char *const *argv = client->host.default_argv;
    buf_put_text(&client->reply, argv ? "S;" : "U");
    if (!argv)
        return true;
    struct buf line = {0};
    buf_put_hex_text(&client->reply, *argv);
    while (*++argv)
        shell_words_put_literal(&line, *argv);
    buf_put_byte(&client->reply, ';');
    buf_put_hex(&client->reply, line.data, line.len);
    buf_put_byte(&client->reply, ';');
    buf_free(&line);
    return true;
}

static bool set_stdin(struct client *client, struct cursor *args, struct error *err)
{
    return set_text(client, &settings_of(client)->stdio[0], parse_text(args, true, err));
}

static bool set_stdout(struct client *client, struct cursor *args, struct error *err)
{
    return set_text(client, &settings_of(client)->stdio[1], parse_text(args, true, err));
}

static bool set_stderr(struct client *client, struct cursor *args, struct error *err)
{
    return set_text(client, &settings_of(client)->stdio[2], parse_text(args, true, err));
}

static bool disable_aslr(struct client *client, struct cursor *args, struct error *err)
{
    bool disabled = parse_flag(args);
    if (!cursor_finish(args, err))
        return false;
    settings_of(client)->keep_aslr = !disabled;
    settings_of(client)->aslr_chosen = true;
    return reply_ok(client);
}

static bool change_environment(struct client *client, char *change, bool sets, struct error *err)
{
    struct settings *settings = settings_of(client);
    if (!change)
        return false;
    bool ok = true;
    if (change[0] == '=' || !change[0] || (strchr(change, '=') != NULL) != sets)
        ok = fail(err, ERROR_MALFORMED, "expected %s", sets ? "NAME=VALUE" : "a variable's name");
    else if (settings->changes.list.count == STRINGS_MAX / 16 ||
             settings->change_bytes + strlen(change) > ENVIRONMENT_BYTES_MAX)
        ok = fail(err, ERROR_LIMIT, "the environment is limited to %d changes and %d MiB", STRINGS_MAX / 16,
                  ENVIRONMENT_BYTES_MAX >> 20);
    if (!ok) {
        free(change);
        return false;
    }
    settings->change_bytes += strlen(change);
    VEC_PUSH(&settings->changes.list, change);
    return reply_ok(client);
}

static bool set_variable(struct client *client, struct cursor *args, struct error *err)
{
    return change_environment(client, parse_text(args, false, err), true, err);
}

static bool set_hex_variable(struct client *client, struct cursor *args, struct error *err)
{
    return change_environment(client, parse_text(args, true, err), true, err);
}

static bool unset_variable(struct client *client, struct cursor *args, struct error *err)
{
    return change_environment(client, parse_text(args, true, err), false, err);
}

static void reset_changes(struct settings *settings)
{
    strings_free(&settings->changes);
    settings->change_bytes = 0;
}

static bool reset_environment(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    reset_changes(settings_of(client));
    return reply_ok(client);
}

/* The strings are borrowed, and the list ends with null. lldb takes the environment of a remote platform for empty, and
 * so sends only what its user has set. */
static void build_environment(const struct client *client, const struct settings *settings, struct strings *envp)
{
    bool replaces =
        client->dialect.sends_whole_environment && !client->host.has_platform && settings->changes.list.count;
    for (char **ours = environ; !replaces && *ours; ours++)
        VEC_PUSH(&envp->list, *ours);
    VEC_EACH (change, &settings->changes.list) {
        size_t name_len = strcspn(*change, "=");
        for (size_t i = envp->list.count; i-- > 0;) {
            if (strncmp(envp->list.items[i], *change, name_len) == 0 && envp->list.items[i][name_len] == '=')
                VEC_REMOVE(&envp->list, i);
        }
        if ((*change)[name_len])
            VEC_PUSH(&envp->list, *change);
    }
    VEC_PUSH(&envp->list, NULL);
}

/* A terminal that someone is looking at has a size. */
static bool is_unattended_terminal(const char *path)
{
    if (!starts_with(path, "/dev/pts/") && !starts_with(path, "/dev/ttys"))
        return false;
    struct winsize size = {0};
    int fd = open(path, O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0) {
        ioctl(fd, TIOCGWINSZ, &size);
        close(fd);
    }
    return size.ws_row == 0;
}

/* lldb takes a device with its own OS and CPU for its own machine, and names a new terminal for each stream that the
 * user did not redirect. It reads that terminal only if it started the server itself. Otherwise the launch would fail,
 * or the output be lost, so those streams are forwarded like unnamed ones. */
static void forget_clients_terminal(struct settings *settings)
{
    char **paths = settings->stdio;
    for (int first = 0; first < 2; first++) {
        bool is_unattended = paths[first] && is_unattended_terminal(paths[first]);
        bool repeats = false;
        for (int other = first + 1; is_unattended && other < 3; other++) {
            if (paths[other] && strcmp(paths[first], paths[other]) == 0) {
                repeats = true;
                free(paths[other]);
                paths[other] = NULL;
            }
        }
        if (repeats) {
            free(paths[first]);
            paths[first] = NULL;
        }
    }
}

static bool start(struct client *client, struct settings *settings, const struct launch *launch, struct error *err)
{
    const struct client_host *host = &client->host;
    if (host->is_platform)
        return host->spawn(host->context, launch, -1, &settings->spawned, err) && reply_ok(client);
    client->owed = settings->owed;
    return host->launch(host->context, launch, &client->owed_pid, err);
}

static bool start_with_shells_words(struct client *client, struct settings *settings, struct launch launch,
                                    struct error *err)
{
    struct shell_words *words = &settings->words;
    if (!shell_words_check(words, err))
        return false;
    struct strings argv = {0};
    VEC_PUSH(&argv.list, launch.argv[0]);
    for (char *all = buf_text(&words->received), *word = all; word < all + words->received.len;
         word += strlen(word) + 1)
        VEC_PUSH(&argv.list, word);
    VEC_PUSH(&argv.list, NULL);
    launch.argv = argv.list.items;
    launch.own_group = settings->has_own_group;
    memcpy(launch.stdio, words->stdio, sizeof launch.stdio);
    bool ok = start(client, settings, &launch, err);
    VEC_FREE(&argv.list);
    return ok;
}

static client_poller continue_launch;

static bool take_next_step(struct client *client, struct settings *settings, struct error *err)
{
    const struct client_host *host = &client->host;
    struct strings envp = {0};
    build_environment(client, settings, &envp);
    struct launch launch = {
        .argv = settings->argv.list.items,
        .envp = envp.list.items,
        .directory = launch_directory(client),
        .keep_aslr = settings->aslr_chosen ? settings->keep_aslr : host->keep_aslr,
        .arch_name = settings->arch_name,
    };
    bool ok;
    if (settings->words.socket) {
        ok = start_with_shells_words(client, settings, launch, err);
    } else {
        bool forwarded = (client->dialect.forwards_terminal || host->is_hosted) &&
                         !(settings->stdio[0] && settings->stdio[1] && settings->stdio[2]);
        ok = host->prepare_stdio(host->context, forwarded, &launch, err) &&
             stdio_files_get(settings->files, launch.stdio, err);
        launch.own_group |= ok && settings->stdio[0] && isatty(launch.stdio[0]);
        settings->has_own_group = launch.own_group;
        settings->host = *host;
        ok = ok &&
             (settings->line.len ? shell_words_start(&settings->words, host, &launch, buf_text(&settings->line), err) &&
                                       client_wait(client, continue_launch)
                                 : start(client, settings, &launch, err));
        host->release_stdio(host->context);
    }
    VEC_FREE(&envp.list);
    return ok;
}

/* A launch may wait for the files that the client named, and then for the shell. */
static bool continue_launch(struct client *client, bool gives_up, struct error *err)
{
    struct settings *settings = settings_of(client);
    const char *awaited = stdio_files_awaited(settings->files);
    if (!gives_up && (awaited || (settings->words.socket && !shell_words_are_in(&settings->words))))
        return client_wait(client, continue_launch);
    bool ok =
        gives_up
            ? fail(err, ERROR_BUSY,
                   "the launch was cancelled while it waited to open %s: a named pipe needs someone at its other end",
                   awaited ? awaited : "a file")
            : take_next_step(client, settings, err);
    if (client->owed == OWED_POLL)
        return true;
    shell_words_end(&settings->words, &client->host);
    stdio_files_close(settings->files);
    settings->files = NULL;
    settings->failure = ok ? (struct error){0} : *err;
    if (client->dialect.sends_whole_environment || client->host.is_platform)
        reset_changes(settings);
    /* lldb's platform names only the streams that this launch redirects. */
    for (size_t i = 0; client->host.is_platform && i < COUNT(settings->stdio); i++) {
        free(settings->stdio[i]);
        settings->stdio[i] = NULL;
    }
    if (!ok)
        client_explain_failed_start(client, err);
    return ok;
}

/* Takes over `argv`. An empty program name stands for the last one, or the one on rspd's command line. */
static bool launch(struct client *client, struct cursor *args, struct strings argv, enum owed owed, struct error *err)
{
    struct settings *settings = settings_of(client);
    char *const *previous = settings->argv.list.count ? settings->argv.list.items : client->host.default_argv;
    bool ok = cursor_finish(args, err);
    if (ok && !argv.list.items[0][0] && !previous)
        ok = fail(err, ERROR_NOT_FOUND, "no program was named: in gdb, use `set remote exec-file PATH`");
    if (!ok) {
        strings_free(&argv);
        return false;
    }
    if (!argv.list.items[0][0]) {
        free(argv.list.items[0]);
        argv.list.items[0] = xstrdup(previous[0]);
    }
    VEC_PUSH(&argv.list, NULL);
    strings_free(&settings->argv);
    settings->argv = argv;
    settings->owed = owed;
    if (!client->host.started_by_client)
        forget_clients_terminal(settings);
    settings->files = stdio_files_open(settings->stdio, launch_directory(client));
    return continue_launch(client, false, err);
}

static void take_argument(struct cursor *args, struct strings *argv)
{
    VEC_PUSH(&argv->list, cursor_hex_string(args));
    if (argv->list.count > STRINGS_MAX)
        cursor_fail(args, "at most 65536 arguments");
}

/* Keeps the arguments as one line, if they need a shell. Otherwise such a line is only split at its blanks. */
static void take_line(struct client *client, struct strings *argv)
{
    struct settings *settings = settings_of(client);
    struct buf *line = &settings->line;
    bool needs_shell = false;
    line->len = 0;
    if (client->dialect.sends_argument_line && argv->list.count == 2) {
        char *whole = argv->list.items[--argv->list.count], *rest = whole;
        buf_put_text(line, whole);
        needs_shell = shell_words_need_shell(whole);
        for (char *word; (word = strtok_r(rest, " \t", &rest));)
            VEC_PUSH(&argv->list, xstrdup(word));
        free(whole);
    } else {
        for (size_t i = 1; i < argv->list.count; i++)
            needs_shell |= shell_words_put_guess(line, argv->list.items[i]);
    }
    if (!needs_shell || !settings->uses_shell)
        line->len = 0;
}

static bool run_program(struct client *client, struct cursor *args, struct error *err)
{
    struct strings argv = {0};
    do {
        cursor_expect(args, ';');
        take_argument(args, &argv);
    } while (cursor_left(args));
    take_line(client, &argv);
    return launch(client, args, argv, OWED_START, err);
}

/* R runs the last program again, with its arguments. The client learns the outcome from its next packet. */
static bool restart(struct client *client, struct cursor *args, struct error *err)
{
    const struct settings *settings = settings_of(client);
    char *const *previous = settings->argv.list.count ? settings->argv.list.items : client->host.default_argv;
    cursor_hex(args);
    if (!cursor_finish(args, err))
        return false;
    client_withhold_reply(client);
    if (!previous)
        return true;
    struct strings argv = {0};
    for (; *previous; previous++)
        VEC_PUSH(&argv.list, xstrdup(*previous));
    kill_every_process(client);
    return launch(client, args, argv, OWED_START_OK, err);
}

/* A<length>,<position>,<hex>,... Clients disagree on the base of the two numbers, and both are redundant. */
static bool launch_by_arguments(struct client *client, struct cursor *args, struct error *err)
{
    struct strings argv = {0};
    cursor_accept(args, ' ');
    do {
        for (int i = 0; i < 2; i++) {
            cursor_hex(args);
            cursor_expect(args, ',');
        }
        take_argument(args, &argv);
    } while (cursor_accept(args, ','));
    settings_of(client)->line.len = 0;
    bool ok = launch(client, args, argv, OWED_START_OK, err);
    settings_of(client)->failure = ok ? (struct error){0} : *err;
    return ok;
}

static bool say_whether_launched(struct client *client, struct cursor *args UNUSED, struct error *err)
{
    *err = settings_of(client)->failure;
    return err->kind == ERROR_NONE && (settings_of(client)->spawned || client_find_process(client, 0, err)) &&
           reply_ok(client);
}

static bool feed_program(struct client *client, struct cursor *args, struct error *err)
{
    struct buf bytes = {0};
    cursor_hex_run(args, &bytes);
    bool ok = cursor_finish(args, err) && client->host.feed_terminal(client->host.context, bytes.data, bytes.len, err);
    buf_free(&bytes);
    return ok && reply_ok(client);
}

const struct packet launch_packets[] = {
    {"vRun", NEEDS_NOTHING, run_program},
    {"R", NEEDS_NOTHING, restart},
    {"A", NEEDS_NOTHING, launch_by_arguments},
    {"qLaunchSuccess", NEEDS_NOTHING, say_whether_launched},
    {"QSetWorkingDir", ANNOUNCED, set_directory},
    {"qGetWorkingDir", NEEDS_NOTHING, get_directory},
    {"QLaunchArch", NEEDS_NOTHING, set_arch},
    {"QStartupWithShell", ANNOUNCED, choose_shell},
    {"qExecAndArgs", NEEDS_NOTHING, name_default_program},
    {"QSetSTDIN", NEEDS_NOTHING, set_stdin},
    {"QSetSTDOUT", NEEDS_NOTHING, set_stdout},
    {"QSetSTDERR", NEEDS_NOTHING, set_stderr},
    {"QSetDisableASLR", NEEDS_NOTHING, disable_aslr},
    {"QDisableRandomization", ANNOUNCED, disable_aslr},
    {"QEnvironment", NEEDS_NOTHING, set_variable},
    {"QEnvironmentHexEncoded", ANNOUNCED, set_hex_variable},
    {"QEnvironmentUnset", ANNOUNCED, unset_variable},
    {"QEnvironmentReset", ANNOUNCED, reset_environment},
    {"I", NEEDS_NOTHING, feed_program},
    {0},
};
