/* Checks the tables of any file, and derives rows from its code.
 * Covers: server/unwind/verify/[a-z]*.c server/unwind/analysis/[a-z]*.c arch/effect*.c
 *         arch/x86_layout.c */
#include <stdlib.h>

#include "unwind/analysis/code.h"
#include "unwind/verify/verify.h"

enum {
    FUNCTIONS_MAX = 64,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require_rising(void *context, const struct unwind_row *row)
{
    uint64_t *covered = context;
    if (row->start < *covered || row->end <= row->start)
        abort();
    *covered = row->end;
}

static void derive_rows(struct image *image)
{
    size_t count;
    const struct image_function *functions = image_functions(image, &count);
    struct unwind_table *table = table_open(image);
    struct code_cache *code = code_open(image, table);
    for (size_t i = 0; i < count && i < FUNCTIONS_MAX; i++) {
        uint64_t covered = 0, last = functions[i].end - 1;
        struct unwind_row row;
        code_each_row(code, &functions[i], require_rising, &covered);
        if (code_row_at(code, last, functions[i].is_thumb, &row, &(struct error){0}) &&
            (last < row.start || last >= row.end))
            abort();
    }
    code_close(code);
    table_close(table);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    struct image *image = image_open_bytes(data, size, IMAGE_ANY_CPU, &err);
    struct verification verification;
    if (!image)
        return 0;
    if (verify_image(image, &(struct verify_options){0}, &verification, &err)) {
        VEC_EACH (verdict, &verification.verdicts)
            VEC_EACH (finding, &verdict->findings)
                if (!*finding->instruction || !*finding->table || !*finding->code || !*finding->effect)
                    abort();
        verification_free(&verification);
    }
    derive_rows(image);
    image_close(image);
    return 0;
}
