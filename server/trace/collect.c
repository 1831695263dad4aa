/* Making a frame, from a stopped thread or from what the program has captured. Memory that cannot be read is left out,
 * and gdb shows it as unavailable. */
#include "trace/trace.h"

enum {
    /* The most that is read at once of a string, which is mostly far shorter than its limit. */
    STRING_PIECE = 256
};

struct collector {
    struct trace *trace;
    const struct program *program;
    uint64_t tid;
    struct buf blocks, piece;
};

static bool has_overflowed(const struct collector *collector)
{
    return FRAME_HEADER_SIZE + collector->blocks.len > collector->trace->buffer_size;
}

static void keep_memory(void *context, uint64_t address, uint64_t len, bool is_string)
{
    struct collector *collector = context;
    if (collector->program->arch->pointer_size == 4)
        address = (uint32_t)address;
    while (len && !has_overflowed(collector)) {
        size_t wanted = min_u64(len, is_string ? STRING_PIECE : BLOCK_MEMORY_MAX);
        collector->piece.len = 0;
        uint8_t *bytes = buf_extend(&collector->piece, wanted);
        size_t got = program_read(collector->program, address, bytes, wanted);
        const uint8_t *end = is_string ? memchr(bytes, 0, got) : NULL;
        if (got)
            block_put(&collector->blocks,
                      (struct block){BLOCK_MEMORY, address, cursor_over(bytes, end ? (size_t)(end + 1 - bytes) : got)});
        len = end || got < wanted ? 0 : len - got;
        address += got;
    }
}

static void keep_variable(void *context, uint64_t number, uint64_t value)
{
    struct collector *collector = context;
    uint8_t bytes[8];
    store_le(bytes, sizeof bytes, value);
    if (!has_overflowed(collector))
        block_put(&collector->blocks, (struct block){BLOCK_VARIABLE, number, cursor_over(bytes, sizeof bytes)});
}

static bool keep_registers(struct collector *collector, struct error *err)
{
    const struct register_table *table = collector->trace->registers;
    collector->piece.len = 0;
    for (const struct register_info *info = table->registers; info < table->registers + table->count; info++) {
        const uint8_t *bytes = program_register(collector->program, collector->tid, info, err);
        if (!bytes)
            return false;
        buf_put(&collector->piece, bytes, info->size);
    }
    block_put(&collector->blocks,
              (struct block){BLOCK_REGISTERS, .bytes = cursor_over(collector->piece.data, collector->piece.len)});
    return true;
}

static bool evaluate(struct collector *collector, const struct bytecode *code, uint64_t *value, struct error *err)
{
    struct bytecode_tracer tracer = trace_variables_only(collector->trace);
    tracer.keep_memory = keep_memory;
    tracer.keep_variable = keep_variable;
    tracer.frame = collector;
    struct bytecode_scope scope = {.program = collector->program, .tid = collector->tid, .tracer = &tracer};
    return bytecode_run(code, &scope, value, err);
}

static bool gather(struct collector *collector, const struct collection *collection, struct error *err)
{
    if (collection->registers && !keep_registers(collector, err))
        return false;
    /* An expression that follows a bad pointer has kept what led there. */
    VEC_EACH (expression, &collection->expressions.list) {
        uint64_t ignored;
        if (!evaluate(collector, expression, &ignored, err) && err->kind != ERROR_MEMORY)
            return false;
    }
    return true;
}

static bool make_room(struct trace *trace, uint64_t size)
{
    for (;; frames_drop_oldest(&trace->frames)) {
        struct cursor used = frames_bytes(&trace->frames);
        if (cursor_left(&used) + size <= trace->buffer_size)
            return true;
        if (!trace->is_circular || size > trace->buffer_size)
            return false;
    }
}

static void store_frame(struct trace *trace, struct tracepoint *tracepoint, uint64_t pc, uint64_t known_registers,
                        struct buf *blocks)
{
    if (!make_room(trace, FRAME_HEADER_SIZE + blocks->len)) {
        trace_end_run(trace, TRACE_FULL, 0);
        return;
    }
    frames_add(&trace->frames, (struct trace_frame){tracepoint->number, pc, cursor_over(buf_text(blocks), blocks->len),
                                                    known_registers});
    trace->frames_created++;
    tracepoint->bytes_used += FRAME_HEADER_SIZE + blocks->len;
}

static void add_frame(struct collector *collector, struct tracepoint *tracepoint, const struct collection *collection)
{
    struct trace *trace = collector->trace;
    const union general_regs *regs = program_general(collector->program, collector->tid, &trace->failure);
    if (regs && gather(collector, collection, &trace->failure))
        store_frame(trace, tracepoint, arch_pc(collector->program->arch, regs), 0, &collector->blocks);
    else
        trace_end_run(trace, TRACE_FAILED, tracepoint->number);
    buf_free(&collector->blocks);
    buf_free(&collector->piece);
}

