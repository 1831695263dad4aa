/* Finds a function's instructions by following its jumps. Nothing is swept linearly, since data lies among them. */
#include "unwind/analysis/flow_private.h"

enum {
    HELPER_LENGTH_MAX = 48
};

void queue_push(struct queue *queue, uint64_t key)
{
    VEC_PUSH(&queue->keys, key);
    uint64_t *keys = queue->keys.items;
    size_t at = queue->keys.count - 1;
    for (; at > 0 && keys[(at - 1) / 2] > key; at = (at - 1) / 2)
        keys[at] = keys[(at - 1) / 2];
    keys[at] = key;
}

bool queue_pop(struct queue *queue, uint64_t *key)
{
    if (!queue->keys.count)
        return false;
    uint64_t *keys = queue->keys.items;
    size_t count = --queue->keys.count, at = 0;
    *key = keys[0];
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        if (child + 1 < count && keys[child + 1] < keys[child])
            child++;
        if (keys[child] >= keys[count])
            break;
        keys[at] = keys[child];
    }
    keys[at] = keys[count];
    return true;
}

struct cell *flow_cell(struct flow *flow, uint64_t address)
{
    size_t index = (address - flow->request.function.start) >> flow->unit;
    if (index >= flow->cells.count) {
        size_t count = index + 64;
        VEC_RESERVE(&flow->cells, count);
        memset(flow->cells.items + flow->cells.count, 0, (count - flow->cells.count) * sizeof(struct cell));
        flow->cells.count = count;
    }
    return &flow->cells.items[index];
}

uint32_t flow_step_at(const struct flow *flow, uint64_t address)
{
    uint64_t index = (address - flow->request.function.start) >> flow->unit;
    return flow_contains(flow, address) && index < flow->cells.count ? flow->cells.items[index].step : NO_STEP;
}

void flow_mark_data(struct flow *flow, uint64_t address, uint64_t size)
{
    uint64_t stride = 1u << flow->unit;
    for (uint64_t at = align_down(address, stride); at < address + size && flow_contains(flow, at); at += stride)
        flow_cell(flow, at)->is_data = true;
}

static bool decode_within(struct flow *flow, uint64_t address, uint8_t it, struct effect *effect)
{
    const struct image_function *function = &flow->request.function;
    return flow_contains(flow, address) &&
           effect_decode(&flow->decoder, flow->isa, flow->code + (address - function->start), function->end - address,
                         address, it, effect);
}

bool flow_effect_at(struct flow *flow, uint64_t address, struct effect *effect)
{
    return decode_within(flow, address, 0, effect);
}

static void add_pseudo_operation(struct flow *flow, unsigned kind, unsigned reg, uint64_t mask)
{
    VEC_PUSH(
        &flow->operations,
        (struct operation){.kind = kind, .reg = reg, .a = EFFECT_NONE, .b = EFFECT_NONE, .constant = (int64_t)mask});
}

/* ARM keeps its large constants, frame sizes among them, in pools beside the code. */
static void resolve_literal(struct flow *flow, struct operation *operation)
{
    if (operation->kind != OP_LOAD || operation->a != EFFECT_NONE || operation->b != EFFECT_NONE ||
        isa_is_x86(flow->isa))
        return;
    flow_mark_data(flow, operation->constant, operation->size);
    const uint8_t *bytes = image_bytes(flow->image, operation->constant, operation->size);
    if (bytes && operation->size == flow->abi->word && operation->reg < EFFECT_PC) {
        operation->kind = OP_ADD;
        operation->constant = (int64_t)load_le(bytes, operation->size);
        operation->size = 0;
    }
}

static void add_operations(struct flow *flow, const struct effect *effect)
{
    for (unsigned i = 0; i < effect->count; i++) {
        struct operation operation = effect->operations[i];
        resolve_literal(flow, &operation);
        VEC_PUSH(&flow->operations, operation);
    }
    if (effect->clobbered)
        add_pseudo_operation(flow, OP_CLOBBER, EFFECT_NONE, effect->clobbered);
    if (effect->doubtful)
        add_pseudo_operation(flow, OP_DOUBT, EFFECT_NONE, effect->doubtful);
}

