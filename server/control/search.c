#include "control/search.h"

#include <limits.h>
#include <unistd.h>

struct search {
    const char *name;
    struct pid_list *found, *by_file;
};

bool search_is_called(const struct process_entry *entry, const char *name)
{
    const char *first = entry->args.len ? path_basename((const char *)entry->args.data) : "";
    return name[0] && (!strcmp(entry->name, name) || !strcmp(entry->command, name) || !strcmp(first, name));
}

static bool collect(const struct process_entry *entry, void *context)
{
    const struct search *search = context;
    if (entry->is_zombie || entry->pid == getpid() || !search_is_called(entry, search->name))
        return true;
    VEC_PUSH(&search->found->pids, entry->pid);
    if (search->by_file && strcmp(entry->name, search->name) == 0)
        VEC_PUSH(&search->by_file->pids, entry->pid);
    return true;
}

void search_processes(const char *name, struct pid_list *found)
{
    target_list_processes(0, collect, &(struct search){path_basename(name), found, NULL});
}

bool search_one_process(const char *name, int *pid, struct error *err)
{
    struct pid_list found = {0}, by_file = {0};
    target_list_processes(0, collect, &(struct search){path_basename(name), &found, &by_file});
    size_t count = by_file.pids.count == 1 ? 1 : found.pids.count;
    if (count == 1) {
        *pid = (by_file.pids.count == 1 ? &by_file : &found)->pids.items[0];
    } else if (count == 0) {
        error_set(err, ERROR_NOT_FOUND, "no process is named %s: check the name, or wait for it with --waitfor", name);
    } else {
        struct buf list = {0};
        VEC_EACH (each, &found.pids)
            buf_printf(&list, " %d", *each);
        error_set(err, ERROR_BUSY, "%zu processes are named %s; give one of their pids:%s", count, name,
                  buf_text(&list));
        buf_free(&list);
    }
    VEC_FREE(&found.pids);
    VEC_FREE(&by_file.pids);
    return count == 1;
}

bool search_pid_or_name(const char *text, int *pid, struct error *err)
{
    if (text[strspn(text, "0123456789")])
        return search_one_process(text, pid, err);
    uint64_t number;
    if (!parse_decimal(text, INT_MAX, &number) || !number)
        return fail(err, ERROR_MALFORMED, "'%s' is not a process id", text);
    *pid = (int)number;
    return true;
}
