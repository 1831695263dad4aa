/* Usage: derive FILE COUNT SEED
 *
 * Judges the rows that are derived from code, by emulating COUNT functions. Steering can take a function down a path
 * that no real run would, so a run counts only if it ends in a proper return. Prints each function's first wrong or
 * missing row, then the totals. */
#include <inttypes.h>
#include <stdio.h>

#include "tests/binaries/verify/trace.h"
#include "unwind/analysis/code.h"

struct subject {
    struct image *image;
    struct unwind_table *table;
    struct code_cache *code;

    struct tracer tracer;
    unsigned states, right, wrong;
};

static void judge_function(struct subject *subject, struct image_function function)
{
    bool is_reported = false;
    tracer_run(&subject->tracer, &function);
    VEC_EACH (snapshot, &subject->tracer.snapshots) {
        uint64_t pc = snapshot->registers[UNWIND_PC];

        struct unwind_row row;
        struct error err;
        bool has_row = code_row_at(subject->code, pc, function.is_thumb, &row, &err);
        bool is_right = has_row && row_is_correct(&subject->tracer, &row, snapshot);
        subject->states++;
        subject->right += is_right;
        subject->wrong += has_row && !is_right;
        char text[ROW_TEXT_MAX];
        if (!is_right && !is_reported)
            printf("%s 0x%" PRIx64 " at 0x%" PRIx64 ": %s\n", has_row ? "wrong" : "missing", function.start, pc,
                   has_row ? row_text(subject->image->cpu, &row, text) : err.text);
        is_reported |= !is_right;
    }
}

int main(int argc, char **argv)
{
    static struct subject subject;
    struct error err;
    uint64_t count, random;
    if (argc != 4 || !parse_decimal(argv[2], 1000000, &count) || !parse_decimal(argv[3], UINT64_MAX, &random)) {
        fprintf(stderr, "usage: derive FILE COUNT SEED\n");
        return 2;
    }
    subject.image = image_open_file(argv[1], IMAGE_ANY_CPU, &err);
    if (!subject.image) {
        fprintf(stderr, "%s\n", err.text);
        return 2;
    }
    subject.table = table_open(subject.image);
    subject.code = code_open(subject.image, subject.table);
    tracer_open(&subject.tracer, subject.image, random);
    subject.tracer.keeps_only_returns = true;
    size_t function_count;
    const struct image_function *functions = image_functions(subject.image, &function_count);
    for (uint64_t i = 0; i < count && function_count; i++)
        judge_function(&subject, functions[next_random(&random) % function_count]);
    printf("states %u right %u wrong %u\n", subject.states, subject.right, subject.wrong);
    tracer_close(&subject.tracer);
    return 0;
}
