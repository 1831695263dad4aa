#include "transport/link/debugger.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#include "transport/link/run.h"

#define LLDB_SCRIPT "rspd_lldb.py"

/* The reply to `run` waits for the copy. A dead connection is noticed by the link's heartbeat. */
#define PATIENCE_SECONDS "3600"

static const char *const made_files[] = {"connect", "check", "view"};

bool debugger_recognise(const char *program, enum debugger_kind *kind, struct error *err)
{
    static const struct {
        const char *in_name, *in_help;
        enum debugger_kind kind;
    } signs[] = {
        {"lldb-dap", "LLDB DAP", DEBUGGER_LLDB_DAP},
        {"lldb", "OVERVIEW: LLDB", DEBUGGER_LLDB},
        {"gdb", "GNU debugger", DEBUGGER_GDB},
    };
    char help[4096] = "";
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < COUNT(signs); i++) {
            *kind = signs[i].kind;
            if (pass ? strstr(help, signs[i].in_help) : strstr(path_basename(program), signs[i].in_name))
                return true;
        }
        if (pass)
            break;
        setenv("RSPD_DEBUGGER", program, true);
        FILE *output = popen("\"$RSPD_DEBUGGER\" --help </dev/null 2>/dev/null", "r"); /* NOLINT(cert-env33-c) */
        size_t len = output ? fread(help, 1, sizeof help - 1, output) : 0;
        int status = output ? pclose(output) : 0;
        if (len == 0 && WEXITSTATUS(status) == 127)
            return fail(err, ERROR_NOT_FOUND, "cannot run %s: there is no such program", program);
    }
    return fail(err, ERROR_UNSUPPORTED,
                "%s is not an lldb, a gdb or lldb-dap: give another debugger the port of --listen", program);
}

/* A file at that path from the folder that rspd-link is in. */
static bool find_beside(const char *relative, char path[PATH_MAX])
{
    char own[PATH_MAX], joined[2 * PATH_MAX];
    if (uv_exepath(own, &(size_t){sizeof own}) != 0)
        return false;
    snprintf(joined, sizeof joined, "%.*s%s", (int)(path_basename(own) - own), own, relative);
    return realpath(joined, path);
}

bool debugger_find_lldb_script(char path[PATH_MAX], struct error *err)
{
    return find_beside("../share/rspd/" LLDB_SCRIPT, path) || find_beside("../transport/link/" LLDB_SCRIPT, path) ||
           fail(err, ERROR_NOT_FOUND,
                LLDB_SCRIPT " is not in ../share/rspd, as seen from rspd-link: install rspd again");
}

static void add(struct debugger *debugger, const char *format, ...) PRINTF_LIKE(2, 3);

static void add(struct debugger *debugger, const char *format, ...)
{
    struct buf word = {0};
    va_list values;
    va_start(values, format);
    buf_vprintf(&word, format, values);
    va_end(values);
    VEC_PUSH(&debugger->argv, buf_text(&word));
}

/* For a program that the device cannot run, lldb silently chooses another platform, which may be the host. */
static void prepare_check(struct debugger *debugger)
{
    static const char check[] =
        "script import os; _t = lldb.debugger.GetSelectedTarget(); _p = _t.GetPlatform(); "
        "_ = _t and (_p.GetName() == 'host' or not _p.IsConnected()) and os.write(2, os.fsencode("
        "f'rspd-link: {_t.executable.basename} is built for {_t.triple}, which is not the device\\'s CPU or system, '"
        "'so lldb will not run it there\\n'))\n";
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s/check", debugger->folder);
    FILE *file = fopen(path, "we");
    if (!file)
        return;
    fputs(check, file);
    fclose(file);
    add(debugger, "-o");
    add(debugger, "command source -s true -e false \"%s\"", path);
}

