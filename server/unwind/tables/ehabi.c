/* .ARM.exidx and .ARM.extab, as the Exception Handling ABI for the Arm Architecture defines them. */
#include "base/search.h"
#include "unwind/tables/decoders.h"
#include "unwind/tables/undo.h"

enum {
    CANTUNWIND = 1,
    OPCODES_MAX = 3 + 255 * 4,
    SP = 13,
    LR = 14,
    PC = 15,
};

#define IS_COMPACT 0x80000000U

struct index {
    struct image *image;
    const uint8_t *bytes;
    uint64_t address;
    size_t count;
};

struct opcodes {
    uint8_t bytes[OPCODES_MAX];
    size_t count;
    uint64_t lsda;
};

static uint64_t prel31(uint64_t place, uint32_t word)
{
    return (uint32_t)(place + ((word & ~IS_COMPACT) | (word << 1 & IS_COMPACT)));
}

static bool read_index(struct image *image, struct index *index, struct error *err)
{
    const struct image_section *section = image_section_named(image, ".ARM.exidx");
    *index = (struct index){.image = image};
    if (!section || section->size < 8)
        return true;
    index->bytes = image_section_bytes(image, section);
    index->address = section->address;
    index->count = (size_t)(section->size / 8);
    return index->bytes || fail(err, ERROR_MALFORMED, ".ARM.exidx cannot be read");
}

static uint64_t entry_start(const struct index *index, size_t number)
{
    return prel31(index->address + number * 8, load_u32(index->bytes + number * 8)) & ~UINT64_C(1);
}

static void append_opcodes(struct opcodes *opcodes, uint32_t word, unsigned count)
{
    while (count--)
        opcodes->bytes[opcodes->count++] = (uint8_t)(word >> 8 * count);
}

static bool read_opcodes(struct image *image, const struct unwind_entry *entry, struct opcodes *opcodes,
                         struct error *err)
{
    bool is_inline = entry->word & IS_COMPACT;
    struct cursor extab = {0};
    if (!is_inline)
        extab = image_cursor(image, prel31(entry->location + 4, entry->word), 8 + OPCODES_MAX);
    uint32_t word = is_inline ? entry->word : cursor_u32(&extab);
    unsigned personality = word >> 24 & 0x7f, more = 0;
    bool is_generic = !(word & IS_COMPACT);
    opcodes->count = opcodes->lsda = 0;
    if (is_generic) {
        word = cursor_u32(&extab);
        more = word >> 24;
        append_opcodes(opcodes, word, 3);
    } else if (personality == 0) {
        append_opcodes(opcodes, word, 3);
    } else if (personality <= 2) {
        more = word >> 16 & 0xff;
        append_opcodes(opcodes, word, 2);
    } else {
        return fail(err, ERROR_MALFORMED, "EHABI personality routine %u is reserved", personality);
    }
    while (more--)
        append_opcodes(opcodes, cursor_u32(&extab), 4);
    opcodes->lsda = is_generic ? cursor_address(&extab) : 0;
    return cursor_ok(&extab) || fail(err, ERROR_MALFORMED, "the EHABI opcodes lie outside the file");
}

static enum table_result read_entry(const struct index *index, size_t number, struct unwind_entry *entry)
{
    *entry = (struct unwind_entry){.start = entry_start(index, number),
                                   .method = UNWIND_BY_EHABI,
                                   .body_only = true,
                                   .word = load_u32(index->bytes + number * 8 + 4),
                                   .location = index->address + number * 8};
    const struct image_segment *segment = image_segment_at(index->image, entry->start);
    if (entry->word == CANTUNWIND || !segment)
        return TABLE_NONE;
    const struct image_section *section = image_section_at(index->image, entry->start);
    entry->end = section ? section->address + section->size : segment->address + segment->size;
    if (number + 1 < index->count)
        entry->end = min_u64(entry->end, entry_start(index, number + 1));
    struct opcodes opcodes;
    struct error reported_with_the_row;
    if (read_opcodes(index->image, entry, &opcodes, &reported_with_the_row))
        entry->lsda = opcodes.lsda;
    return entry->start < entry->end ? TABLE_FOUND : TABLE_NONE;
}

enum table_result ehabi_entry_at(struct image *image, uint64_t address, struct unwind_entry *entry, struct error *err)
{
    struct index index;
    if (!read_index(image, &index, err))
        return TABLE_BAD;
    size_t low = COUNT_LEADING(i, index.count, entry_start(&index, i) <= address);
    return low && read_entry(&index, low - 1, entry) == TABLE_FOUND && address < entry->end ? TABLE_FOUND : TABLE_NONE;
}

