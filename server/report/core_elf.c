/* A Linux core, with the notes of the kernel's fs/binfmt_elf.c and the structures of <sys/procfs.h>. */
#include "arch/x87.h"
#include "report/core_format.h"

enum {
    ET_CORE = 4,
    PT_LOAD = 1,
    PT_NOTE = 4,
    PN_XNUM = 0xffff,
    NT_PRSTATUS = 1,
    NT_FPREGSET = 2,
    NT_PRPSINFO = 3,
    NT_AUXV = 6,
    NT_ARM_VFP = 0x400,
    NT_ARM_TLS = 0x401,
    NT_ARM_PAC_MASK = 0x406,
    NT_FILE = 0x46494c45,
    NT_PRXFPREG = 0x46e62b7f,
    NT_SIGINFO = 0x53494749,
    EF_ARM_EABI_VER5 = 0x05000000,
};

/* Empties `contents`. */
static void put_note(struct buf *notes, const char *owner, uint32_t type, struct buf *contents)
{
    buf_put_le(notes, 4, strlen(owner) + 1);
    buf_put_le(notes, 4, contents->len);
    buf_put_le(notes, 4, type);
    buf_put(notes, owner, strlen(owner) + 1);
    buf_put_zeros(notes, -notes->len % 4);
    buf_put(notes, contents->data, contents->len);
    buf_put_zeros(notes, -notes->len % 4);
    contents->len = 0;
}

static void put_general(enum cpu cpu, const union general_regs *regs, struct buf *out)
{
    const struct x86_64_general *x = &regs->x86_64;
    if (cpu == CPU_X86_64) {
        const uint64_t words[] = {x->r15,     x->r14,      x->r13, x->r12, x->rbp,    x->rbx, x->r11,
                                  x->r10,     x->r9,       x->r8,  x->rax, x->rcx,    x->rdx, x->rsi,
                                  x->rdi,     x->orig_rax, x->rip, x->cs,  x->eflags, x->rsp, x->ss,
                                  x->fs_base, x->gs_base,  x->ds,  x->es,  x->fs,     x->gs};
        buf_put(out, words, sizeof words);
    } else if (cpu == CPU_I386) {
        const uint32_t words[] = {x->rbx, x->rcx, x->rdx,      x->rsi, x->rdi, x->rbp,    x->rax, x->ds, x->es,
                                  x->fs,  x->gs,  x->orig_rax, x->rip, x->cs,  x->eflags, x->rsp, x->ss};
        buf_put(out, words, sizeof words);
    } else if (cpu == CPU_ARM64) {
        buf_put(out, &regs->arm64, offsetof(struct arm64_general, cpsr));
        buf_put_le(out, 8, regs->arm64.cpsr);
    } else {
        buf_put(out, &regs->armv7, sizeof regs->armv7);
        buf_put_le(out, 4, regs->armv7.r[0]); /* orig_r0 */
    }
}

static void put_vector(const struct program *program, const union vector_regs *regs, struct buf *notes,
                       struct buf *item)
{
    if (cpu_is_x86(program->arch->cpu)) {
        buf_put_zeros(item, FXSAVE_SIZE);
        x87_store_fxsave(&regs->x86_64, item->data);
        bool is_i386 = program->arch->cpu == CPU_I386;
        put_note(notes, is_i386 ? "LINUX" : "CORE", is_i386 ? NT_PRXFPREG : NT_FPREGSET, item);
    } else if (program->arch->cpu == CPU_ARMV7) {
        buf_put(item, &regs->armv7, offsetof(struct armv7_vector, tpidruro));
        put_note(notes, "LINUX", NT_ARM_VFP, item);
    } else {
        buf_put(item, &regs->arm64, offsetof(struct arm64_vector, pauth_dmask));
        buf_put_zeros(item, 8);
        put_note(notes, "CORE", NT_FPREGSET, item);
        buf_put_le(item, 8, regs->arm64.tpidr);
        put_note(notes, "LINUX", NT_ARM_TLS, item);
        if (program->info->features & FEATURE_PAUTH) {
            buf_put_le(item, 8, regs->arm64.pauth_dmask);
            buf_put_le(item, 8, regs->arm64.pauth_cmask);
            put_note(notes, "LINUX", NT_ARM_PAC_MASK, item);
        }
    }
}

/* Every thread's has the signal, and gdb takes the last one's word. */
static void put_status(const struct core *core, uint64_t tid, struct buf *out)
{
    size_t word = core->program->arch->pointer_size;
    buf_put_le(out, 4, (uint64_t)core->cause->signal);
    buf_put_zeros(out, 8);
    buf_put_le(out, 4, (uint64_t)core->cause->signal);
    buf_put_zeros(out, 2 * word); /* pending and blocked signals */
    buf_put_le(out, 4, tid);
    buf_put_zeros(out, 12 + 8 * word); /* the parent, group and session, and four times */
    put_general(core->program->arch->cpu, program_general(core->program, tid, NULL), out);
    buf_put_le(out, word, 1); /* there are floating-point registers */
}

static void put_padded(struct buf *out, const char *text, size_t size)
{
    buf_put_zeros(out, size);
    copy_text((char *)out->data + out->len - size, size, text);
}