static void prepare_lldb(struct debugger *debugger, uint16_t port, const char *platform, FILE *commands)
{
    char script[PATH_MAX];
    if (platform[0]) {
        fprintf(commands, "platform select %s\nplatform connect connect://127.0.0.1:%u\n", platform, port);
        /* The link copies the program, in fewer round trips than lldb would. */
        fputs("settings set target.auto-install-main-executable false\n"
              "settings set plugin.process.gdb-remote.packet-timeout " PATIENCE_SECONDS "\n",
              commands);
    }
    if (debugger_find_lldb_script(script, NULL))
        fprintf(commands, "command script import \"%s\"\n", script);
    add(debugger, debugger->kind == DEBUGGER_LLDB ? "-O" : "--pre-init-command");
    add(debugger, "command source -s true -e false \"%s/connect\"", debugger->folder);
    if (!platform[0]) {
        add(debugger, "-o");
        add(debugger, "gdb-remote 127.0.0.1:%u", port);
    } else if (debugger->kind == DEBUGGER_LLDB) {
        prepare_check(debugger);
    }
}

/* The word that names the program, or null. gdb takes its options with one dash or two. */
static char **find_gdbs_program(char **words)
{
    static const char *const with_values[] = {
        "b",
        "baud",
        "c",
        "cd",
        "command",
        "core",
        "D",
        "d",
        "data-directory",
        "directory",
        "e",
        "early-init-command",
        "early-init-eval-command",
        "eiex",
        "eix",
        "eval-command",
        "ex",
        "exec",
        "i",
        "iex",
        "init-command",
        "init-eval-command",
        "interpreter",
        "ix",
        "l",
        "p",
        "pid",
        "s",
        "symbols",
        "t",
        "tty",
        "ui",
        "x",
        "annotate",
    };
    for (; *words && (*words)[0] == '-'; words++) {
        const char *name = *words + 1 + ((*words)[1] == '-');
        for (size_t i = 0; i < COUNT(with_values); i++)
            words += words[1] && strcmp(name, with_values[i]) == 0;
    }
    return *words ? words : NULL;
}

static bool is_mach_o(const char *path)
{
    uint8_t magic[4] = {0};
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    bool is_read = fd >= 0 && read(fd, magic, sizeof magic) == sizeof magic;
    close(fd);
    return is_read && ((load_le(magic, 4) | 1) == 0xfeedfacf || (load_le(magic, 4) | 1 << 24) == 0xbfbafeca);
}

#define MAKE_VIEW                                                                                                      \
    "[ -z \"$RSPD_PROGRAM\" ] || [ \"$RSPD_VIEW\" -nt \"$RSPD_PROGRAM\" ] || "                                         \
    "\"$RSPD\" elf-view \"$RSPD_PROGRAM\" --output \"$RSPD_VIEW\""

/* gdb cannot read Mach-O, so it is given rspd's view of $RSPD_PROGRAM, which each `run` brings up to date. */
static void prepare_view(const struct debugger *debugger, FILE *commands)
{
    static const char *const starters[] = {"run", "start", "starti"};
    char view[PATH_MAX + 16];
    snprintf(view, sizeof view, "%s/view", debugger->folder);
    setenv("RSPD_VIEW", view, true);
    for (size_t i = 0; i < COUNT(starters); i++)
        fprintf(commands, "define hook-%s\nshell %s\nend\n", starters[i], MAKE_VIEW);
}

/* The program that a later `file` names is followed only by a gdb that has Python. */
static const char follow_file[] = "python\n"
                                  "import os\n"
                                  "def _rspd_follow(event):\n"
                                  "    name = event.new_objfile.filename or ''\n"
                                  "    if name == gdb.current_progspace().filename and os.path.isfile(name):\n"
                                  "        is_view = name == os.path.realpath(os.environ.get('RSPD_VIEW', '/'))\n"
                                  "        gdb.execute('set remote exec-file " RUN_HOST_MARK
                                  "' + (os.environ['RSPD_PROGRAM'] if is_view else name))\n"
                                  "gdb.events.new_objfile.connect(_rspd_follow)\n"
                                  "end\n";

