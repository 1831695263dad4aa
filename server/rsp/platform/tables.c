/* gdb's `info os`: tables about the machine. All but the first come from Linux's /proc. */
#include <arpa/inet.h>
#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "rsp/client/packets.h"
#include "rsp/platform/processes.h"

struct table {
    struct buf *out;
    bool is_in_row;
    struct map users, groups; /* names by id, since asking may be slow */
};

static void PRINTF_LIKE(3, 4) put_cell(struct table *table, const char *column, const char *format, ...)
{
    struct buf text = {0};
    va_list values;
    va_start(values, format);
    buf_vprintf(&text, format, values);
    va_end(values);
    buf_put_text(table->out, table->is_in_row ? "<column name=\"" : "<item><column name=\"");
    text_put_xml(table->out, column);
    buf_put_text(table->out, "\">");
    text_put_xml(table->out, buf_text(&text));
    buf_put_text(table->out, "</column>");
    table->is_in_row = true;
    buf_free(&text);
}

static void put_text(struct table *table, const char *column, struct cursor text)
{
    put_cell(table, column, "%.*s", (int)cursor_left(&text), (const char *)text.at);
}

static void end_row(struct table *table)
{
    buf_put_text(table->out, table->is_in_row ? "</item>\n" : "");
    table->is_in_row = false;
}

static void put_owner(struct table *table, const char *column, bool is_group, uint32_t id)
{
    struct map *names = is_group ? &table->groups : &table->users;
    if (!map_get(names, id))
        map_put(names, id, xstrdup(find_owner(is_group, id).name));
    const char *name = map_get(names, id);
    if (name[0])
        put_cell(table, column, "%s", name);
    else
        put_cell(table, column, "%u", id);
}

static void free_names(struct map *names)
{
    size_t position = 0;
    for (char *name; (name = map_next(names, &position));)
        free(name);
    map_free(names);
}

static void each_line(const char *path, void (*visit)(void *context, struct cursor line), void *context)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t capacity = 0;
    while (file && getline(&line, &capacity, file) > 0) {
        struct cursor text = cursor_over_text(line);
        cursor_trim(&text);
        visit(context, text);
    }
    free(line);
    if (file)
        fclose(file);
}

/* ---- Processes ---- */

/* The next numbered entry of a folder under /proc/PID, or -1. */
static int next_number(DIR *folder)
{
    uint64_t number;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (parse_decimal(entry->d_name, INT32_MAX, &number))
            return (int)number;
    }
    if (folder)
        closedir(folder);
    return -1;
}

static DIR *open_folder(int pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return opendir(path);
}

static void read_core(void *core, struct cursor line)
{
    enum {
        WORDS_BEFORE = 36 /* after the name, which may hold anything */
    };
    const char *end_of_name = strrchr((const char *)line.at, ')');
    line.at = end_of_name ? (const uint8_t *)end_of_name : line.end;
    for (int i = 0; i <= WORDS_BEFORE; i++)
        cursor_word(&line);
    *(uint64_t *)core = cursor_decimal(&line);
}

static uint64_t core_of(int pid, int tid)
{
    char path[64];
    uint64_t core = 0;
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", pid, tid);
    each_line(path, read_core, &core);
    return core;
}

static void put_command_line(struct table *table, const char *column, const struct process_entry *entry)
{
    struct buf text = {0};
    for (struct cursor args = process_shown_arguments(entry); cursor_left(&args);) {
        struct cursor arg = cursor_field(&args, '\0');
        buf_printf(&text, "%s%.*s", text.len ? " " : "", (int)cursor_left(&arg), arg.at);
    }
    if (text.len)
        put_cell(table, column, "%s", buf_text(&text));
    else
        put_cell(table, column, "[%s]", entry->name);
    buf_free(&text);
}

static bool put_process(const struct process_entry *entry, void *table)
{
    bool is_used[1024] = {0};
    struct buf cores = {0};
    DIR *tasks = open_folder(entry->pid, "task");
    for (int tid; (tid = next_number(tasks)) >= 0;)
        is_used[min_u64(core_of(entry->pid, tid), COUNT(is_used) - 1)] = true;
    for (size_t core = 0; core < COUNT(is_used); core++) {
        if (is_used[core])
            buf_printf(&cores, "%s%zu", cores.len ? "," : "", core);
    }
    put_cell(table, "pid", "%d", entry->pid);
    put_owner(table, "user", false, entry->uid);
    put_command_line(table, "command", entry);
    put_cell(table, "cores", "%s", buf_text(&cores));
    end_row(table);
    buf_free(&cores);
    return true;
}

static bool copy_command(const struct process_entry *entry, void *command)
{
    buf_put_text(command, entry->command);
    return false;
}

static void put_command(struct table *table, const char *column, int pid)
{
    struct buf command = {0};
    if (pid > 0)
        target_list_processes(pid, copy_command, &command);
    put_cell(table, column, "%s", command.len || pid <= 0 ? buf_text(&command) : "<defunct>");
    buf_free(&command);
}

