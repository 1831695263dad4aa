/* What the kernel and the loader say of a program. */
#include "base/text.h"
#include "rsp/client/packets.h"

static bool read_auxv(struct client *client, struct cursor *annex UNUSED, struct error *err)
{
    return program_auxv(client->program, &client->reply) || fail(err, ERROR_SYSTEM, "cannot read the auxiliary vector");
}

static bool read_executable_path(struct client *client, struct cursor *annex, struct error *err)
{
    int pid = cursor_left(annex) ? parse_pid(annex) : 0;
    if (!cursor_finish(annex, err) || !client_select(client, NEEDS_PROCESS, (struct thread_id){.pid = pid}, err))
        return false;
    buf_put_text(&client->reply, client->program->info->path);
    return true;
}

static bool read_siginfo(struct client *client, struct cursor *annex UNUSED, struct error *err)
{
    return program_siginfo(client->program, client->tid, &client->reply, err);
}

static bool read_link_map(struct client *client, struct cursor *annex UNUSED, struct error *err)
{
    struct buf *out = &client->reply;
    struct loaded_images images;
    bool listed = program_ask_loader(client->program, &images, err);
    buf_put_text(out, "<library-list-svr4 version=\"1.0\"");
    if (images.list.count && client->dialect.takes_main_link_map)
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

const struct packet object_packets[] = {
    {"qXfer:exec-file:read", OBJECT, read_executable_path},
    {"qXfer:auxv:read", OBJECT | ON_LINUX | NEEDS_PROCESS, read_auxv},
    {"qXfer:libraries-svr4:read", OBJECT | ON_LINUX | NEEDS_PROCESS, read_link_map},
    {"qXfer:siginfo:read", OBJECT | ON_LINUX | NEEDS_THREAD, read_siginfo},
    {0},
};
