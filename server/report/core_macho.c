/* A Darwin core: <mach-o/loader.h>, the thread states of <mach/thread_status.h>, and the notes that lldb reads. */
#include "report/core_format.h"

enum {
    MH_CORE = 4,
    LC_SEGMENT = 0x1,
    LC_THREAD = 0x4,
    LC_SEGMENT_64 = 0x19,
    LC_NOTE = 0x31,
    NOTE_COMMAND_SIZE = 40,
    ARM_THREAD_STATE = 1,
    X86_THREAD_STATE64 = 4,
    ARM_THREAD_STATE64 = 6,
    ARM_NEON_STATE64 = 17,
    IMAGES_HEADER_SIZE = 24,
    IMAGE_ENTRY_SIZE = 48,
};

static void put_name(struct buf *out, const char *name)
{
    size_t len = strnlen(name, 16);
    buf_put(out, name, len);
    buf_put_zeros(out, 16 - len);
}

static void put_state(struct buf *out, uint32_t flavor, const void *bytes, size_t size, size_t padding)
{
    buf_put_le(out, 4, flavor);
    buf_put_le(out, 4, (size + padding) / 4);
    buf_put(out, bytes, size);
    buf_put_zeros(out, padding);
}

static void put_thread(const struct program *program, uint64_t tid, struct buf *out)
{
    const union general_regs *regs = program_general(program, tid, NULL);
    const struct x86_64_general *x = &regs->x86_64;
    size_t start = out->len;
    buf_put_le(out, 8, LC_THREAD);
    if (program->arch->cpu == CPU_X86_64) {
        const uint64_t words[] = {x->rax, x->rbx, x->rcx, x->rdx,    x->rdi, x->rsi, x->rbp,
                                  x->rsp, x->r8,  x->r9,  x->r10,    x->r11, x->r12, x->r13,
                                  x->r14, x->r15, x->rip, x->eflags, x->cs,  x->fs,  x->gs};
        put_state(out, X86_THREAD_STATE64, words, sizeof words, 0);
    } else if (program->arch->cpu == CPU_ARM64) {
        const union vector_regs *vector = program_vector(program, tid, NULL);
        put_state(out, ARM_THREAD_STATE64, &regs->arm64, offsetof(struct arm64_general, cpsr) + 4, 4);
        if (vector)
            put_state(out, ARM_NEON_STATE64, &vector->arm64, offsetof(struct arm64_vector, pauth_dmask), 0);
    } else {
        put_state(out, ARM_THREAD_STATE, &regs->armv7, sizeof regs->armv7, 0);
    }
    store_le(out->data + start + 4, 4, out->len - start);
}

/* A header, an entry for each image, and what those point to, by offsets in the file. */
static void put_images(struct program *program, struct buf *out)
{
    const struct modules *modules = &program->modules;
    size_t entry = out->len + IMAGES_HEADER_SIZE;
    buf_put_le(out, 4, 1);
    buf_put_le(out, 4, modules->list.count);
    buf_put_le(out, 8, entry);
    buf_put_le(out, 8, IMAGE_ENTRY_SIZE);
    buf_put_zeros(out, modules->list.count * IMAGE_ENTRY_SIZE);
    VEC_EACH (module, &modules->list) {
        struct image *image = image_open_memory(&program->memory, (*module)->header, NULL);
        size_t count = image ? image->segment_count : 0;
        store_le(out->data + entry, 8, out->len + count * 32);
        if (image)
            memcpy(out->data + entry + 8, image->id, 16);
        store_le(out->data + entry + 24, 8, (*module)->header);
        store_le(out->data + entry + 32, 8, out->len);
        store_le(out->data + entry + 40, 4, count);
        store_le(out->data + entry + 44, 4, 1); /* it may be running, so its files are worth a search */
        for (size_t i = 0; i < count; i++) {
            put_name(out, image->segments[i].name);
            buf_put_le(out, 8, image->segments[i].address - image->base + (*module)->header);
            buf_put_le(out, 8, 0);
        }
        buf_put(out, (*module)->path, strlen((*module)->path) + 1);
        entry += IMAGE_ENTRY_SIZE;
        image_close(image);
    }
}

