/* The list of processes, for lldb's `platform process list`. */
#include "rsp/platform/processes.h"

#include <grp.h>
#include <pwd.h>
#include <regex.h>

#include "base/errand.h"
#include "base/text.h"
#include "rsp/client/packets.h"

enum {
    ARGUMENTS_SHOWN_MAX = 4096
};

void platform_triple(struct buf *out, enum cpu cpu)
{
    static const char *const on_linux[CPU_COUNT] = {
        [CPU_ARM64] = "aarch64-unknown-linux-gnu",
        [CPU_ARMV7] = "armv7-unknown-linux-gnueabihf",
        [CPU_X86_64] = "x86_64-pc-linux-gnu",
        [CPU_I386] = "i386-pc-linux-gnu",
    };
    if (target_host()->os == OS_LINUX)
        buf_put_text(out, on_linux[cpu]);
    else
        buf_printf(out, "%s-apple-%s", arch_of(cpu)->name, target_host()->os_type);
}

void platform_put_triple(struct buf *out, enum cpu cpu)
{
    struct buf triple = {0};
    platform_triple(&triple, cpu);
    put_hex_field(out, "triple", buf_text(&triple));
    buf_free(&triple);
}

static void ask_directory(void *state)
{
    struct owner *owner = state;
    char space[1 << 16];
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;
    if (owner->is_group)
        getgrgid_r(owner->id, &group, space, sizeof space, &found_group);
    else
        getpwuid_r(owner->id, &user, space, sizeof space, &found_user);
    copy_text(owner->name, sizeof owner->name, found_user ? user.pw_name : found_group ? group.gr_name : "");
}

/* The answer may have to come from a server on the network. */
struct owner find_owner(bool is_group, uint32_t id)
{
    static const struct errand errand = {ask_directory, NULL, .state_size = sizeof(struct owner)};
    struct owner owner = {is_group, .id = id};
    errand_run(&errand, 1, &owner);
    return owner;
}

struct cursor process_shown_arguments(const struct process_entry *entry)
{
    return cursor_over(entry->args.data, min_u64(entry->args.len, ARGUMENTS_SHOWN_MAX));
}

static void put_hex_shown(struct buf *out, const void *bytes, size_t len)
{
    struct buf shown = {0};
    text_put_terminal_bytes(&shown, bytes, len);
    buf_put_hex(out, shown.data, shown.len);
    buf_free(&shown);
}

static bool put_process_fields(const struct process_entry *entry, void *out)
{
    buf_printf(out, "pid:%d;ppid:%d;uid:%u;gid:%u;euid:%u;egid:%u;name:", entry->pid, entry->parent, entry->uid,
               entry->gid, entry->euid, entry->egid);
    const char *file = entry->path[0] ? entry->path : entry->name;
    put_hex_shown(out, file, strlen(file));
    buf_put_text(out, ";args:");
    for (struct cursor args = process_shown_arguments(entry); cursor_left(&args);) {
        struct cursor arg = cursor_field(&args, '\0');
        put_hex_shown(out, arg.at, cursor_left(&arg));
        if (cursor_left(&args))
            buf_put_byte(out, '-');
    }
    buf_put_byte(out, ';');
    platform_put_triple(out, target_host()->cpu);
    return true;
}

static bool describe_pid(struct client *client, struct cursor *args, struct error *err)
{
    cursor_expect(args, ':');
    uint64_t pid = cursor_decimal(args);
    if (!cursor_finish(args, err))
        return false;
    if (pid && pid <= INT32_MAX)
        target_list_processes((int)pid, put_process_fields, &client->reply);
    return client->reply.len || fail(err, ERROR_NOT_FOUND, "there is no process %llu", (unsigned long long)pid);
}

static const char *const id_names[] = {"pid:", "parent_pid:", "uid:", "gid:", "euid:", "egid:"};

/* A listing in progress: lldb fetches one process with each packet. */
struct listing {
    struct buf entries; /* each followed by a zero byte */
    size_t sent;
    char *name;
    char name_match[16];
    regex_t *pattern;             /* while the list is being made */
    int64_t ids[COUNT(id_names)]; /* -1 for any */
};

static void release_listing(void *state)
{
    struct listing *listing = state;
    buf_free(&listing->entries);
    free(listing->name);
}

static const struct attachment_kind listing_kind = {sizeof(struct listing), release_listing};

static bool name_matches(const struct listing *listing, const char *name)
{
    if (!listing->name)
        return true;
    if (listing->pattern)
        return regexec(listing->pattern, name, 0, NULL, 0) == 0;
    size_t len = strlen(name);
    size_t wanted = strlen(listing->name);
    if (strcmp(listing->name_match, "starts_with") == 0)
        return starts_with(name, listing->name);
    if (strcmp(listing->name_match, "ends_with") == 0)
        return len >= wanted && strcmp(name + len - wanted, listing->name) == 0;
    if (strcmp(listing->name_match, "contains") == 0)
        return strstr(name, listing->name) != NULL;
    return strcmp(name, listing->name) == 0;
}

