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

/* The path of the list's first entry, if it is not what the kernel started, as after `ld.so ./program`. */
static const char *path_if_loaded_by_hand(const struct program *program, const struct loaded_image *first,
                                          struct region *region)
{
    enum {
        AT_PHDR = 3,
        AT_BASE = 7
    };
    struct buf auxv = {0};
    struct region started;
    program_auxv(program, &auxv);
    struct cursor values = cursor_over(auxv.data, auxv.len);
    bool differs = !auxv_value(program->arch, values, AT_BASE) &&
                   program_region(program, auxv_value(program->arch, values, AT_PHDR), &started) &&
                   program_region(program, first->dynamic, region) && strcmp(started.name, region->name) != 0;
    buf_free(&auxv);
    return differs ? region->name : "";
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
    for (size_t i = client->dialect.names_program_itself; i < images.list.count; i++) {
        const struct loaded_image *image = &images.list.items[i];
        struct region region;
        const char *path = i ? image->path : path_if_loaded_by_hand(client->program, image, &region);
        if (!path[0])
            continue;
        buf_put_text(out, "<library name=\"");
        text_put_xml(out, path);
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