static bool writes_sp(const struct flow *flow, const struct effect *effect)
{
    for (unsigned i = 0; i < effect->count; i++)
        if (effect->operations[i].reg == flow->abi->sp && effect->operations[i].kind != OP_STORE)
            return true;
    return false;
}

/* Whether running the operations from `first` on, as a callee, ends in a return to the caller. */
static bool helper_returns(struct flow *flow, size_t first, bool must_move_sp)
{
    struct machine machine = {.abi = flow->abi};
    struct state state;
    state_at_entry(flow->abi, &state);
    for (size_t i = first; i < flow->operations.count; i++)
        machine_run(&machine, &flow->operations.items[i], &state);
    return value_is_entry(state.registers[EFFECT_PC], flow->abi->lr) &&
           !(must_move_sp && value_is_entry(state.registers[flow->abi->sp], flow->abi->sp));
}

/* Outlined fragments and MSVC's cookie helpers work on their caller's frame and keep no calling convention. They are
 * short and run straight to their return, but for a jump to a failure report, so the call takes their operations. */
static bool add_helper(struct flow *flow, const struct effect *call)
{
    if (isa_is_x86(flow->isa) || call->control != CONTROL_CALL)
        return false;
    const struct image_symbol *symbol = image_symbol_at(flow->image, call->target);
    if (symbol && symbol->address == call->target && symbol->is_global)
        return false;
    enum isa isa = isa_of(flow->image->cpu, call->target_is_thumb);
    size_t start = flow->operations.count;
    bool branches = false;
    uint64_t address = call->target;
    add_pseudo_operation(flow, OP_CLOBBER, EFFECT_NONE, COLUMN_BIT(flow->abi->lr));
    for (unsigned i = 0; i < HELPER_LENGTH_MAX; i++) {
        struct effect effect;
        const uint8_t *bytes = image_bytes(flow->image, address, 4);
        if (!bytes || !effect_decode(&flow->decoder, isa, bytes, 4, address, 0, &effect) || effect.next_it)
            break;
        if (effect.control == CONTROL_JUMP && effect.condition != WHEN_ALWAYS && isa == ISA_ARM64)
            branches = true;
        else if (effect.condition != WHEN_ALWAYS ||
                 (effect.control != CONTROL_NEXT && effect.control != CONTROL_RETURN))
            break;
        if (isa != ISA_ARM64 && writes_sp(flow, &effect))
            break;
        add_operations(flow, &effect);
        if (effect.control == CONTROL_RETURN) {
            if (helper_returns(flow, start + 1, branches))
                return true;
            break;
        }
        address += effect.size;
    }
    flow->operations.count = start;
    return false;
}

/* A stack probe takes the frame's size in a register and keeps it for the subtraction that follows. */
static unsigned probed_register(struct flow *flow, uint64_t return_address)
{
    struct effect next;
    bool could_subtract =
        flow->isa == ISA_ARM64 || (flow->isa == ISA_X86_64 && flow_contains(flow, return_address + 1) &&
                                   (flow->code[return_address + 1 - flow->request.function.start] | 2) == 0x2b);
    if (!could_subtract || !flow_effect_at(flow, return_address, &next) || next.count != 1)
        return EFFECT_NONE;
    const struct operation *operation = &next.operations[0];
    return operation->kind == OP_SUB && operation->reg == flow->abi->sp ? operation->b : EFFECT_NONE;
}

static bool pushes_lr(const struct flow *flow, const struct effect *effect)
{
    for (unsigned i = 0; i < effect->count && flow->abi->lr != UNWIND_NONE; i++)
        if (effect->operations[i].kind == OP_STORE && effect->operations[i].reg == flow->abi->lr)
            return writes_sp(flow, effect);
    return false;
}

static bool may_be_outlined(struct flow *flow, uint64_t address)
{
    const struct image_symbol *symbol = image_symbol_at(flow->image, address);
    return !symbol || symbol->address != address || strstr(symbol->name, "OUTLINED_");
}

