/* Goes through an image's entries: first each on its own, then again those that another hands its frame to. */
#include "base/search.h"
#include "unwind/tables/decoders.h"
#include "unwind/verify/private.h"

enum {
    ROUNDS_MAX = 4, /* fragments may hand over to further fragments */
    MODE_SAMPLE_WORDS = 16,
};

struct task {
    struct unwind_entry entry;
    struct verdict verdict;
    size_t overlapped_by; /* one more than that task's index, or 0 */
    bool is_pending;
};

struct tasks {
    VEC(struct task) all;
    const struct verify_options *options;
    struct image *image;
};

void leave_unchecked(struct verdict *verdict, enum unchecked_reason reason, uint64_t address)
{
    if (verdict->reason == CHECKED) {
        verdict->reason = reason;
        verdict->reason_address = address;
    }
}

/* Without a symbol nothing records the mode, but most ARM instructions begin with the condition "always". */
bool entry_is_thumb(struct image *image, const struct unwind_entry *entry)
{
    if (image->cpu != CPU_ARMV7)
        return false;
    const struct image_function *function = image_function_at(image, entry->start);
    if (function && function->start == entry->start)
        return function->is_thumb;
    size_t words = min_u64((entry->end - entry->start) / 4, MODE_SAMPLE_WORDS), unconditional = 0;
    const uint8_t *bytes = image_bytes(image, entry->start, 4 * words);
    if (entry->start % 4 || !bytes || !words)
        return true;
    uint32_t first = load_le(bytes, 4);
    if ((first & 0xffff) == 0xe92d || (first & 0xff00) == 0xb500) /* Thumb's pushes of lr */
        return true;
    if (words > 1 && (first & 0xffffe000) == 0xe92d4000 && bytes[7] >> 4 == 0xe) /* ARM's, and one more */
        return false;
    for (size_t i = 0; i < words; i++)
        unconditional += bytes[4 * i + 3] >> 4 == 0xe;
    return 5 * unconditional < 2 * words;
}

static char *copy_if_given(const char *text)
{
    return text ? xstrdup(text) : NULL;
}

struct finding *add_finding(struct verifier *verifier, const struct unwind_entry *entry, struct verdict *verdict,
                            enum fault fault, uint64_t address, const char *table, const char *code, const char *effect)
{
    char text[INSTRUCTION_TEXT_MAX];
    flow_text(verifier->flow, address, entry_is_thumb(verifier->image, entry), text);
    VEC_PUSH(&verdict->findings, (struct finding){
                                     .fault = fault,
                                     .method = entry->method == UNWIND_BY_LEAF ? UNWIND_BY_PDATA : entry->method,
                                     .address = address,
                                     .instruction = xstrdup(text),
                                     .table = copy_if_given(table),
                                     .code = copy_if_given(code),
                                     .effect = copy_if_given(effect),
                                 });
    return &verdict->findings.items[verdict->findings.count - 1];
}

void verdict_free(struct verdict *verdict)
{
    VEC_EACH (finding, &verdict->findings) {
        free(finding->instruction);
        free(finding->previous);
        free(finding->table);
        free(finding->code);
        free(finding->effect);
    }
    VEC_FREE(&verdict->findings);
}

void verification_free(struct verification *verification)
{
    VEC_EACH (verdict, &verification->verdicts)
        verdict_free(verdict);
    VEC_FREE(&verification->verdicts);
}

static bool is_wanted(const struct verify_options *options, uint64_t start, uint64_t end)
{
    return options->only.start >= options->only.end || (start < options->only.end && end > options->only.start);
}

static void add_task(void *context, const struct unwind_entry *entry)
{
    struct tasks *tasks = context;
    const struct image_segment *segment = image_segment_at(tasks->image, entry->start);
    /* Linkers leave the debug entries of the functions that they discard, with a null or all-ones address. */
    bool is_discarded = entry->in_debug_frame && (entry->start <= 1 || !segment);
    if (entry->end > entry->start && !is_discarded && is_wanted(tasks->options, entry->start, entry->end))
        VEC_PUSH(&tasks->all, (struct task){.entry = *entry, .is_pending = true});
}