static void put_process(const struct program *program, struct buf *out)
{
    buf_put_zeros(out, program->arch->pointer_size == 8 ? 24 : 12); /* its state, flags and owners */
    buf_put_le(out, 4, (uint64_t)program->pid);
    buf_put_zeros(out, 12);
    put_padded(out, path_basename(program->info->path), 16);
    put_padded(out, program->info->path, 80);
}

static void put_files(const struct program *program, struct buf *out)
{
    size_t word = program->arch->pointer_size, count = 0;
    struct buf names = {0};
    struct region region;
    buf_put_zeros(out, word);
    buf_put_le(out, word, program->info->page_size);
    PROGRAM_EACH_REGION (program, &region) {
        if (region.name[0] != '/')
            continue;
        buf_put_le(out, word, region.start);
        buf_put_le(out, word, region.end);
        buf_put_le(out, word, region.file_offset / program->info->page_size);
        buf_put(&names, region.name, strlen(region.name) + 1);
        count++;
    }
    store_le(out->data, word, count);
    buf_put(out, names.data, names.len);
    buf_free(&names);
}

/* A reader takes the notes that follow a thread's status to be that thread's. */
static void put_notes(const struct core *core, struct buf *notes)
{
    const struct program *program = core->program;
    struct buf item = {0};
    VEC_EACH (tid, &core->tids) {
        put_status(core, *tid, &item);
        put_note(notes, "CORE", NT_PRSTATUS, &item);
        if (core->cause->signal && *tid == core->cause->tid && program_siginfo(program, *tid, &item, NULL))
            put_note(notes, "CORE", NT_SIGINFO, &item);
        const union vector_regs *vector = program_vector(program, *tid, NULL);
        if (vector)
            put_vector(program, vector, notes, &item);
    }
    put_process(program, &item);
    put_note(notes, "CORE", NT_PRPSINFO, &item);
    program_auxv(program, &item);
    put_note(notes, "CORE", NT_AUXV, &item);
    put_files(program, &item);
    put_note(notes, "CORE", NT_FILE, &item);
    buf_free(&item);
}

static void put_program_header(struct buf *out, size_t word, uint32_t type, const struct core_segment *segment,
                               uint64_t offset, uint64_t file_size, uint64_t alignment)
{
    unsigned flags = (segment->protection & PROTECT_READ ? 4 : 0) | (segment->protection & PROTECT_WRITE ? 2 : 0) |
                     (segment->protection & PROTECT_EXECUTE ? 1 : 0);
    const uint64_t words[] = {offset, segment->start, 0, file_size, segment->end - segment->start};
    buf_put_le(out, 4, type);
    buf_put_le(out, word == 8 ? 4 : 0, flags);
    for (size_t i = 0; i < COUNT(words); i++)
        buf_put_le(out, word, words[i]);
    buf_put_le(out, word == 8 ? 0 : 4, flags);
    buf_put_le(out, word, alignment);
}

void core_put_elf_head(const struct core *core, struct buf *out)
{
    static const uint16_t machines[CPU_COUNT] = {
        [CPU_ARM64] = 183, [CPU_ARMV7] = 40, [CPU_X86_64] = 62, [CPU_I386] = 3};
    enum cpu cpu = core->program->arch->cpu;
    size_t word = core->program->arch->pointer_size, page = core->program->info->page_size;
    size_t header_size = 40 + 3 * word, entry_size = 8 + 6 * word, count = core->segments.count + 1;
    /* A count that the header cannot hold goes in a section header. */
    size_t section_size = count >= PN_XNUM ? 16 + 6 * word : 0;
    struct buf notes = {0};
    put_notes(core, &notes);

    buf_put(out, (const uint8_t[16]){0x7f, 'E', 'L', 'F', (uint8_t)(word / 4), 1, 1}, 16);
    buf_put_le(out, 2, ET_CORE);
    buf_put_le(out, 2, machines[cpu]);
    buf_put_le(out, 4, 1);
    buf_put_le(out, word, 0);
    buf_put_le(out, word, header_size + section_size);
    buf_put_le(out, word, section_size ? header_size : 0);
    buf_put_le(out, 4, cpu == CPU_ARMV7 ? EF_ARM_EABI_VER5 : 0);
    const uint64_t sizes[] = {header_size, entry_size, min_u64(count, PN_XNUM), section_size, section_size != 0, 0};
    for (size_t i = 0; i < COUNT(sizes); i++)
        buf_put_le(out, 2, sizes[i]);
    buf_put_zeros(out, section_size);
    if (section_size) {
        store_le(out->data + header_size + 8 + 3 * word, word, 1);
        store_le(out->data + header_size + 12 + 4 * word, 4, count);
    }

    uint64_t notes_offset = out->len + count * entry_size, offset = align_up(notes_offset + notes.len, page);
    put_program_header(out, word, PT_NOTE, &(struct core_segment){0}, notes_offset, notes.len, 4);
    VEC_EACH (segment, &core->segments) {
        uint64_t size = segment->has_bytes ? segment->end - segment->start : 0;
        put_program_header(out, word, PT_LOAD, segment, offset, size, page);
        offset += size;
    }
    buf_put(out, notes.data, notes.len);
    buf_put_zeros(out, -out->len % page);
    buf_free(&notes);
}
