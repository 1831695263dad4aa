/* What lldb asks about Darwin's threads: their dispatch queues, their pthread data, and which exceptions stop them. */
#include "rsp/darwin/darwin.h"

#include <inttypes.h>

#include "base/json.h"
#include "image/image.h"

/* Where the fields of a queue lie, as libdispatch tells debuggers in dispatch_queue_offsets. */
struct queue_layout {
    bool is_read;
    uint16_t version; /* 0 if the process does not say */
    uint16_t label, serial_number, serial_number_size, width, width_size;
};

struct queue {
    uint64_t address;
    char label[256];
    uint64_t serial_number, width;
};

enum {
    LABEL_IS_POINTER_VERSION = 4
};

static bool read_pointer(struct program *program, uint64_t address, uint64_t *value)
{
    if (!memory_read_le(&program->memory, address, program->arch->pointer_size, value))
        return false;
    *value &= program->info->address_mask;
    return true;
}

static void read_layout_from(struct program *program, uint64_t header, struct queue_layout *layout)
{
    struct image *image = image_open_memory(&program->memory, header, NULL);
    if (!image)
        return;
    const struct image_symbol *symbol = image_symbol_named(image, "dispatch_queue_offsets");
    uint8_t bytes[18];
    if (symbol && memory_read(&program->memory, symbol->address - image->base + header, bytes, sizeof bytes)) {
        struct cursor in = cursor_over(bytes, sizeof bytes);
        layout->version = cursor_u16(&in);
        layout->label = cursor_u16(&in);
        cursor_take(&in, 6); /* the label's size, and the flags */
        layout->serial_number = cursor_u16(&in);
        layout->serial_number_size = cursor_u16(&in);
        layout->width = cursor_u16(&in);
        layout->width_size = cursor_u16(&in);
    }
    image_close(image);
}

/* It is looked for once, when a thread is first seen on a queue. libdispatch began as a part of libSystem. */
static const struct queue_layout *layout_of(struct program *program)
{
    static const char *const homes[] = {"libdispatch.dylib", "libSystem.B.dylib"};
    static const struct attachment_kind kind = {.size = sizeof(struct queue_layout)};
    struct queue_layout *layout = attachments_get(&program->attachments, &kind);
    struct loaded_images images = {0};
    if (!layout->is_read && program_ask_loader(program, &images, NULL)) {
        layout->is_read = true;
        for (size_t i = 0; i < COUNT(homes); i++) {
            VEC_EACH (image, &images.list) {
                if (!layout->version && strcmp(path_basename(image->path), homes[i]) == 0)
                    read_layout_from(program, image->address, layout);
            }
        }
    }
    loaded_images_free(&images);
    return layout->version ? layout : NULL;
}

static uint64_t read_field(struct program *program, uint64_t address, size_t size)
{
    uint64_t value;
    return size >= 1 && size <= 8 && memory_read_le(&program->memory, address, size, &value) ? value : 0;
}

static bool read_queue(struct program *program, const struct thread_info *info, struct queue *queue)
{
    *queue = (struct queue){0};
    if (!info->dispatch_queue_slot || !read_pointer(program, info->dispatch_queue_slot, &queue->address) ||
        !queue->address)
        return false;
    const struct queue_layout *layout = layout_of(program);
    if (!layout)
        return true;

    uint64_t label = queue->address + layout->label;
    if (layout->version < LABEL_IS_POINTER_VERSION || read_pointer(program, label, &label))
        memory_read_string(&program->memory, label, queue->label, sizeof queue->label);
    queue->serial_number = read_field(program, queue->address + layout->serial_number, layout->serial_number_size);
    queue->width = read_field(program, queue->address + layout->width, layout->width_size);
    return true;
}

static const char *kind_of(const struct queue *queue)
{
    return queue->width == 1 ? "serial" : "concurrent";
}

void darwin_put_queue_keys(struct program *program, const struct thread_info *info, struct buf *out)
{
    struct queue queue;
    if (!read_queue(program, info, &queue))
        return;
    buf_printf(out, "qaddr:%" PRIx64 ";dispatch_queue_t:%" PRIx64 ";", info->dispatch_queue_slot, queue.address);
    put_hex_field(out, "qname", queue.label);
    if (queue.width)
        buf_printf(out, "qkind:%s;", kind_of(&queue));
    if (queue.serial_number)
        buf_printf(out, "qserialnum:%" PRIu64 ";", queue.serial_number);
}

void darwin_put_queue_json(struct program *program, const struct thread_info *info, struct buf *json)
{
    struct queue queue;
    if (program->os != OS_DARWIN)
        return;
    bool is_on_queue = read_queue(program, info, &queue);
    json_put_bool(json, "associated_with_dispatch_queue", is_on_queue);
    if (!is_on_queue)
        return;
    json_put_number(json, "qaddr", info->dispatch_queue_slot);
    json_put_number(json, "dispatch_queue_t", queue.address);
    if (queue.label[0])
        json_put_string(json, "qname", queue.label);
    if (queue.width)
        json_put_string(json, "qkind", kind_of(&queue));
    if (queue.serial_number)
        json_put_number(json, "qserialnum", queue.serial_number);
}