static bool put_group_member(const struct process_entry *entry, void *table)
{
    int group = getpgid(entry->pid);
    if (group <= 0)
        return true;
    put_cell(table, "pgid", "%d", group);
    put_command(table, "leader command", group);
    put_cell(table, "pid", "%d", entry->pid);
    put_command_line(table, "command line", entry);
    end_row(table);
    return true;
}

static bool put_threads(const struct process_entry *entry, void *table)
{
    DIR *tasks = open_folder(entry->pid, "task");
    for (int tid; (tid = next_number(tasks)) >= 0; end_row(table)) {
        put_cell(table, "pid", "%d", entry->pid);
        put_cell(table, "command", "%s", entry->command);
        put_cell(table, "tid", "%d", tid);
        put_cell(table, "core", "%" PRIu64, core_of(entry->pid, tid));
    }
    return true;
}

static bool put_files(const struct process_entry *entry, void *table)
{
    DIR *descriptors = open_folder(entry->pid, "fd");
    for (int fd; (fd = next_number(descriptors)) >= 0; end_row(table)) {
        char path[64], name[TARGET_PATH_MAX];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", entry->pid, fd);
        ssize_t len = readlink(path, name, sizeof name);
        put_cell(table, "pid", "%d", entry->pid);
        put_cell(table, "command", "%s", entry->command);
        put_cell(table, "file descriptor", "%d", fd);
        put_cell(table, "name", "%.*s", len > 0 ? (int)len : 0, name);
    }
    return true;
}

/* ---- The rest of the system ---- */

static void put_cpu_line(void *table, struct cursor line)
{
    struct cursor key = cursor_field(&line, ':');
    cursor_trim(&key);
    cursor_trim(&line);
    char *column = xstrndup((const char *)key.at, cursor_left(&key));
    if (column[0])
        put_text(table, column, line);
    else
        end_row(table);
    free(column);
}

static void put_module(void *table, struct cursor line)
{
    static const char *const columns[] = {"name", "size", "num uses", "dependencies", "status", "address"};
    for (size_t i = 0; i < COUNT(columns); i++) {
        struct cursor word = cursor_word(&line);
        cursor_accept_text(&word, "0x");
        put_text(table, columns[i], word);
    }
    end_row(table);
}

/* ADDRESS:PORT in hex, the address as one or four words in the host's byte order. Returns whether it is IPv6. */
static bool put_endpoint(struct table *table, struct cursor word, const char *address_column, const char *port_column)
{
    uint32_t words[4] = {0};
    char text[INET6_ADDRSTRLEN] = "";
    struct cursor address = cursor_field(&word, ':');
    bool is_v6 = cursor_left(&address) > 8;
    for (size_t i = 0; i < COUNT(words) && cursor_left(&address); i++) {
        struct cursor digits = cursor_slice(&address, 8);
        words[i] = (uint32_t)cursor_hex(&digits);
    }
    inet_ntop(is_v6 ? AF_INET6 : AF_INET, words, text, sizeof text);
    put_cell(table, address_column, "%s", text);
    put_cell(table, port_column, "%" PRIu64, cursor_hex(&word));
    return is_v6;
}

static void put_socket(struct table *table, struct cursor line, const char *protocol)
{
    enum {
        LOCAL = 1,
        REMOTE = 2,
        STATE = 3,
        UID = 7
    };
    static const char *const states[] = {"UNKNOWN",   "ESTABLISHED", "SYN_SENT",   "SYN_RECV", "FIN_WAIT1", "FIN_WAIT2",
                                         "TIME_WAIT", "CLOSE",       "CLOSE_WAIT", "LAST_ACK", "LISTEN",    "CLOSING"};
    struct cursor words[UID + 1];
    for (size_t i = 0; i < COUNT(words); i++)
        words[i] = cursor_word(&line);
    if (cursor_is(&words[0], "sl"))
        return;
    uint64_t state = cursor_hex(&words[STATE]);
    bool is_v6 = put_endpoint(table, words[LOCAL], "local address", "local port");
    put_endpoint(table, words[REMOTE], "remote address", "remote port");
    put_cell(table, "state", "%s", states[state < COUNT(states) ? state : 0]);
    put_owner(table, "user", false, (uint32_t)cursor_decimal(&words[UID]));
    put_cell(table, "family", is_v6 ? "INET6" : "INET");
    put_cell(table, "protocol", "%s", protocol);
    end_row(table);
}

static void put_tcp_socket(void *table, struct cursor line)
{
    put_socket(table, line, "STREAM");
}

static void put_udp_socket(void *table, struct cursor line)
{
    put_socket(table, line, "DGRAM");
}

