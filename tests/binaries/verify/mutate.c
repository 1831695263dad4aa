/* Usage: mutate FILE COUNT SEED
 *
 * Damages one unwind table entry at a time, in memory, until COUNT of the mutations have altered an unwind result.
 * Emulation is the judge: a mutation counts if, at some instruction that the format describes, the original table
 * gives back the caller's state and the damaged one does not. Prints those that the checker misses, then the totals. */
#include <inttypes.h>
#include <stdio.h>

#include "base/buf.h"
#include "tests/binaries/verify/trace.h"
#include "unwind/verify/verify.h"

enum {
    MUTATIONS_PER_FUNCTION = 4,
    ATTEMPTS_PER_RESULT = 50,
};

struct subject {
    struct buf file;
    struct image *image;
    struct unwind_table *table;
    VEC(struct unwind_entry) entries;
    struct tracer tracer;
    uint64_t random;
    unsigned tried, altering, found;
};

static void collect_entry(void *context, const struct unwind_entry *entry)
{
    struct subject *subject = context;
    if (entry->end > entry->start)
        VEC_PUSH(&subject->entries, *entry);
}

static uint64_t file_offset(const struct image *image, uint64_t address)
{
    const struct image_segment *segment = image_segment_at(image, address);
    return segment->file_offset + address - segment->address;
}

static uint32_t word_at(const struct subject *subject, uint64_t offset)
{
    return (uint32_t)load_le(subject->file.data + offset, 4);
}

/* An FDE from its address range on; the length and the link to the CIE belong to the section's structure. */
static struct image_range fde_bytes(const struct subject *subject, const struct unwind_entry *entry)
{
    const char *name = subject->image->format == IMAGE_MACHO ? "__eh_frame"
                       : entry->in_debug_frame               ? ".debug_frame"
                                                             : ".eh_frame";
    uint64_t offset = image_section_named(subject->image, name)->file_offset + entry->location;
    return (struct image_range){offset + 8, offset + 4 + word_at(subject, offset)};
}

/* Functions share compact words, so the bytes are wherever the word first occurs. */
static struct image_range compact_bytes(const struct subject *subject, const struct unwind_entry *entry)
{
    const struct image_section *section = image_section_named(subject->image, "__unwind_info");
    uint64_t offset = section->file_offset + word_at(subject, section->file_offset + 4);
    while (offset + 4 < section->file_offset + section->size && word_at(subject, offset) != entry->word)
        offset += 4;
    return (struct image_range){offset, offset + 4};
}

static struct image_range indexed_bytes(const struct subject *subject, const struct unwind_entry *entry)
{
    uint64_t second_word = file_offset(subject->image, entry->location + 4);
    if (entry->method == UNWIND_BY_EHABI ? entry->word >> 31 : entry->word & 3)
        return (struct image_range){second_word, second_word + 4};
    if (entry->method == UNWIND_BY_EHABI) {
        uint64_t extab = file_offset(subject->image, entry->location + 4 + sign_extend(entry->word, 31));
        uint32_t first = word_at(subject, extab);
        if (first >> 31)
            return (struct image_range){extab, extab + 4 + (first >> 24 & 15 ? 4 * (first >> 16 & 255) : 0)};
        return (struct image_range){extab + 4, extab + 8 + 4 * (word_at(subject, extab + 4) >> 24)};
    }
    uint64_t xdata = file_offset(subject->image, subject->image->base + entry->word);
    uint32_t header = word_at(subject, xdata), scopes = header >> 21 & 1 ? 0 : header >> 22 & 31;
    return (struct image_range){xdata, xdata + 4 * (1 + scopes + (header >> 27))};
}

static struct image_range entry_bytes(const struct subject *subject, const struct unwind_entry *entry)
{
    if (entry->method == UNWIND_BY_DWARF)
        return fde_bytes(subject, entry);
    return entry->method == UNWIND_BY_COMPACT ? compact_bytes(subject, entry) : indexed_bytes(subject, entry);
}

static uint8_t damage(uint8_t byte, uint64_t *random)
{
    uint64_t choice = next_random(random);
    switch (choice % 4) {
    case 0:
        return byte ^ (uint8_t)(1 + (choice >> 8) % 255);
    case 1:
        return choice & 4 ? byte + 1 : byte - 1;
    default:
        return byte ^ (uint8_t)(1 << (choice >> 8) % 8);
    }
}

