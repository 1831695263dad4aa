/* Follows one function from start to summary. */
#include "base/search.h"
#include "unwind/analysis/flow_private.h"

enum {
    FUNCTION_SIZE_MAX = 8 << 20,
    GUESSED_SIZE_MAX = 256 << 10,
    WORK_PER_BYTE = 64,
};

void flow_note_gap(struct flow *flow, enum flow_gap gap, uint64_t address)
{
    if (flow->summary.gap == FLOW_COMPLETE) {
        flow->summary.gap = gap;
        flow->summary.gap_address = address;
    }
}

static void mark_declared_data(struct flow *flow)
{
    const struct image_function *function = &flow->request.function;
    size_t count;
    const struct image_range *ranges = image_data_in_code(flow->image, &count);
    size_t low = COUNT_LEADING(i, count, ranges[i].start < function->start);
    for (; low < count && ranges[low].start < function->end && flow->budget > 0; low++) {
        uint64_t size = min_u64(ranges[low].end, function->end) - ranges[low].start;
        flow_mark_data(flow, ranges[low].start, size);
        flow->budget -= (int64_t)min_u64(size, FUNCTION_SIZE_MAX);
    }
}

static void summarize_exits(struct flow *flow)
{
    struct flow_summary *summary = &flow->summary;
    summary->restored = UINT64_MAX;
    VEC_EACH (step, &flow->steps) {
        if (!step->exit || !step->block)
            continue;
        if (flow->blocks.items[step->block].is_assumed) {
            summary->belies_assumption |= (step->exit & (EXIT_ELSEWHERE | EXIT_MOVES_SP)) != 0;
            continue;
        }
        summary->returns |= (step->exit & EXIT_RETURNS) != 0;
        summary->returns_elsewhere |= (step->exit & EXIT_ELSEWHERE) != 0;
        summary->moves_sp |= (step->exit & EXIT_MOVES_SP) != 0;
        summary->switches_stack |= (step->exit & EXIT_SWITCHES) != 0;
        if (step->exit == EXIT_RETURNS)
            summary->restored &= step->restored;
    }
}

static bool prepare(struct flow *flow, const struct flow_request *request)
{
    flow->request = *request;
    flow->summary = (struct flow_summary){0};
    flow->isa = isa_of(flow->image->cpu, request->function.is_thumb);
    flow->unit = isa_is_x86(flow->isa) ? 0 : flow->isa == ISA_THUMB ? 1 : 2;
    flow->wave = 0;
    flow->cells.count = flow->operations.count = flow->pads.count = 0;
    flow->switches.count = flow->indirect_jumps.count = 0;
    flow->unsettled.keys.count = flow->waiting_returns.keys.count = 0;
    flow->steps.count = flow->blocks.count = 1;

    struct image_function *function = &flow->request.function;
    uint64_t size = function->end > function->start ? function->end - function->start : 0;
    if (request->end_is_guess)
        size = min_u64(size, GUESSED_SIZE_MAX);
    function->end = function->start + size;
    flow->budget = 4096 + WORK_PER_BYTE * (int64_t)min_u64(size, FUNCTION_SIZE_MAX);
    flow->code = size <= FUNCTION_SIZE_MAX ? image_bytes(flow->image, function->start, size) : NULL;
    if (!flow->code || !flow_contains(flow, function->start))
        flow_note_gap(flow, size > FUNCTION_SIZE_MAX ? FLOW_TOO_LARGE : FLOW_NO_CODE, function->start);
    return flow->summary.gap == FLOW_COMPLETE;
}

const struct flow_summary *flow_follow(struct flow *flow, const struct flow_request *request)
{
    if (!prepare(flow, request))
        return &flow->summary;
    mark_declared_data(flow);
    flow_find_landing_pads(flow);
    struct state entry;
    state_at_entry(flow->abi, &entry);
    flow_spread(flow, request->function.start, request->start ? request->start : &entry, request->start_is_assumed);
    if (flow->blocks.count == 1 && !flow_cell(flow, request->function.start)->is_landing_pad)
        flow_note_gap(flow, FLOW_UNDECODABLE, request->function.start);
    flow_fill_gaps(flow);
    summarize_exits(flow);
    if (flow->budget <= 0) {
        flow->summary = (struct flow_summary){.gap = FLOW_TOO_LARGE, .gap_address = request->function.start};
        flow->blocks.count = 1;
    }
    return &flow->summary;
}

bool flow_is_system_call(struct flow *flow, uint64_t address)
{
    struct effect effect;
    const uint8_t *bytes = image_bytes(flow->image, address, 4);
    return bytes && effect_decode(&flow->decoder, flow->isa, bytes, 4, address, 0, &effect) &&
           effect.control == CONTROL_SYSTEM_CALL;
}

const char *flow_text(struct flow *flow, uint64_t address, bool thumb, char text[INSTRUCTION_TEXT_MAX])
{
    enum isa isa = isa_of(flow->image->cpu, thumb);
    for (size_t size = isa_is_x86(isa) ? INSTRUCTION_MAX : 4; size > 0; size--) {
        const uint8_t *bytes = image_bytes(flow->image, address, size);
        struct x86_layout layout;
        if (bytes && isa_is_x86(isa) && x86_layout(isa, bytes, size, &layout))
            size = layout.length;
        if (bytes)
            return decoder_text(&flow->decoder, isa, bytes, size, address, text);
    }
    copy_text(text, INSTRUCTION_TEXT_MAX, "(outside the file)");
    return text;
}

struct flow *flow_open(struct image *image, struct unwind_table *table)
{
    struct flow *flow = xcalloc(1, sizeof *flow);
    flow->image = image;
    flow->table = table;
    flow->abi = flow->machine.abi = unwind_abi(image->cpu);
    VEC_PUSH(&flow->steps, (struct step){0});
    VEC_PUSH(&flow->blocks, (struct block){0});
    return flow;
}

void flow_close(struct flow *flow)
{
    decoder_close(&flow->decoder);
    VEC_FREE(&flow->cells);
    VEC_FREE(&flow->steps);
    VEC_FREE(&flow->operations);
    VEC_FREE(&flow->blocks);
    VEC_FREE(&flow->pads);
    VEC_FREE(&flow->switches);
    VEC_FREE(&flow->indirect_jumps);
    VEC_FREE(&flow->undecoded.keys);
    VEC_FREE(&flow->unsettled.keys);
    VEC_FREE(&flow->waiting_returns.keys);
    free(flow);
}