static unsigned table_number(const struct unwind_entry *entry)
{
    return entry->method != UNWIND_BY_DWARF ? 0 : entry->in_debug_frame ? 2 : 1;
}

static int compare_tasks(const void *first, const void *second)
{
    const struct unwind_entry *a = first, *b = second;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    if (table_number(a) != table_number(b))
        return table_number(a) < table_number(b) ? -1 : 1;
    return (a->location > b->location) - (a->location < b->location);
}

/* Code that is folded with its twin keeps both entries, with one range; that harms nothing. */
static void find_overlaps(struct tasks *tasks)
{
    struct task *latest[3] = {0};
    VEC_EACH (task, &tasks->all) {
        struct task **earlier = &latest[table_number(&task->entry)];
        if (*earlier && (*earlier)->entry.start == task->entry.start && (*earlier)->entry.end == task->entry.end) {
            task->is_pending = false;
            task->entry.end = task->entry.start;
            continue;
        }
        if (*earlier && (*earlier)->entry.end > task->entry.start)
            (*earlier)->overlapped_by = task - tasks->all.items + 1;
        *earlier = task;
    }
}

static void run_task(struct verifier *verifier, struct tasks *tasks, struct task *task)
{
    struct unwind_entry entry = task->entry;
    verdict_free(&task->verdict);
    task->verdict = (struct verdict){.start = entry.start, .has_table = true};
    task->is_pending = false;
    if (task->overlapped_by) {
        const struct unwind_entry *next = &tasks->all.items[task->overlapped_by - 1].entry;
        check_overlap(verifier, next, &entry, &task->verdict);
        entry.end = next->start;
    }
    if (entry.end > entry.start && check_start(verifier, &entry, &task->verdict) &&
        check_lookup(verifier, &entry, &task->verdict))
        verify_entry(verifier, &entry, &task->verdict);
    else
        leave_unchecked(&task->verdict, UNCHECKED_BAD_ENTRY, entry.start);
}

static void reopen_fragments(struct verifier *verifier, struct tasks *tasks)
{
    VEC_EACH (address, &verifier->handed_over) {
        size_t after = COUNT_LEADING(n, tasks->all.count, tasks->all.items[n].entry.start <= *address);
        struct task *task = after ? &tasks->all.items[after - 1] : NULL;
        /* A jump back into the middle of an ordinary function adds nothing to what its own paths show. */
        const struct handover *handover = map_get(&verifier->handovers, *address);
        if (task && *address < task->entry.end &&
            (*address == task->entry.start || !map_get(&verifier->handovers, handover->from)))
            task->is_pending = true;
    }
    verifier->handed_over.count = 0;
}

static void run_tasks(struct verifier *verifier, struct tasks *tasks)
{
    const struct verify_options *options = tasks->options;
    for (unsigned round = 0; round < ROUNDS_MAX; round++) {
        VEC_EACH (task, &tasks->all) {
            if (round == 0 && options->progress)
                options->progress(options->context, task - tasks->all.items, tasks->all.count);
            if (task->is_pending)
                run_task(verifier, tasks, task);
        }
        reopen_fragments(verifier, tasks);
    }
}

static void find_missing_entries(struct verifier *verifier, const struct verify_options *options,
                                 struct verification *verification)
{
    size_t count;
    const struct image_function *functions = image_functions(verifier->image, &count);
    for (size_t i = 0; i < count; i++) {
        struct unwind_entry entry;
        struct verdict verdict = {.start = functions[i].start};
        if (!is_wanted(options, functions[i].start, functions[i].end) ||
            table_entry_at(verifier->table, functions[i].start, &entry, &(struct error){0}) != TABLE_NONE)
            continue;
        verify_missing_entry(verifier, &functions[i], &verdict);
        verdict.reason = CHECKED;
        if (verdict.findings.count)
            VEC_PUSH(&verification->verdicts, verdict);
    }
}

struct link_search {
    struct verifier *verifier;
    const struct verify_options *options;
    struct verification *verification;
};

