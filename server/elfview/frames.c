#include "elfview/frames.h"

#include "base/vec.h"
#include "elfview/cfi.h"
#include "elfview/sigtramp.h"
#include "unwind/analysis/code.h"
#include "unwind/tables/table.h"
#include "unwind/walk/special.h"

enum {
    STUB_BYTES_MAX = 1 << 20,
};

enum role {
    ROLE_ORDINARY,
    ROLE_SIGTRAMP,
    ROLE_OUTERMOST,
};

struct frames {
    struct image *image;
    struct unwind_table *table;
    struct code_cache *code;
    struct cfi cfi;
    bool always_signed; /* compact unwind does not say whether a function signs its return address */
    uint64_t budget;
    struct error ignored; /* a damaged table leaves the code to go by */
    VEC(struct image_function) functions;
    bool starts_threads; /* it is dyld or the thread library, so the names of their entry points mean what they say */

    /* The function in hand. */
    const struct image_function *function;
    enum role role;
    uint64_t position; /* where what is left to describe starts */
};

static void add_row(struct frames *frames, const struct unwind_row *given, uint64_t end)
{
    struct unwind_row row = *given;
    row.start = frames->position;
    row.end = min_u64(end, frames->function->end);
    if (row.start >= row.end)
        return;
    row.return_is_signed |= frames->always_signed;
    if (frames->role == ROLE_OUTERMOST)
        row.rules[UNWIND_PC].kind = RULE_UNDEFINED;
    if (frames->role == ROLE_SIGTRAMP)
        sigtramp_add_rows(&frames->cfi, frames->image, frames->function, &row);
    else
        cfi_add_row(&frames->cfi, &row);
    frames->position = row.end;
}

/* What no table covers is left to gdb's own reading of prologues. */
static void add_table_rows(struct frames *frames, uint64_t end)
{
    struct unwind_row row;
    end = min_u64(end, frames->function->end);
    while (frames->position < end &&
           table_row_at(frames->table, frames->position, &row, &frames->ignored) == TABLE_FOUND &&
           row.end > frames->position)
        add_row(frames, &row, min_u64(row.end, end));
    frames->position = max_u64(frames->position, end);
}

static void add_code_row(void *context, const struct unwind_row *row)
{
    add_table_rows(context, row->start);
    add_row(context, row, row->end);
}

static void add_entry_row(struct frames *frames, uint64_t end)
{
    struct unwind_row row;
    row_at_entry(frames->image->cpu, UNWIND_BY_LEAF, &row);
    add_row(frames, &row, end);
}

/* A table that declares a signal frame, or the outermost one, knows what no reading of the code can. */
static bool table_knows_better(const struct frames *frames, const struct unwind_row *row)
{
    unsigned lr = unwind_abi(frames->image->cpu)->lr;
    return row->interrupted || row->rules[UNWIND_PC].kind == RULE_UNDEFINED ||
           (lr != UNWIND_NONE && row->rules[lr].kind == RULE_UNDEFINED);
}

static enum role role_of(const struct frames *frames, const struct image_function *function)
{
    const struct image_symbol *symbol = image_symbol_at(frames->image, function->start);
    if (symbol && strcmp(symbol->name, "_sigtramp") == 0)
        return ROLE_SIGTRAMP;
    return symbol && frames->starts_threads && symbol_is_outermost(symbol->name) ? ROLE_OUTERMOST : ROLE_ORDINARY;
}

static void describe_function(struct frames *frames, const struct image_function *function)
{
    struct unwind_row last;
    bool has_table = table_row_at(frames->table, function->end - 1, &last, &frames->ignored) == TABLE_FOUND;
    uint64_t size = function->end - function->start;
    frames->position = function->start;
    frames->function = function;
    frames->role = role_of(frames, function);

    if (size <= frames->budget && !(has_table && table_knows_better(frames, &last))) {
        frames->budget -= size;
        code_each_row(frames->code, function, add_code_row, frames);
    } else if (has_table && last.method == UNWIND_BY_COMPACT) {
        /* Stepping over a call unwinds from the callee's first instruction, so that much has to be right. */
        add_entry_row(frames, function->start + 1);
    }
    if (frames->role == ROLE_OUTERMOST)
        add_entry_row(frames, function->end);
    add_table_rows(frames, function->end);
    cfi_end_entry(&frames->cfi);
}

static void describe_stubs(struct frames *frames, const struct image_section *section)
{
    uint64_t step = frames->image->cpu == CPU_X86_64 ? 1 : 4;
    for (uint64_t offset = 0; offset + step <= min_u64(section->size, STUB_BYTES_MAX); offset += step) {
        struct unwind_row row;
        stub_row(frames->image, section, section->address + offset, &row);
        row.start = section->address + offset;
        row.end = row.start + step;
        row.return_is_signed = frames->always_signed;
        cfi_add_row(&frames->cfi, &row);
    }
    cfi_end_entry(&frames->cfi);
}

static void note_function_of_entry(void *context, const struct unwind_entry *entry)
{
    struct frames *frames = context;
    if (entry->start < entry->end && !image_function_at(frames->image, entry->start))
        VEC_PUSH(&frames->functions, (struct image_function){.start = entry->start, .end = entry->end});
}

static int compare_functions(const void *left, const void *right)
{
    const struct image_function *a = left;
    const struct image_function *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

/* Those that the image lists and those that only its tables know, in order and disjoint. */
static void list_functions(struct frames *frames)
{
    size_t count;
    const struct image_function *known = image_functions(frames->image, &count);
    for (size_t i = 0; i < count; i++)
        VEC_PUSH(&frames->functions, known[i]);
    table_each_entry(frames->table, note_function_of_entry, frames, &frames->ignored);

    struct image_function *functions = frames->functions.items;
    if (frames->functions.count > count)
        qsort(functions, frames->functions.count, sizeof *functions, compare_functions);
    for (size_t i = 1; i < frames->functions.count; i++)
        functions[i - 1].end = min_u64(functions[i - 1].end, functions[i].start);
}

void frames_describe(struct image *image, const struct view_options *options, struct buf *out)
{
    struct frames frames = {.image = image, .always_signed = view_is_arm64e(image), .budget = options->analysis_budget};
    unsigned address_bits = options->address_bits ? options->address_bits : VIEW_ADDRESS_BITS;
    frames.starts_threads = image->kind == IMAGE_LOADER || image_symbol_named(image, "pthread_create");
    frames.table = table_open(image);
    frames.code = code_open(image, frames.table);
    cfi_begin(&frames.cfi, image->cpu, UINT64_MAX >> (64 - address_bits), out);

    uint64_t start = now_ms();
    list_functions(&frames);
    VEC_EACH (function, &frames.functions) {
        uint64_t spent = options->patience_ms ? (now_ms() - start) / options->patience_ms : 0;
        frames.budget = spent ? 0 : frames.budget;
        if (spent > 2)
            break;
        const struct image_section *section = image_section_at(image, function->start);
        if (function->start < function->end && section && !section->is_stubs)
            describe_function(&frames, function);
    }
    uint64_t stub_bytes = 0;
    for (size_t i = 0; i < image->section_count && stub_bytes < STUB_BYTES_MAX; i++) {
        if (image->sections[i].is_stubs) {
            describe_stubs(&frames, &image->sections[i]);
            stub_bytes += min_u64(image->sections[i].size, STUB_BYTES_MAX);
        }
    }

    VEC_FREE(&frames.functions);
    code_close(frames.code);
    table_close(frames.table);
}