/* A pthread_priority_t has one bit for each class, from bit 8 up (bsd/pthread/priority_private.h). */
static void put_quality_of_service(struct buf *json, uint64_t priority)
{
    static const struct {
        unsigned value;
        const char *constant, *name;
    } classes[] = {
        {0x05, "QOS_CLASS_MAINTENANCE", "Maintenance"},
        {0x09, "QOS_CLASS_BACKGROUND", "Background"},
        {0x11, "QOS_CLASS_UTILITY", "Utility"},
        {0x15, "QOS_CLASS_DEFAULT", "Default"},
        {0x19, "QOS_CLASS_USER_INITIATED", "User Initiated"},
        {0x21, "QOS_CLASS_USER_INTERACTIVE", "User Interactive"},
    };
    for (size_t i = 0; i < COUNT(classes); i++) {
        if (!(priority & (0x100U << i)))
            continue;
        json_open_object(json, "requested_qos");
        json_put_number(json, "enum_value", classes[i].value);
        json_put_string(json, "constant_name", classes[i].constant);
        json_put_string(json, "printable_name", classes[i].name);
        json_close_object(json);
        return;
    }
}

static bool get_member(struct json request, const char *key, uint64_t *value)
{
    return json_get_number(json_member(request, key), value);
}

/* lldb sends the offsets that it has read from libpthread and libdispatch. */
static void put_thread_data(struct program *program, uint64_t pthread, struct json request, struct buf *json)
{
    uint64_t offset = 0;
    uint64_t data;
    if (get_member(request, "plo_pthread_tsd_base_offset", &offset) && offset != 0)
        data = pthread + offset;
    else if (!get_member(request, "plo_pthread_tsd_base_address_offset", &offset) ||
             !read_pointer(program, pthread + offset, &data))
        return;
    json_put_number(json, "tsd_address", data);

    uint64_t size;
    uint64_t index;
    if (get_member(request, "plo_pthread_tsd_entry_size", &size) && size <= 8 &&
        get_member(request, "dti_qos_class_index", &index))
        put_quality_of_service(json, read_field(program, data + index * size, (size_t)size));
}

static bool put_thread_details(struct program *program, struct json request, struct buf *json, struct error *err)
{
    uint64_t tid;
    struct thread_info info;
    if (!get_member(request, "thread", &tid))
        return fail(err, ERROR_MALFORMED, "expected the member \"thread\"");
    if (!program_describe_thread(program, tid, &info))
        return fail(err, ERROR_NOT_FOUND, "process %d has no thread 0x%" PRIx64, program->pid, tid);

    /* The first slot of a thread's storage points to its pthread. */
    uint64_t pointer;
    json_open_object(json, NULL);
    if (info.thread_handle && read_pointer(program, info.thread_handle, &pointer) && pointer) {
        json_put_number(json, "pthread_t", pointer);
        put_thread_data(program, pointer, request, json);
    }
    if (info.dispatch_queue_slot && read_pointer(program, info.dispatch_queue_slot, &pointer) && pointer)
        json_put_number(json, "dispatch_queue_t", pointer);
    json_close_object(json);
    return true;
}

static bool describe_thread(struct client *client, struct cursor *args, struct error *err)
{
    return darwin_answer_json(client, args, put_thread_details, err);
}

static void restore_exceptions(UNUSED void *state)
{
    control_ignore_exceptions(0, NULL);
}

/* QSetIgnoredExceptions:EXC_BAD_ACCESS|EXC_ARITHMETIC. It holds until the client leaves. */
static bool ignore_exceptions(struct client *client, struct cursor *args, struct error *err)
{
    static const char *const names[] = {
        NULL,           "EXC_BAD_ACCESS", "EXC_BAD_INSTRUCTION", "EXC_ARITHMETIC",    "EXC_EMULATION",
        "EXC_SOFTWARE", "EXC_BREAKPOINT", "EXC_SYSCALL",         "EXC_MACH_SYSCALL",  "EXC_RPC_ALERT",
        "EXC_CRASH",    "EXC_RESOURCE",   "EXC_GUARD",           "EXC_CORPSE_NOTIFY",
    };
    uint32_t mask = 0;
    cursor_expect(args, ':');
    while (cursor_left(args) > 0 && !cursor_is(args, ";")) {
        struct cursor rest = cursor_field(args, '|');
        struct cursor name = cursor_field(&rest, ';');
        size_t type = 1;
        while (type < COUNT(names) && !cursor_is(&name, names[type]))
            type++;
        if (type == COUNT(names))
            cursor_fail(args, "the name of a Mach exception, such as EXC_BAD_ACCESS");
        mask |= 1U << type;
    }
    if (!cursor_check(args, err) || !control_ignore_exceptions(mask, err))
        return false;
    static const struct attachment_kind restorer = {1, restore_exceptions};
    attachments_get(&client->attachments, &restorer);
    return reply_ok(client);
}

const struct packet darwin_thread_packets[] = {
    {"jThreadExtendedInfo", ON_DARWIN, describe_thread},
    {"QSetIgnoredExceptions", ON_DARWIN, ignore_exceptions},
    {0},
};
