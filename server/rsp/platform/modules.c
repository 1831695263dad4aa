#include "rsp/platform/modules.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/errand.h"
#include "base/json.h"
#include "image/image.h"
#include "rsp/platform/launch.h"
#include "rsp/platform/processes.h"

enum {
    LISTING_MS = 5000, /* lldb waits for ten seconds, and asks again for each module that is left out */
};

struct module_file {
    char path[TARGET_PATH_MAX];
    int cpu; /* the slice that is wanted of a fat file, and then the one that was found */
    uint8_t id[IMAGE_ID_MAX];
    size_t id_size; /* 0 if it cannot be described, and `why` says why */
    uint64_t size;
    struct error why;
};

/* lldb knows an ELF file that has no build id by the checksum of its debug file, or else by its own. */
static uint32_t checksum(struct image *image, const char *path)
{
    const struct image_section *link = image_section_named(image, ".gnu_debuglink");
    const uint8_t *link_bytes = link && link->size > 4 ? image_section_bytes(image, link) : NULL;
    if (link_bytes)
        return (uint32_t)load_le(link_bytes + link->size - 4, 4);
    uLong sum = 0;
    uint8_t bytes[1 << 16];
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    for (ssize_t got; (got = read(fd, bytes, sizeof bytes)) > 0;)
        sum = crc32(sum, bytes, (uInt)got);
    close(fd);
    return (uint32_t)sum;
}

static void read_module(void *state)
{
    struct module_file *module = state;
    struct stat status;
    struct image *image = image_open_file(module->path, module->cpu, &module->why);
    if (!image)
        return;
    module->size = stat(module->path, &status) == 0 ? (uint64_t)status.st_size : 0;
    module->cpu = (int)image->cpu;
    module->id_size = image->id_size;
    memcpy(module->id, image->id, sizeof module->id);
    if (!image->id_size && image->format == IMAGE_ELF)
        store_le(module->id, module->id_size = 4, checksum(image, module->path));
    error_set(&module->why, ERROR_NOT_FOUND, "%s has no UUID", module->path);
    image_close(image);
}

/* A fat file is described whole, since lldb picks its slice from it by the UUID. */
static bool find_module(struct client *client, const char *path, char *triple, struct module_file *module)
{
    static const struct errand errand = {read_module, NULL, .state_size = sizeof *module};
    triple[strcspn(triple, "-")] = '\0';
    const struct arch *arch = arch_named(triple);
    *module = (struct module_file){.cpu = arch ? (int)arch->cpu : IMAGE_ANY_CPU};
    const char *directory = path[0] == '/' ? NULL : launch_directory(client);
    snprintf(module->path, sizeof module->path, "%s%s%s", directory ? directory : "", directory ? "/" : "", path);
    if (!errand_run(&errand, crc32(0, (const Bytef *)path, (uInt)strlen(path)), module))
        error_set(&module->why, ERROR_BUSY, "the file system of %s does not answer", path);
    return module->id_size;
}

bool modules_describe_one(struct client *client, struct cursor *args, struct error *err)
{
    struct module_file module;
    cursor_expect(args, ':');
    char *path = cursor_hex_string(args);
    cursor_expect(args, ';');
    char *triple = cursor_hex_string(args);
    bool ok = cursor_finish(args, err) &&
              (find_module(client, path, triple, &module) || fail(err, module.why.kind, "%s", module.why.text));
    if (ok) {
        struct buf id = {0};
        buf_put_hex(&id, module.id, module.id_size);
        put_hex_field(&client->reply, "uuid", buf_text(&id));
        platform_put_triple(&client->reply, (enum cpu)module.cpu);
        put_hex_field(&client->reply, "file_path", module.path);
        buf_printf(&client->reply, "file_offset:0;file_size:%llx;", (unsigned long long)module.size);
        buf_free(&id);
    }
    free(path);
    free(triple);
    return ok;
}

static bool describe_many(struct client *client, struct cursor *args, struct error *err)
{
    struct buf text = {0}, out = {0}, path = {0}, triple = {0};
    struct json list, wanted;
    struct module_file module;
    cursor_expect(args, ':');
    bool ok = parse_json_args(args, &text, &list, err);
    json_open_array(&out, NULL);
    for (uint64_t deadline = now_ms() + LISTING_MS; ok && now_ms() < deadline && json_next(&list, &wanted);) {
        path.len = triple.len = 0;
        json_get_string(json_member(wanted, "file"), &path);
        json_get_string(json_member(wanted, "triple"), &triple);
        if (!find_module(client, buf_text(&path), buf_text(&triple), &module))
            continue;
        triple.len = 0;
        platform_triple(&triple, (enum cpu)module.cpu);
        json_open_object(&out, NULL);
        json_put_hex(&out, "uuid", module.id, module.id_size);
        json_put_string(&out, "triple", buf_text(&triple));
        json_put_string(&out, "file_path", module.path);
        json_put_number(&out, "file_offset", 0);
        json_put_number(&out, "file_size", module.size);
        json_close_object(&out);
    }
    json_close_array(&out);
    buf_free(&text);
    buf_free(&path);
    buf_free(&triple);
    return reply_json(client, &out) && ok;
}

/* On Darwin most images are in the shared cache and have no file, and lldb would ask for each twice. */
const struct packet module_packets[] = {
    {"qModuleInfo", ON_LINUX, modules_describe_one},
    {"jModulesInfo", ON_LINUX, describe_many},
    {0},
};