/* A compact word that only points to an FDE is no entry of its own, unless the FDE is missing. */
static void check_link(void *context, const struct unwind_entry *entry)
{
    struct link_search *search = context;
    struct verdict verdict = {
        .start = entry->start, .has_table = true, .reason = UNCHECKED_BAD_ENTRY, .reason_address = entry->start};
    uint32_t offset;
    if (compact_defers_to_dwarf(search->verifier->image->cpu, entry->word, &offset) &&
        is_wanted(search->options, entry->start, entry->end) && !check_compact_link(search->verifier, entry, &verdict))
        VEC_PUSH(&search->verification->verdicts, verdict);
}

/* A function that two tables describe gets one verdict. */
static void gather_verdicts(struct tasks *tasks, struct verification *verification)
{
    VEC_EACH (task, &tasks->all) {
        struct verdict *last =
            verification->verdicts.count ? &verification->verdicts.items[verification->verdicts.count - 1] : NULL;
        if (!task->verdict.has_table)
            continue;
        if (!last || last->start != task->verdict.start) {
            VEC_PUSH(&verification->verdicts, task->verdict);
            continue;
        }
        leave_unchecked(last, task->verdict.reason, task->verdict.reason_address);
        VEC_EACH (finding, &task->verdict.findings)
            VEC_PUSH(&last->findings, *finding);
        VEC_FREE(&task->verdict.findings);
    }
}

static int compare_findings(const void *first, const void *second)
{
    const struct finding *a = first, *b = second;
    return a->address != b->address ? (a->address > b->address) - (a->address < b->address)
                                    : (int)a->fault - (int)b->fault;
}

static void sort_and_name(struct image *image, struct verification *verification)
{
    sort_array(verification->verdicts.items, verification->verdicts.count, sizeof(struct verdict), compare_keys);
    VEC_EACH (verdict, &verification->verdicts) {
        sort_array(verdict->findings.items, verdict->findings.count, sizeof(struct finding), compare_findings);
        const struct image_symbol *symbol = image_name_at(image, verdict->start);
        verdict->name = symbol && symbol->address == verdict->start ? symbol->name : NULL;
    }
}

static void close_verifier(struct verifier *verifier)
{
    size_t position = 0;
    for (void *handover; (handover = map_next(&verifier->handovers, &position));)
        free(handover);
    map_free(&verifier->handovers);
    VEC_FREE(&verifier->handed_over);
    VEC_FREE(&verifier->rows);
    flow_close(verifier->flow);
    table_close(verifier->table);
}

bool verify_image(struct image *image, const struct verify_options *options, struct verification *verification,
                  struct error *err)
{
    *verification = (struct verification){0};
    if (image->kind == IMAGE_OBJECT)
        return fail(err, ERROR_UNSUPPORTED,
                    "not a linked program or library: link an object file first, so that its tables have addresses");
    if (image->kind == IMAGE_DEBUG)
        return fail(err, ERROR_UNSUPPORTED,
                    "a debug-only file, which has no code: check the binary that it belongs to");
    if (!image_check_decrypted(image, err))
        return false;

    struct verifier verifier = {.image = image, .table = table_open(image), .abi = unwind_abi(image->cpu)};
    verifier.flow = flow_open(image, verifier.table);
    verifier.has_go = image_section_named(image, ".go.buildinfo") || image_section_named(image, "__go_buildinfo");
    struct tasks tasks = {.options = options, .image = image};
    bool is_sound = table_each_entry(verifier.table, add_task, &tasks, err);
    if (is_sound) {
        sort_array(tasks.all.items, tasks.all.count, sizeof(struct task), compare_tasks);
        find_overlaps(&tasks);
        run_tasks(&verifier, &tasks);
        gather_verdicts(&tasks, verification);
        if (image->format == IMAGE_PE)
            find_missing_entries(&verifier, options, verification);
        if (image->format == IMAGE_MACHO)
            compact_each_entry(
                image, (struct entry_visitor){check_link, &(struct link_search){&verifier, options, verification}},
                err);
        sort_and_name(image, verification);
    }
    VEC_FREE(&tasks.all);
    close_verifier(&verifier);
    return is_sound;
}