/* gdb's own `file` is these two commands, and MI's -file-exec-and-symbols runs whatever has that name. */
static const char view_later_files[] =
    "python\n"
    "import os, subprocess\n"
    "class _RspdFile(gdb.Command):\n"
    "    'Use FILE as the program to be debugged. Of a Mach-O, rspd makes a view that gdb can read.'\n"
    "    def invoke(self, text, from_tty):\n"
    "        self.dont_repeat()\n"
    "        path = os.path.realpath(os.path.expanduser(['', *gdb.string_to_argv(text)][-1]))\n"
    "        if os.path.isfile(path) and open(path, 'rb').read(4) != b'\\x7fELF':\n"
    "            view = os.environ['RSPD_VIEW']\n"
    "            if subprocess.call([os.environ['RSPD'], 'elf-view', path, '--output', view]):\n"
    "                raise gdb.GdbError('`rspd elf-view` could not convert ' + path)\n"
    "            os.environ['RSPD_PROGRAM'], text = path, '\"' + view + '\"'\n"
    "        try:\n"
    "            gdb.execute('exec-file ' + text, from_tty)\n"
    "            gdb.execute('symbol-file ' + text, from_tty)\n"
    "        except gdb.error as error:\n"
    "            raise gdb.GdbError(error)\n"
    "_RspdFile('file', gdb.COMMAND_FILES, gdb.COMPLETE_FILENAME)\n"
    "end\n";

static bool prepare_gdb(struct debugger *debugger, char **words, uint16_t port, const char *platform, FILE *commands,
                        struct error *err)
{
    char **word = find_gdbs_program(words);
    char program[PATH_MAX];
    bool has_program = word && realpath(*word, program);
    bool has_mach_o = has_program && is_mach_o(program);
    bool needs_views = has_mach_o || (platform[0] && strcmp(platform, "remote-linux") != 0);
    if (needs_views)
        prepare_view(debugger, commands);
    setenv("RSPD_PROGRAM", has_mach_o ? program : "", true);
    if (has_mach_o) {
        *word = getenv("RSPD_VIEW");
        if (system(MAKE_VIEW) != 0) /* NOLINT(cert-env33-c) */
            return fail(err, ERROR_UNSUPPORTED, "gdb cannot read Mach-O, and `rspd elf-view` could not convert %s",
                        program);
    }
    fputs("set auto-connect-native-target off\n", commands);
    if (platform[0])
        fputs("set remotetimeout " PATIENCE_SECONDS "\n", commands);
    add(debugger, "-ix");
    add(debugger, "%s/connect", debugger->folder);
    if (platform[0] && has_program) {
        add(debugger, "-iex");
        add(debugger, "set remote exec-file " RUN_HOST_MARK "%s", program);
    }
    if (platform[0])
        fputs(follow_file, commands);
    if (needs_views)
        fputs(view_later_files, commands);
    /* With a process, gdb must have its program before it connects; without one, before it attaches for -p. */
    add(debugger, platform[0] ? "-iex" : "-ex");
    add(debugger, "target %s 127.0.0.1:%u", platform[0] ? "extended-remote" : "remote", port);
    return true;
}

bool debugger_prepare(struct debugger *debugger, char **words, uint16_t port, const char *platform, struct error *err)
{
    if (debugger->kind == DEBUGGER_LLDB_DAP && !platform[0])
        return fail(err, ERROR_UNSUPPORTED,
                    "for lldb-dap, start rspd with no program, and let the editor launch or attach");
    char rspd[PATH_MAX], path[PATH_MAX + 16] = "/tmp";
    setenv("RSPD", find_beside("rspd", rspd) ? rspd : "rspd", true);
    uv_os_tmpdir(path, &(size_t){PATH_MAX - 32});
    snprintf(debugger->folder, sizeof debugger->folder, "%.*s/rspd-link-XXXXXX", PATH_MAX - 32, path);
    bool has_folder = mkdtemp(debugger->folder);
    snprintf(path, sizeof path, "%s/connect", debugger->folder);
    FILE *commands = has_folder ? fopen(path, "we") : NULL;
    if (!commands)
        return fail_errno(err, "cannot write %s", path);
    VEC_PUSH(&debugger->argv, *words++);
    bool ok = true;
    if (debugger->kind == DEBUGGER_GDB)
        ok = prepare_gdb(debugger, words, port, platform, commands, err);
    else
        prepare_lldb(debugger, port, platform, commands);
    do
        VEC_PUSH(&debugger->argv, *words);
    while (*words++);
    return (fclose(commands) == 0 || fail_errno(err, "cannot write %s", path)) && ok;
}

void debugger_remove_files(const struct debugger *debugger)
{
    for (size_t i = 0; debugger->folder[0] && i < COUNT(made_files); i++) {
        char path[PATH_MAX + 16];
        snprintf(path, sizeof path, "%s/%s", debugger->folder, made_files[i]);
        unlink(path);
    }
    rmdir(debugger->folder);
}
