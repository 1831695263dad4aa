#include "report/handler.h"

#include "arch/effect.h"
#include "report/rtti.h"
#include "unwind/tables/dwarf.h"
#include "unwind/tables/lsda.h"

enum {
    FRAMES_MAX = 1 << 20,
    TYPES_MAX = 1 << 21, /* to try in one search */
    SPECIFICATION_MAX = 1024,
    BINDING_MAX = 6, /* instructions */
};

struct search {
    struct unwinder *unwinder;
    uint64_t thrown;
    unsigned types_left;
    struct module *module;
    struct lsda lsda;
};

enum verdict {
    VERDICT_PASSES,
    VERDICT_CATCHES,
    VERDICT_FAILS,
};

/* A type table entry is read from the process, where the loader has relocated it. Null stands for `...`. */
static bool entry_catches(struct search *search, uint64_t address)
{
    struct unwinder *unwinder = search->unwinder;
    unsigned word = unwind_abi(unwinder->cpu)->word, encoding = search->lsda.type_encoding;
    if (unwinder->cpu == CPU_ARMV7) /* R_ARM_TARGET2, whatever the header says */
        encoding = DW_EH_PE_INDIRECT | DW_EH_PE_PCREL;
    uint8_t bytes[8];
    address += search->module->slide;
    size_t size = unwinder->memory.read(unwinder->memory.context, address, bytes, sizeof bytes);
    struct cursor entry = cursor_at(bytes, size, address);
    uint64_t type = dwarf_read_pointer(&entry, encoding, word);
    if (!cursor_ok(&entry) || !type)
        return cursor_ok(&entry);
    if ((encoding & DW_EH_PE_INDIRECT) && !memory_read_le(&unwinder->memory, type, word, &type))
        return false;
    return rtti_catches(unwinder, type & unwinder->address_mask, search->thrown);
}

static bool type_catches(struct search *search, uint64_t index)
{
    unsigned size = dwarf_pointer_size(search->lsda.type_encoding, search->module->image->pointer_size);
    return entry_catches(search, search->lsda.types - index * size);
}

/* A list that ends in 0: of indices into the type table or, in EHABI, of entries like that table's. */
static bool specification_allows(struct search *search, uint64_t position)
{
    bool is_ehabi = search->unwinder->cpu == CPU_ARMV7;
    struct cursor list =
        image_cursor(search->module->image, search->lsda.types + position * (is_ehabi ? 4 : 1), SPECIFICATION_MAX);
    for (uint64_t index; search->types_left && (index = is_ehabi ? cursor_u32(&list) : cursor_uleb(&list));) {
        search->types_left--;
        if (is_ehabi ? entry_catches(search, cursor_address(&list) - 4) : type_catches(search, index))
            return true;
    }
    return false;
}

static enum verdict refuse(enum error_kind kind, const char *why, struct error *err)
{
    error_set(err, kind, "%s", why);
    return VERDICT_FAILS;
}

static enum verdict try_actions(struct search *search, uint64_t action, struct error *err)
{
    for (int64_t filter; action; search->types_left -= search->types_left > 0) {
        if (!search->types_left || !lsda_next_action(&search->lsda, &action, &filter))
            return refuse(ERROR_MALFORMED, "an exception table's list of handlers is damaged", err);
        if (filter > 0 && type_catches(search, (uint64_t)filter))
            return VERDICT_CATCHES;
        if (filter < 0 && !specification_allows(search, ~(uint64_t)filter))
            return refuse(ERROR_NOT_FOUND, "an exception specification forbids it", err);
    }
    return VERDICT_PASSES;
}

static enum verdict try_frame(struct search *search, const struct frame *frame, uint64_t *pad, struct error *err)
{
    struct module *module = search->module = modules_find(search->unwinder->modules, frame_lookup_pc(frame));
    struct unwind_entry entry;
    struct lsda_site site;
    if (!module)
        return VERDICT_PASSES;
    uint64_t address = frame_lookup_pc(frame) - module->slide;
    enum table_result found = table_entry_at(module->table, address, &entry, err);
    if (found != TABLE_FOUND || !entry.lsda)
        return found == TABLE_BAD ? VERDICT_FAILS : VERDICT_PASSES;
    if (!lsda_open(module->image, &entry, &search->lsda, err))
        return VERDICT_FAILS;
    while (lsda_next_site(&search->lsda, &site)) {
        if (address < site.calls.start || address >= site.calls.end)
            continue;
        *pad = (site.pad + module->slide) | frame->is_thumb;
        return site.pad ? try_actions(search, site.action, err) : VERDICT_PASSES;
    }
    if (!cursor_ok(&search->lsda.sites))
        return refuse(ERROR_MALFORMED, "an exception table is cut short", err);
    return refuse(ERROR_NOT_FOUND, "it would leave a function that must not throw", err);
}

bool handler_find(struct walk *walk, uint64_t thrown_type, struct handler *handler, struct error *err)
{
    struct search search = {.unwinder = walk->unwinder, .thrown = thrown_type, .types_left = TYPES_MAX};
    const uint64_t *sp = &walk->frame.values[walk->abi->sp];
    for (size_t depth = 0; depth < FRAMES_MAX; depth++) {
        enum verdict verdict = try_frame(&search, &walk->frame, &handler->pad, err);
        if (verdict == VERDICT_FAILS)
            return false;
        handler->frame.start = *sp;
        enum walk_result result = walk_step(walk, err);
        handler->frame.end = result == WALK_CALLER ? *sp : UINT64_MAX;
        if (verdict == VERDICT_CATCHES)
            return true;
        if (result == WALK_END)
            return fail(err, ERROR_NOT_FOUND, "no function on the stack catches that type");
        if (result == WALK_FAILED)
            return fail(err, ERROR_MALFORMED, "%s", err->text);
    }
    return fail(err, ERROR_LIMIT, "the stack is over %d frames deep", FRAMES_MAX);
}

uint64_t handler_skip_binding(struct walk *walk)
{
    const struct frame *frame = &walk->frame;
    struct unwinder *unwinder = walk->unwinder;
    uint64_t pc = frame->values[UNWIND_PC], copies = COLUMN_BIT(0);
    for (unsigned count = 0; count < BINDING_MAX; count++) {
        uint8_t bytes[INSTRUCTION_MAX];
        struct effect effect;
        const struct operation *op = effect.operations;
        size_t size = unwinder->memory.read(unwinder->memory.context, pc, bytes, sizeof bytes);
        if (!effect_decode(&unwinder->decoder, isa_of(unwinder->cpu, frame->is_thumb), bytes, size, pc, 0, &effect) ||
            effect.control != CONTROL_NEXT || effect.count != 1 || op->reg >= EFFECT_PC || op->a >= EFFECT_PC)
            break;
        pc += effect.size;
        if (op->kind == OP_STORE && (copies & COLUMN_BIT(op->reg)) &&
            (op->a == walk->abi->sp || op->a == walk->abi->fp))
            return pc | frame->is_thumb;
        if ((op->kind != OP_ADD && op->kind != OP_LOAD) || !(copies & COLUMN_BIT(op->a)))
            break;
        copies |= COLUMN_BIT(op->reg);
    }
    return frame->values[UNWIND_PC] | frame->is_thumb;
}