/* The count is of the tracepoint as the user sees it, with all its locations. */
static void check_pass_count(struct trace *trace, const struct tracepoint *tracepoint)
{
    uint64_t hits = 0;
    if (!tracepoint->pass_count)
        return;
    VEC_EACH (other, &trace->tracepoints)
        hits += (*other)->number == tracepoint->number ? (*other)->hits : 0;
    if (hits >= tracepoint->pass_count)
        trace_end_run(trace, TRACE_PASSED, tracepoint->number);
}

uint64_t trace_collect_hit(struct trace *trace, struct tracepoint *tracepoint, const struct program *program,
                           uint64_t tid)
{
    struct bytecode_tracer tracer = trace_variables_only(trace);
    struct bytecode_scope scope = {.program = program, .tid = tid, .tracer = &tracer};
    uint64_t holds = 1;
    if (trace->state != TRACE_RUNNING || tracepoint->is_incomplete)
        return 0;
    if (tracepoint->condition.len && !bytecode_run(&tracepoint->condition, &scope, &holds, &trace->failure))
        trace_end_run(trace, TRACE_FAILED, tracepoint->number);
    if (!holds || trace->state != TRACE_RUNNING)
        return 0;
    tracepoint->hits++;
    add_frame(&(struct collector){trace, program, .tid = tid}, tracepoint, &tracepoint->at_hit);
    if (!tracepoint->step_count)
        check_pass_count(trace, tracepoint);
    return tracepoint->step_count;
}

void trace_collect_step(struct trace *trace, struct tracepoint *tracepoint, const struct program *program, uint64_t tid,
                        bool is_last)
{
    if (trace->state != TRACE_RUNNING)
        return;
    add_frame(&(struct collector){trace, program, .tid = tid}, tracepoint, &tracepoint->at_step);
    if (is_last)
        check_pass_count(trace, tracepoint);
}

/* gdb needs pc and the stack's registers to make anything of the others. */
struct capture trace_capture_of(const struct trace *trace, const struct tracepoint *tracepoint)
{
    if (!tracepoint->fast_size || tracepoint->step_count || tracepoint->is_incomplete)
        return (struct capture){0};
    uint64_t registers = tracepoint->at_hit.registers;
    return (struct capture){tracepoint->serial, registers ? registers | trace->frame_registers : 0,
                            &tracepoint->at_hit.expressions};
}

struct capture_reader {
    struct trace *trace;
    struct tracepoint *tracepoint; /* that of the last entry, or null */
    struct buf blocks;
    uint64_t check;
};

static uint64_t read_word(struct capture_reader *reader, struct cursor *entry)
{
    uint64_t word = cursor_u64(entry);
    reader->check = ring_mix(reader->check, word);
    return word;
}

static void read_registers(struct capture_reader *reader, struct cursor *entry, uint64_t mask)
{
    const struct register_table *table = reader->trace->registers;
    buf_put_byte(&reader->blocks, BLOCK_REGISTERS);
    size_t end = reader->blocks.len + reader->trace->registers_size;
    for (size_t i = 0; i < table->count && mask; i++, mask >>= 1) {
        if (mask & 1)
            buf_put_le(&reader->blocks, 8, read_word(reader, entry));
        else
            buf_put_zeros(&reader->blocks, table->registers[i].size);
    }
    buf_put_zeros(&reader->blocks, end - min_u64(end, reader->blocks.len));
}

static void read_stretches(struct capture_reader *reader, struct cursor *entry)
{
    for (uint64_t len; (len = read_word(reader, entry)) && len < CAPTURE_ENTRY_SIZE;) {
        uint64_t address = read_word(reader, entry);
        const uint8_t *words = entry->at;
        for (uint64_t offset = 0; offset < address % 8 + len; offset += 8)
            read_word(reader, entry);
        if (cursor_ok(entry))
            block_put(&reader->blocks, (struct block){BLOCK_MEMORY, address, cursor_over(words + address % 8, len)});
    }
}

/* An entry of a tracepoint that has since been taken out is only checked. */
static bool take_capture(void *context, uint64_t ticket, uint64_t expected, struct cursor entry)
{
    struct capture_reader *reader = context;
    struct trace *trace = reader->trace;
    reader->check = ticket;
    reader->blocks.len = 0;
    uint64_t serial = read_word(reader, &entry), registers = read_word(reader, &entry);
    if (registers)
        read_registers(reader, &entry, registers);
    read_stretches(reader, &entry);
    if (!cursor_ok(&entry) || !serial || reader->check != expected)
        return false;
    for (size_t i = 0; i < trace->tracepoints.count && (!reader->tracepoint || reader->tracepoint->serial != serial);
         i++)
        reader->tracepoint = trace->tracepoints.items[i];
    struct tracepoint *tracepoint = reader->tracepoint;
    if (tracepoint && tracepoint->serial == serial && trace->state == TRACE_RUNNING) {
        tracepoint->hits++;
        store_frame(trace, tracepoint, tracepoint->address, registers, &reader->blocks);
        check_pass_count(trace, tracepoint);
    }
    return true;
}

void trace_collect_captures(struct trace *trace, struct ring *captures)
{
    struct capture_reader reader = {.trace = trace};
    ring_drain(captures, take_capture, &reader);
    buf_free(&reader.blocks);
}