/* A line of /proc/sysvipc. Each column's name says how its number is shown. */
static void put_ipc_object(struct table *table, struct cursor line, const char *const *columns)
{
    if (cursor_accept_text(&line, "key"))
        return;
    for (; *columns; columns++) {
        struct cursor word = cursor_word(&line), digits = word;
        time_t number = (time_t)cursor_decimal(&digits);
        char date[32] = "";
        if (strstr(*columns, "command"))
            put_command(table, *columns, (int)number);
        else if (strstr(*columns, "user") || strstr(*columns, "group"))
            put_owner(table, *columns, strstr(*columns, "group"), (uint32_t)number);
        else if (strstr(*columns, "time"))
            put_cell(table, *columns, "%.24s", number && ctime_r(&number, date) ? date : "");
        else
            put_text(table, *columns, word);
    }
    end_row(table);
}

#define OWNERS "user", "group", "creator user", "creator group"

static void put_message_queue(void *table, struct cursor line)
{
    static const char *const columns[] = {"key",
                                          "msqid",
                                          "permissions",
                                          "num used bytes",
                                          "num messages",
                                          "last msgsnd() command",
                                          "last msgrcv() command",
                                          OWNERS,
                                          "last msgsnd() time",
                                          "last msgrcv() time",
                                          "last msgctl() time",
                                          NULL};
    put_ipc_object(table, line, columns);
}

static void put_semaphores(void *table, struct cursor line)
{
    static const char *const columns[] = {
        "key", "semid", "permissions", "num semaphores", OWNERS, "last semop() time", "last semctl() time", NULL};
    put_ipc_object(table, line, columns);
}

static void put_shared_memory(void *table, struct cursor line)
{
    static const char *const columns[] = {"key",
                                          "shmid",
                                          "permissions",
                                          "size",
                                          "creator command",
                                          "last op. command",
                                          "num attached",
                                          OWNERS,
                                          "last shmat() time",
                                          "last shmdt() time",
                                          "last shmctl() time",
                                          NULL};
    put_ipc_object(table, line, columns);
}

/* A table has rows for each process, or for each line of some files. Front ends know these names. */
static const struct table_kind {
    const char *type, *title, *subject;
    bool (*put_process)(const struct process_entry *entry, void *table);
    struct {
        const char *path;
        void (*put_line)(void *table, struct cursor line);
    } files[4];
} kinds[] = {
    {"processes", "Processes", "processes", .put_process = put_process},
    {"cpus", "CPUs", "cpus/cores on the system", .files = {{"/proc/cpuinfo", put_cpu_line}}},
    {"files", "File descriptors", "file descriptors", .put_process = put_files},
    {"modules", "Kernel modules", "loaded kernel modules", .files = {{"/proc/modules", put_module}}},
    {"msg", "Message queues", "message queues", .files = {{"/proc/sysvipc/msg", put_message_queue}}},
    {"procgroups", "Process groups", "process groups", .put_process = put_group_member},
    {"semaphores", "Semaphores", "semaphores", .files = {{"/proc/sysvipc/sem", put_semaphores}}},
    {"shm", "Shared-memory regions", "shared-memory regions", .files = {{"/proc/sysvipc/shm", put_shared_memory}}},
    {"sockets", "Sockets", "internet-domain sockets",
     .files = {{"/proc/net/tcp", put_tcp_socket},
               {"/proc/net/udp", put_udp_socket},
               {"/proc/net/tcp6", put_tcp_socket},
               {"/proc/net/udp6", put_udp_socket}}},
    {"threads", "Threads", "threads", .put_process = put_threads},
};

static void put_rows(struct table *table, const struct table_kind *kind)
{
    if (kind->put_process)
        target_list_processes(0, kind->put_process, table);
    for (size_t i = 0; i < COUNT(kind->files) && kind->files[i].path; i++)
        each_line(kind->files[i].path, kind->files[i].put_line, table);
}

/* An unknown table is empty, which is what gdb has a message for. */
static bool read_table(struct client *client, struct cursor *type, struct error *err UNUSED)
{
    struct table table = {.out = &client->reply};
    const struct table_kind *end = kinds + (target_host()->os == OS_LINUX ? COUNT(kinds) : 1), *kind = kinds;
    while (kind < end && !cursor_is(type, kind->type))
        kind++;
    if (kind == end && cursor_left(type) && !cursor_is(type, "types"))
        return true;
    buf_printf(table.out, "<osdata type=\"%s\">\n", kind < end ? kind->type : "types");
    if (kind < end)
        put_rows(&table, kind);
    for (const struct table_kind *listed = kinds; kind == end && listed < end; listed++) {
        put_cell(&table, "Type", "%s", listed->type);
        put_cell(&table, "Description", "Listing of all %s", listed->subject);
        put_cell(&table, "Title", "%s", listed->title);
        end_row(&table);
    }
    end_row(&table);
    buf_put_text(table.out, "</osdata>\n");
    free_names(&table.users);
    free_names(&table.groups);
    return true;
}

const struct packet table_packets[] = {
    {"qXfer:osdata:read", OBJECT, read_table},
    {0},
};