static bool has_findings(struct image *image, const struct unwind_entry *entry)
{
    struct verification verification;
    /* The next entry is included, since an overlap shows only when both are seen. */
    struct verify_options options = {.only = {entry->start, entry->end + 64}};
    if (!verify_image(image, &options, &verification, &(struct error){0}))
        return true;
    bool any = false;
    VEC_EACH (verdict, &verification.verdicts)
        any |= verdict->findings.count != 0;
    verification_free(&verification);
    return any;
}

/* Keeps the snapshots that the original table describes, and describes correctly. */
static void keep_described(struct subject *subject, const struct unwind_entry *entry)
{
    struct tracer *tracer = &subject->tracer;
    size_t kept = 0;
    VEC_EACH (snapshot, &tracer->snapshots) {
        bool has_claim = !entry->body_only || !tracer->has_calls || snapshot->is_call;
        if (has_claim && unwinds_correctly(tracer, subject->table, snapshot))
            tracer->snapshots.items[kept++] = *snapshot;
        else
            free(snapshot->stack);
    }
    tracer->snapshots.count = kept;
}

static void try_mutation(struct subject *subject, const struct unwind_entry *entry)
{
    struct image_range range = entry_bytes(subject, entry);
    uint64_t offset = range.start + next_random(&subject->random) % (range.end - range.start);
    uint8_t original = subject->file.data[offset], damaged = damage(original, &subject->random);
    subject->file.data[offset] = damaged;
    struct image *mutant = image_open_bytes(subject->file.data, subject->file.len, IMAGE_ANY_CPU, &(struct error){0});
    struct unwind_table *table = table_open(mutant);
    uint64_t wrong_at = 0;
    VEC_EACH (snapshot, &subject->tracer.snapshots)
        if (!wrong_at && !unwinds_correctly(&subject->tracer, table, snapshot))
            wrong_at = snapshot->registers[UNWIND_PC];
    subject->tried++;
    subject->altering += wrong_at != 0;
    if (wrong_at && has_findings(mutant, entry))
        subject->found++;
    else if (wrong_at)
        printf("missed: %s entry of 0x%" PRIx64 ", byte %" PRIu64 " (file offset 0x%" PRIx64
               ") 0x%02x to 0x%02x, wrong at 0x%" PRIx64 "\n",
               unwind_method_name(entry->method), entry->start, offset - range.start, offset, original, damaged,
               wrong_at);
    table_close(table);
    image_close(mutant);
    subject->file.data[offset] = original;
}

/* A function whose mode no symbol gives is run both ways; only the right one agrees with its table for long. */
static void trace_function(struct subject *subject, const struct unwind_entry *entry)
{
    struct image_function function = {entry->start, entry->end, subject->image->cpu == CPU_ARMV7};
    for (;;) {
        tracer_run(&subject->tracer, &function);
        keep_described(subject, entry);
        if (subject->tracer.snapshots.count || !function.is_thumb || function.start % 4)
            return;
        function.is_thumb = false;
    }
}

static bool read_file(const char *path, struct buf *contents)
{
    FILE *file = fopen(path, "rb");
    uint8_t chunk[1 << 16];
    while (file && !feof(file) && !ferror(file))
        buf_put(contents, chunk, fread(chunk, 1, sizeof chunk, file));
    return file && !fclose(file);
}

int main(int argc, char **argv)
{
    static struct subject subject;
    struct error err;
    uint64_t wanted;
    if (argc != 4 || !read_file(argv[1], &subject.file) || !parse_decimal(argv[2], 1000000, &wanted) ||
        !parse_decimal(argv[3], UINT64_MAX, &subject.random)) {
        fprintf(stderr, "usage: mutate FILE COUNT SEED\n");
        return 2;
    }
    subject.image = image_open_file(argv[1], IMAGE_ANY_CPU, &err);
    subject.table = subject.image ? table_open(subject.image) : NULL;
    if (!subject.image || !table_each_entry(subject.table, collect_entry, &subject, &err)) {
        fprintf(stderr, "%s\n", err.text);
        return 2;
    }
    tracer_open(&subject.tracer, subject.image, subject.random);
    for (uint64_t attempt = 0;
         subject.entries.count && subject.altering < wanted && attempt < wanted * ATTEMPTS_PER_RESULT; attempt++) {
        const struct unwind_entry *entry = &subject.entries.items[next_random(&subject.random) % subject.entries.count];
        trace_function(&subject, entry);
        if (!subject.tracer.snapshots.count || has_findings(subject.image, entry))
            continue;
        for (unsigned i = 0; i < MUTATIONS_PER_FUNCTION && subject.altering < wanted; i++)
            try_mutation(&subject, entry);
    }
    printf("tried %u altering %u found %u\n", subject.tried, subject.altering, subject.found);
    tracer_close(&subject.tracer);
    return 0;
}