static bool restores_only_lr(struct flow *flow, uint64_t address)
{
    struct effect effect;
    unsigned restored = 0;
    if (!flow_effect_at(flow, address, &effect) || effect.control != CONTROL_NEXT)
        return false;
    for (const struct operation *operation = effect.operations; operation < effect.operations + effect.count;
         operation++) {
        if (operation->reg == flow->abi->lr && operation->kind != OP_STORE)
            restored++;
        else if (operation->reg != flow->abi->sp && operation->reg != EFFECT_TEMP)
            return false;
    }
    return restored == 1;
}

static void add_step(struct flow *flow, uint64_t address, const struct effect *effect)
{
    struct step step = {
        .address = address,
        .target = effect->target,
        .first_operation = flow->operations.count,
        .size = effect->size,
        .control = effect->control,
        .condition = effect->condition,
        .is_padding = effect->is_padding,
        .sets_flags = effect->sets_flags,
        .pushes_lr = pushes_lr(flow, effect),
    };
    add_operations(flow, effect);
    if (is_call(&step)) {
        unsigned probed = probed_register(flow, address + effect->size);
        step.sets_flags = true;
        if (probed != EFFECT_NONE || !add_helper(flow, effect)) {
            add_pseudo_operation(flow, OP_CALL, probed, 0);
            step.is_plain_call = probed == EFFECT_NONE;
        } else {
            step.borrows_lr = may_be_outlined(flow, effect->target) && restores_only_lr(flow, address + effect->size);
        }
    } else if (step.control == CONTROL_SYSTEM_CALL) {
        add_pseudo_operation(flow, OP_CLOBBER, EFFECT_NONE, COLUMN_BIT(0));
    }
    step.operation_count = flow->operations.count - step.first_operation;
    flow_cell(flow, address)->step = flow->steps.count;
    VEC_PUSH(&flow->steps, step);
}

/* Code that an earlier wave reached stays as it is. Code of this wave is run again, now as two blocks. */
static void make_join(struct flow *flow, uint32_t index)
{
    struct step *step = &flow->steps.items[index];
    if (step->is_join)
        return;
    if (step->block) {
        struct block *block = &flow->blocks.items[step->block];
        if (block->wave != flow->wave)
            return;
        if (!block->is_queued)
            queue_push(&flow->unsettled, step->block);
        block->is_queued = true;
        step->block = 0;
    }
    step->is_join = true;
}

static bool falls_through(const struct effect *effect)
{
    return effect->condition != WHEN_ALWAYS || effect->control == CONTROL_NEXT || effect->control == CONTROL_CALL ||
           effect->control == CONTROL_INDIRECT_CALL || effect->control == CONTROL_SYSTEM_CALL;
}

static void decode_run(struct flow *flow, uint64_t address)
{
    uint64_t start = address;
    struct effect effect = {0};
    while (flow_contains(flow, address)) {
        uint32_t known = flow_step_at(flow, address);
        if (known) {
            make_join(flow, known);
            return;
        }
        if (flow_cell(flow, address)->is_data || !decode_within(flow, address, effect.next_it, &effect))
            return;
        if (flow->steps.count >= FLOW_STEPS_MAX) {
            flow->budget = 0;
            return;
        }
        add_step(flow, address, &effect);
        flow->steps.items[flow->steps.count - 1].is_join = address == start;
        if (effect.control == CONTROL_JUMP && flow_contains(flow, effect.target))
            queue_push(&flow->undecoded, effect.target);
        if (!falls_through(&effect))
            return;
        address += effect.size;
    }
}

/* Low addresses go first, so that a pool is known from the loads above it before a call seems to return into it. */
uint32_t flow_discover(struct flow *flow, uint64_t address)
{
    queue_push(&flow->undecoded, address);
    for (uint64_t next; queue_pop(&flow->undecoded, &next);)
        decode_run(flow, next);
    return flow_step_at(flow, address);
}