bool ehabi_each_entry(struct image *image, struct entry_visitor visitor, struct error *err)
{
    struct index index;
    if (!read_index(image, &index, err))
        return false;
    for (size_t i = 0; i < index.count; i++) {
        struct unwind_entry entry;
        if (i && entry_start(&index, i) < entry_start(&index, i - 1))
            return fail(err, ERROR_MALFORMED, ".ARM.exidx is not sorted at entry %zu, for 0x%llx", i,
                        (unsigned long long)entry_start(&index, i));
        if (read_entry(&index, i, &entry) == TABLE_FOUND)
            visitor.visit(visitor.context, &entry);
    }
    return true;
}

static void pop_general(struct undo *undo, unsigned mask)
{
    for (unsigned number = 0; number <= PC; number++) {
        if (mask >> number & 1) {
            undo_load(undo, unwind_column_of_dwarf(CPU_ARMV7, number), 0);
            undo->offset += 4;
        }
    }
    if (mask >> SP & 1) {
        undo_set_sp(undo, SP, 0);
        undo->row->interrupted = mask >> PC & 1; /* only a signal context holds both */
    }
}

static void pop_doubles(struct undo *undo, unsigned first, unsigned count, unsigned padding)
{
    for (unsigned number = first; number < first + count; number++) {
        undo_load(undo, number >= 8 && number <= 15 ? UNWIND_D8 + number - 8 : UNWIND_NONE, 0);
        undo->offset += 8;
    }
    undo->offset += padding;
}

/* False for a spare or reserved opcode. */
static bool run_opcode(struct undo *undo, unsigned opcode, struct cursor *rest)
{
    bool has_operand =
        (opcode & 0xf0) == 0x80 || opcode == 0xb1 || opcode == 0xb3 || (opcode >= 0xc6 && opcode <= 0xc9);
    unsigned operand = has_operand ? cursor_u8(rest) : 0, low = opcode & 7;
    bool is_low_mask = operand && operand < 16;
    if (opcode < 0x40)
        undo->offset += opcode * 4 + 4;
    else if (opcode < 0x80)
        undo->offset -= (opcode & 0x3f) * 4 + 4;
    else if (opcode == 0x80 && !operand) /* "refuse to unwind" */
        undo->row->rules[UNWIND_PC].kind = RULE_UNDEFINED;
    else if (opcode < 0x90)
        pop_general(undo, (opcode & 15) << 12 | operand << 4);
    else if (opcode < 0xa0 && (opcode & 15) != SP && (opcode & 15) != PC)
        undo_set_sp(undo, opcode & 15, 0);
    else if ((opcode & 0xf0) == 0xa0)
        pop_general(undo, ((2U << low) - 1) << 4 | (opcode & 8 ? 1U << LR : 0));
    else if (opcode == 0xb1 && is_low_mask)
        pop_general(undo, operand);
    else if (opcode == 0xb2)
        undo->offset += 0x204 + 4 * (int64_t)min_u64(cursor_uleb(rest), UINT32_MAX);
    else if (opcode == 0xb3 || opcode == 0xc9)
        pop_doubles(undo, operand >> 4, (operand & 15) + 1, opcode == 0xb3 ? 4 : 0);
    else if ((opcode & 0xf8) == 0xb8 || (opcode & 0xf8) == 0xd0)
        pop_doubles(undo, 8, low + 1, opcode < 0xd0 ? 4 : 0);
    else if (opcode >= 0xc0 && opcode <= 0xc5) /* these three: iWMMXt registers, and d16-d31 */
        undo->offset += 8 * (low + 1);
    else if (opcode == 0xc6 || opcode == 0xc8)
        undo->offset += 8 * ((operand & 15) + 1);
    else if (opcode == 0xc7 && is_low_mask)
        undo->offset += 4 * __builtin_popcount(operand);
    else
        return false;
    return true;
}

bool ehabi_decode(const uint8_t *opcodes, size_t count, struct unwind_row *row, struct error *err)
{
    struct undo undo;
    undo_begin(&undo, CPU_ARMV7, UNWIND_BY_EHABI, row);
    for (struct cursor rest = cursor_at(opcodes, count, 0); cursor_left(&rest);) {
        unsigned opcode = cursor_u8(&rest);
        if (opcode == 0xb0)
            break;
        bool is_known = run_opcode(&undo, opcode, &rest);
        if (!cursor_ok(&rest) || !is_known)
            return fail(err, ERROR_MALFORMED, "EHABI opcode 0x%02x %s", opcode,
                        !cursor_ok(&rest) ? "lacks its operand" : "is reserved");
    }
    return undo_finish(&undo, err);
}

bool ehabi_row(struct image *image, const struct unwind_entry *entry, struct unwind_row *row, struct error *err)
{
    struct opcodes opcodes;
    return read_opcodes(image, entry, &opcodes, err) && ehabi_decode(opcodes.bytes, opcodes.count, row, err);
}
