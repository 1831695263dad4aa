/* qXfer: objects that the client reads in pieces. */
#include "base/text.h"
#include "rsp/client/packets.h"
#include "rsp/darwin/elf_views.h"

static bool on_linux(const struct client *client UNUSED)
{
    return target_host()->os == OS_LINUX;
}

static bool has_siginfo(const struct client *client UNUSED)
{
    return target_host()->has_siginfo;
}

static bool read_auxv(struct client *client, struct cursor annex UNUSED, struct buf *out, struct error *err)
{
    return target_read_auxv(client->process->pid, out) || fail(err, ERROR_SYSTEM, "cannot read the auxiliary vector");
}

static bool read_executable_path(struct client *client, struct cursor annex, struct buf *out, struct error *err)
{
    int pid = cursor_left(&annex) ? parse_pid(&annex) : 0;
    const struct process *process = cursor_finish(&annex, err) ? client_find_process(client, pid, err) : NULL;
    if (process)
        buf_put_text(out, process->info.path);
    return process != NULL;
}

static bool read_siginfo(struct client *client, struct cursor annex UNUSED, struct buf *out, struct error *err)
{
    return target_get_siginfo(client->process->pid, client->thread->tid, out, err);
}

static bool read_link_map(struct client *client, struct cursor annex UNUSED, struct buf *out, struct error *err)
{
    struct loaded_images images;
    bool listed = program_ask_loader(&client->process->program, &images, err);
    buf_put_text(out, "<library-list-svr4 version=\"1.0\"");
    /* lldb mistakes this for the address of DT_DEBUG, and then finds no libraries. */
    if (images.list.count && !client->dialect.takes_reasons)
        buf_printf(out, " main-lm=\"0x%llx\"", (unsigned long long)images.list.items[0].link_map);
    buf_put_text(out, ">\n");
    for (size_t i = 1; i < images.list.count; i++) {
        const struct loaded_image *image = &images.list.items[i];
        if (!image->path[0])
            continue;
        buf_put_text(out, "<library name=\"");
        text_put_xml(out, image->path);
        buf_printf(out, "\" lm=\"0x%llx\" l_addr=\"0x%llx\" l_ld=\"0x%llx\" lmid=\"0x%llx\"/>\n",
                   (unsigned long long)image->link_map, (unsigned long long)image->address,
                   (unsigned long long)image->dynamic, (unsigned long long)image->namespace_id);
    }
    buf_put_text(out, "</library-list-svr4>\n");
    loaded_images_free(&images);
    return listed;
}

static const struct transfer_object *const objects[] = {
    &features_object,
    &threads_object,
    &osdata_object,
    &elf_libraries_object,
    &(const struct transfer_object){"exec-file", NEEDS_NOTHING, NULL, read_executable_path},
    &(const struct transfer_object){"auxv", NEEDS_PROCESS, on_linux, read_auxv},
    &(const struct transfer_object){"libraries-svr4", NEEDS_PROCESS, on_linux, read_link_map},
    &(const struct transfer_object){"siginfo", NEEDS_THREAD, has_siginfo, read_siginfo},
};

static bool is_offered(const struct client *client, const struct transfer_object *object)
{
    return !object->is_offered || object->is_offered(client);
}

void transfer_put_features(const struct client *client, struct buf *reply)
{
    for (size_t i = 0; i < COUNT(objects); i++) {
        if (is_offered(client, objects[i]))
            buf_printf(reply, ";qXfer:%s:read+", objects[i]->name);
    }
}

/* An object that takes several packets is made once, so that its pieces agree. */
struct unfinished {
    const struct transfer_object *object;
    uint64_t next_offset;
    struct buf bytes;
};

static void release_unfinished(void *state)
{
    buf_free(&((struct unfinished *)state)->bytes);
}

static bool read_piece(struct client *client, const struct transfer_object *object, struct cursor *args,
                       struct error *err)
{
    struct cursor annex = cursor_field(args, ':');
    uint64_t offset = cursor_hex(args);
    cursor_expect(args, ',');
    uint64_t len = min_u64(cursor_hex(args), PACKET_MAX / 2 - 1);
    if (!cursor_finish(args, err))
        return false;

    struct unfinished *kept = client_state(client, sizeof *kept, release_unfinished);
    bool continues = kept->object == object && offset && offset == kept->next_offset;
    kept->object = NULL;
    if (!continues) {
        kept->bytes.len = 0;
        if (!client_select(client, object->needs, (struct thread_id){0}, err) ||
            !object->read(client, annex, &kept->bytes, err))
            return false;
    }
    offset = min_u64(offset, kept->bytes.len);
    len = min_u64(len, kept->bytes.len - offset);
    kept->next_offset = offset + len;
    if (kept->next_offset < kept->bytes.len)
        kept->object = object;
    buf_put_byte(&client->reply, kept->object ? 'm' : 'l');
    buf_put_escaped(&client->reply, buf_text(&kept->bytes) + offset, len);
    return true;
}

static bool write_siginfo(struct client *client, struct cursor *args, struct error *err)
{
    struct buf bytes = {0};
    struct buf siginfo = {0};
    cursor_expect(args, ':');
    uint64_t offset = cursor_hex(args);
    cursor_expect(args, ':');
    cursor_unescape(args, &bytes);
    bool ok = cursor_finish(args, err) && client_select(client, NEEDS_THREAD, (struct thread_id){0}, err) &&
              read_siginfo(client, *args, &siginfo, err);
    if (ok && offset >= siginfo.len)
        ok = fail(err, ERROR_MALFORMED, "a siginfo has only %zu bytes", siginfo.len);
    if (ok) {
        size_t len = min_u64(bytes.len, siginfo.len - offset);
        memcpy(siginfo.data + offset, bytes.data, len);
        ok = target_set_siginfo(client->process->pid, client->thread->tid, siginfo.data, siginfo.len, err);
        buf_printf(&client->reply, "%zx", len);
    }
    buf_free(&bytes);
    buf_free(&siginfo);
    return ok;
}

static bool transfer(struct client *client, struct cursor *args, struct error *err)
{
    cursor_expect(args, ':');
    if (has_siginfo(client) && cursor_accept_text(args, "siginfo:write:"))
        return write_siginfo(client, args, err);
    struct cursor name = cursor_field(args, ':');
    for (size_t i = 0; i < COUNT(objects); i++) {
        if (cursor_is(&name, objects[i]->name) && is_offered(client, objects[i]) && cursor_accept_text(args, "read:"))
            return read_piece(client, objects[i], args, err);
    }
    return cursor_check(args, err);
}

const struct packet transfer_packets[] = {
    {"qXfer", NEEDS_NOTHING, transfer},
    {0},
};
