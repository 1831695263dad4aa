/* What lldb asks about dyld: its images, its shared cache and its progress. */
#include "rsp/darwin/darwin.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/json.h"
#include "image/dyld.h"

enum detail {
    DETAIL_ADDRESS,
    DETAIL_NAME,
    DETAIL_UUID,
    DETAIL_FULL,
};

/* A hostile image list could otherwise name one huge header thousands of times. */
enum {
    IMAGES_REPLY_MAX = 16 << 20
};

/* lldb probes for a JSON packet by sending it with nothing after the colon. */
static bool answers_probe(struct client *client, struct cursor *args)
{
    cursor_accept(args, ':');
    return cursor_left(args) == 0 && reply_ok(client);
}

bool darwin_answer_json(struct client *client, struct cursor *args, darwin_json_writer *write, struct error *err)
{
    if (answers_probe(client, args))
        return true;
    struct buf text = {0};
    struct buf json = {0};
    struct json request;
    bool ok = client_select(client, NEEDS_PROCESS, (struct thread_id){0}, err) &&
              parse_json_args(args, &text, &request, err) && write(client->program, request, &json, err) &&
              reply_json(client, &json);
    buf_free(&text);
    buf_free(&json);
    return ok;
}

static void put_uuid(struct buf *json, const char *key, const uint8_t uuid[16])
{
    struct buf text = {0};
    for (size_t i = 0; i < 16; i++)
        buf_printf(&text, "%s%02X", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", uuid[i]);
    json_put_string(json, key, buf_text(&text));
    buf_free(&text);
}

static void put_platform(struct buf *json, const struct macho_header *header)
{
    static const char *const names[] = {
        NULL,        "macosx",      "ios",           "tvos",          "watchos",
        "bridgeos",  "maccatalyst", "iossimulator",  "tvossimulator", "watchossimulator",
        "driverkit", "xros",        "xrossimulator",
    };
    if (header->platform == 0 || header->platform >= COUNT(names))
        return;
    char version[32];
    snprintf(version, sizeof version, "%" PRIu32 ".%" PRIu32 ".%" PRIu32, header->minimum_os >> 16,
             (header->minimum_os >> 8) & 0xff, header->minimum_os & 0xff);
    json_put_string(json, "min_version_os_name", names[header->platform]);
    json_put_string(json, "min_version_os_sdk", version);
}

static void put_load_commands(struct buf *json, const struct macho_header *header)
{
    put_platform(json, header);
    json_open_object(json, "mach_header");
    json_put_number(json, "magic", header->magic);
    json_put_number(json, "cputype", header->cpu_type);
    json_put_number(json, "cpusubtype", header->cpu_subtype & 0xffffff); /* the rest are capability bits */
    json_put_number(json, "filetype", header->file_type);
    json_put_number(json, "flags", header->flags);
    json_put_number(json, "sizeof_mh_and_loadcmds", header->size);
    json_close_object(json);

    json_open_array(json, "segments");
    VEC_EACH (segment, &header->segments) {
        json_open_object(json, NULL);
        json_put_string(json, "name", segment->name);
        json_put_number(json, "vmaddr", segment->address);
        json_put_number(json, "vmsize", segment->size);
        json_put_number(json, "fileoff", segment->file_offset);
        json_put_number(json, "filesize", segment->file_size);
        json_put_number(json, "maxprot", segment->max_protection);
        json_close_object(json);
    }
    json_close_array(json);
}

/* lldb drops the whole list if one image lacks a member, so one without a header is left out. */
static void put_image(struct program *program, uint64_t address, const char *path, enum detail detail, struct buf *json)
{
    if (json->len > IMAGES_REPLY_MAX)
        return;
    struct image *image = detail >= DETAIL_UUID ? image_open_memory(&program->memory, address, NULL) : NULL;
    if (detail >= DETAIL_UUID && (!image || image->format != IMAGE_MACHO)) {
        image_close(image);
        return;
    }
    json_open_object(json, NULL);
    json_put_number(json, "load_address", address);
    if (detail >= DETAIL_NAME) {
        json_put_number(json, "mod_date", 0);
        json_put_string(json, "pathname", path && path[0] ? path : image ? image->macho.install_name : "");
    }
    if (detail >= DETAIL_UUID)
        put_uuid(json, "uuid", image->id);
    if (detail == DETAIL_FULL)
        put_load_commands(json, &image->macho);
    json_close_object(json);
    image_close(image);
}

static enum detail detail_wanted(struct json request)
{
    static const char *const levels[] = {"address-only", "address-name", "address-name-uuid"};
    struct json commands = json_member(request, "report_load_commands");
    enum detail detail = commands.type == JSON_BOOL && !json_is_true(commands) ? DETAIL_NAME : DETAIL_FULL;

    struct buf level = {0};
    json_get_string(json_member(request, "information-level"), &level);
    for (size_t i = 0; i < COUNT(levels); i++) {
        if (strcmp(buf_text(&level), levels[i]) == 0)
            detail = (enum detail)i;
    }
    buf_free(&level);
    return detail;
}

static bool put_all_images(struct program *program, enum detail detail, struct buf *json, struct error *err)
{
    struct loaded_images images;
    bool is_listed = program_ask_loader(program, &images, err);
    for (size_t i = 0; is_listed && i < images.list.count; i++)
        put_image(program, images.list.items[i].address, images.list.items[i].path, detail, json);
    loaded_images_free(&images);
    return is_listed;
}

/* An image that dyld does not list goes by its install name. */
static bool put_images_at(struct program *program, struct json addresses, enum detail detail, struct buf *json,
                          struct error *err)
{
    struct loaded_images images;
    struct map paths = {0};
    program_ask_loader(program, &images, NULL);
    VEC_EACH (image, &images.list)
        map_put(&paths, image->address, image->path);

    bool ok = true;
    struct json element;
    for (size_t count = 0; ok && json_next(&addresses, &element); count++) {
        uint64_t address;
        if (count == LOADED_IMAGES_MAX)
            ok = fail(err, ERROR_LIMIT, "more than %d images were asked for", LOADED_IMAGES_MAX);
        else if (!json_get_number(element, &address))
            ok = fail(err, ERROR_MALFORMED, "solib_addresses must hold numbers");
        else
            put_image(program, address, map_get(&paths, address), detail, json);
    }
    map_free(&paths);
    loaded_images_free(&images);
    return ok;
}

static bool put_image_array(struct program *program, struct json request, enum detail detail, struct buf *json,
                            struct error *err)
{
    uint64_t array;
    uint64_t count;
    if (!json_get_number(json_member(request, "image_list_address"), &array) ||
        !json_get_number(json_member(request, "image_count"), &count))
        return fail(err, ERROR_MALFORMED,
                    "expected fetch_all_solibs, solib_addresses, or image_list_address and image_count");

    struct dyld_process dyld = program_dyld(program);
    struct loaded_images images = {0};
    bool is_listed = dyld_read_entries(&dyld, array, count, &images, err);
    VEC_EACH (image, &images.list)
        put_image(program, image->address, image->path, detail, json);
    loaded_images_free(&images);
    return is_listed;
}

static bool put_images(struct program *program, struct json request, struct buf *json, struct error *err)
{
    enum detail detail = detail_wanted(request);
    struct json addresses = json_member(request, "solib_addresses");
    if (json_is_true(json_member(request, "fetch_all_solibs")))
        return put_all_images(program, detail, json, err);
    if (addresses.type == JSON_ARRAY)
        return put_images_at(program, addresses, detail, json, err);
    return put_image_array(program, request, detail, json, err);
}

static bool put_image_list(struct program *program, struct json request, struct buf *json, struct error *err)
{
    json_open_object(json, NULL);
    json_open_array(json, "images");
    if (!put_images(program, request, json, err))
        return false;
    if (json->len > IMAGES_REPLY_MAX)
        return fail(err, ERROR_LIMIT, "the description of the images is longer than %d bytes", IMAGES_REPLY_MAX);
    json_close_array(json);
    json_close_object(json);
    return true;
}

static bool describe_images(struct client *client, struct cursor *args, struct error *err)
{
    return darwin_answer_json(client, args, put_image_list, err);
}

static bool summarize(struct client *client, struct dyld_summary *summary, struct error *err)
{
    if (!client_select(client, NEEDS_PROCESS, (struct thread_id){0}, err))
        return false;
    struct dyld_process dyld = program_dyld(client->program);
    return dyld_summarize(&dyld, summary, err);
}

static bool describe_shared_cache(struct client *client, struct cursor *args, struct error *err)
{
    struct dyld_summary summary;
    if (answers_probe(client, args))
        return true;
    if (!summarize(client, &summary, err))
        return false;
    struct buf json = {0};
    json_open_object(&json, NULL);
    json_put_number(&json, "shared_cache_base_address", summary.cache_address);
    put_uuid(&json, "shared_cache_uuid", summary.cache_uuid);
    json_put_bool(&json, "no_shared_cache", summary.cache_address == 0);
    json_put_bool(&json, "shared_cache_private_cache", summary.has_private_cache);
    json_close_object(&json);
    return reply_json(client, &json);
}

/* Of dyld's states (dyld_process_info.h), these three tell lldb all that it acts on: whether it may call functions. */
static bool describe_dyld_state(struct client *client, UNUSED struct cursor *args, struct error *err)
{
    static const struct {
        unsigned value;
        const char *name;
    } states[] = {
        {0x00, "dyld_process_state_not_started"},
        {0x10, "dyld_process_state_dyld_initialized"},
        {0x30, "dyld_process_state_libSystem_initialized"},
    };
    struct dyld_summary summary;
    if (!summarize(client, &summary, err))
        return false;
    size_t state = (size_t)summary.has_started + summary.libsystem_is_ready;
    struct buf json = {0};
    json_open_object(&json, NULL);
    json_put_number(&json, "process_state_value", states[state].value);
    json_put_string(&json, "process_state string", states[state].name);
    json_close_object(&json);
    return reply_json(client, &json);
}

static bool locate_image_list(struct client *client, UNUSED struct cursor *args, struct error *err)
{
    uint64_t address = program_dyld(client->program).infos_address;
    if (!address)
        return fail(err, ERROR_NOT_FOUND, "process %d has no dyld", client->program->pid);
    buf_printf(&client->reply, "%" PRIx64, address);
    return true;
}

const struct packet darwin_image_packets[] = {
    {"jGetLoadedDynamicLibrariesInfos", ON_DARWIN, describe_images},
    {"jGetSharedCacheInfo", ON_DARWIN, describe_shared_cache},
    {"jGetDyldProcessState", ON_DARWIN, describe_dyld_state},
    {"qShlibInfoAddr", ON_DARWIN | NEEDS_PROCESS, locate_image_list},
    {0},
};