static void put_thread_ids(const struct core *core, struct buf *out)
{
    struct buf json = {0};
    json_open_object(&json, NULL);
    json_open_array(&json, "threads");
    VEC_EACH (tid, &core->tids) {
        json_open_object(&json, NULL);
        json_put_number(&json, "thread_id", *tid);
        json_close_object(&json);
    }
    json_close_array(&json);
    json_close_object(&json);
    buf_put(out, json.data, json.len);
    buf_free(&json);
}

static size_t put_note_command(struct buf *out, const char *owner)
{
    buf_put_le(out, 4, LC_NOTE);
    buf_put_le(out, 4, NOTE_COMMAND_SIZE);
    put_name(out, owner);
    buf_put_zeros(out, 16);
    return out->len - 16;
}

/* The note's contents are those from `start` on. */
static void end_note(struct buf *out, size_t extent, size_t start)
{
    store_le(out->data + extent, 8, start);
    store_le(out->data + extent + 8, 8, out->len - start);
}

static void put_segment(struct buf *out, size_t word, const struct core_segment *segment, uint64_t offset)
{
    const uint64_t words[] = {segment->start, segment->end - segment->start, offset, segment->end - segment->start};
    buf_put_le(out, 4, word == 8 ? LC_SEGMENT_64 : LC_SEGMENT);
    buf_put_le(out, 4, 40 + 4 * word);
    put_name(out, "");
    for (size_t i = 0; i < COUNT(words); i++)
        buf_put_le(out, word, words[i]);
    buf_put_le(out, 4, segment->protection); /* VM_PROT_* has the same bits */
    buf_put_le(out, 4, segment->protection);
    buf_put_zeros(out, 8);
}

void core_put_macho_head(const struct core *core, struct buf *out)
{
    struct program *program = core->program;
    size_t word = program->arch->pointer_size, count = 0;
    VEC_EACH (segment, &core->segments)
        count += segment->has_bytes;
    const uint64_t header[] = {word == 8 ? MACHO_MAGIC_64 : MACHO_MAGIC_32,
                               program->info->mach_cpu_type,
                               program->info->mach_cpu_subtype,
                               MH_CORE,
                               count + core->tids.count + 3,
                               0,
                               0,
                               0};
    for (size_t i = 0; i < 6 + word / 4; i++)
        buf_put_le(out, 4, header[i]);
    size_t commands = out->len;
    buf_put_zeros(out, count * (40 + 4 * word)); /* the segments, whose offsets are not known yet */
    VEC_EACH (tid, &core->tids)
        put_thread(program, *tid, out);
    size_t images = put_note_command(out, "all image infos"), threads = put_note_command(out, "process metadata");
    size_t bits = put_note_command(out, "addrable bits"), start = out->len;
    store_le(out->data + 20, 4, out->len - commands);

    buf_put_le(out, 4, 3); /* the version */
    buf_put_le(out, 4,
               (uint64_t)__builtin_popcountll(program->arch->cpu == CPU_ARM64 ? program->info->address_mask : 0) % 64);
    buf_put_zeros(out, 8);
    end_note(out, bits, start);
    start = out->len;
    put_images(program, out);
    end_note(out, images, start);
    start = out->len;
    put_thread_ids(core, out);
    end_note(out, threads, start);
    buf_put_zeros(out, -out->len % program->info->page_size);

    struct buf segments = {0};
    uint64_t offset = out->len;
    VEC_EACH (segment, &core->segments) {
        if (segment->has_bytes) {
            put_segment(&segments, word, segment, offset);
            offset += segment->end - segment->start;
        }
    }
    memcpy(out->data + commands, buf_text(&segments), segments.len);
    buf_free(&segments);
}