static bool is_named(const struct listing *listing, const struct process_entry *entry)
{
    if (listing->name && strcmp(listing->name_match, "equals") == 0)
        return search_is_called(entry, listing->name);
    return name_matches(listing, entry->name);
}

static bool list_if_matching(const struct process_entry *entry, void *context)
{
    struct listing *listing = context;
    const int64_t ids[] = {entry->pid, entry->parent, entry->uid, entry->gid, entry->euid, entry->egid};
    bool matches = !entry->is_zombie && is_named(listing, entry);
    for (size_t i = 0; i < COUNT(ids); i++)
        matches &= listing->ids[i] < 0 || listing->ids[i] == ids[i];
    if (matches) {
        put_process_fields(entry, &listing->entries);
        buf_put_byte(&listing->entries, '\0');
    }
    return true;
}

static bool continue_listing(struct client *client, struct cursor *args UNUSED, struct error *err)
{
    struct listing *listing = attachments_get(&client->attachments, &listing_kind);
    if (listing->sent >= listing->entries.len)
        return fail(err, ERROR_NOT_FOUND, "no more processes match");
    buf_put_text(&client->reply, (const char *)listing->entries.data + listing->sent);
    listing->sent += client->reply.len + 1;
    return true;
}

static bool parse_criterion(struct listing *listing, struct cursor field, struct error *err)
{
    if (cursor_accept_text(&field, "name:")) {
        free(listing->name);
        listing->name = cursor_hex_string(&field);
    } else if (cursor_accept_text(&field, "name_match:")) {
        size_t len = min_u64(cursor_left(&field), sizeof listing->name_match - 1);
        memcpy(listing->name_match, field.at, len);
        listing->name_match[len] = '\0';
    } else {
        for (size_t i = 0; i < COUNT(id_names); i++) {
            if (cursor_accept_text(&field, id_names[i]))
                listing->ids[i] = (int64_t)cursor_decimal(&field);
        }
    }
    return cursor_check(&field, err);
}

/* Counts, back references and nested `+` can take the C library exponential time or memory. */
static bool is_cheap_pattern(const char *text)
{
    size_t pluses = 0;
    for (const char *at = text; *at; at++) {
        pluses += *at == '+';
        if (*at == '{' || (*at == '\\' && at[1] >= '1' && at[1] <= '9'))
            return false;
    }
    return strlen(text) <= 128 && pluses <= 4;
}

static bool begin_listing(struct client *client, struct cursor *args, struct error *err)
{
    struct listing *listing = attachments_get(&client->attachments, &listing_kind);
    release_listing(listing);
    *listing = (struct listing){.ids = {-1, -1, -1, -1, -1, -1}};
    for (cursor_accept(args, ':'); cursor_left(args);) {
        if (!parse_criterion(listing, cursor_field(args, ';'), err))
            return false;
    }
    regex_t pattern;
    if (listing->name && strcmp(listing->name_match, "regex") == 0) {
        if (!is_cheap_pattern(listing->name) || regcomp(&pattern, listing->name, REG_EXTENDED | REG_NOSUB) != 0)
            return fail(err, ERROR_MALFORMED, "expected a short regular expression, with no counts or back references");
        listing->pattern = &pattern;
    }
    target_list_processes(0, list_if_matching, listing);
    if (listing->pattern)
        regfree(&pattern);
    listing->pattern = NULL;
    return continue_listing(client, args, err);
}

static bool name_owner(struct client *client, struct cursor *args, bool is_group, struct error *err)
{
    cursor_expect(args, ':');
    uint32_t id = (uint32_t)cursor_decimal(args);
    if (!cursor_finish(args, err))
        return false;
    struct owner owner = find_owner(is_group, id);
    buf_put_hex_text(&client->reply, owner.name);
    return owner.name[0] || fail(err, ERROR_NOT_FOUND, "there is no such %s", is_group ? "group" : "user");
}

static bool name_user(struct client *client, struct cursor *args, struct error *err)
{
    return name_owner(client, args, false, err);
}

static bool name_group(struct client *client, struct cursor *args, struct error *err)
{
    return name_owner(client, args, true, err);
}

const struct packet process_packets[] = {
    {"qProcessInfoPID", NEEDS_NOTHING, describe_pid},   {"qfProcessInfo", NEEDS_NOTHING, begin_listing},
    {"qsProcessInfo", NEEDS_NOTHING, continue_listing}, {"qUserName", NEEDS_NOTHING, name_user},
    {"qGroupName", NEEDS_NOTHING, name_group},          {0},
};
