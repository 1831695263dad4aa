/* patchable FILE LAYOUT: says what would come of a hot condition at each hex address on standard input, and prints how
 * many addresses share each outcome. It plans and assembles a trampoline as rspd does, but runs nothing. */
#include <inttypes.h>
#include <stdio.h>

#include "arch/trampoline/assembler.h"
#include "base/map.h"
#include "image/image.h"

#define LOADED_AT (UINT64_C(1) << 40)

struct outcome {
    char text[128];
    size_t count;
};

static VEC(struct outcome) outcomes;

/* Addresses are left out of the text. */
static void tally(const char *text)
{
    struct outcome outcome = {.count = 1};
    const char *address = strstr(text, "0x");
    if (address)
        snprintf(outcome.text, sizeof outcome.text, "%.*sX%s", (int)(address - text), text,
                 address + strspn(address, "0123456789abcdefx"));
    else
        copy_text(outcome.text, sizeof outcome.text, text);
    VEC_EACH (known, &outcomes) {
        if (strcmp(known->text, outcome.text) == 0) {
            known->count++;
            return;
        }
    }
    VEC_PUSH(&outcomes, outcome);
}

static size_t read_image(void *image, uint64_t address, void *out, size_t len)
{
    struct cursor bytes = image_cursor(image, address - LOADED_AT, len);
    if (cursor_size(&bytes))
        memcpy(out, bytes.start, cursor_size(&bytes));
    return cursor_size(&bytes);
}

/* In the free memory from `low` to `high`. */
static bool fits(const struct arch *arch, enum os os, const struct memory *memory, uint64_t site, uint64_t low,
                 uint64_t high, struct trampoline *trampoline, struct error *err)
{
    bool is_placed = false;
    for (unsigned form = 0; !is_placed && form < TRAMPOLINE_FORMS; form++) {
        if (!trampoline_plan(arch, os, memory, site, form, trampoline, form ? NULL : err))
            continue;
        is_placed = trampoline_place(trampoline, low, high);
        if (!form)
            error_set(err, ERROR_LIMIT, "no free memory is within a jump's reach");
    }
    if (!is_placed)
        return false;
    struct assembler assembler;
    assembler_begin(&assembler, trampoline, 0, COUNT_FIRST);
    bool is_whole = assembler_finish(&assembler, memory, err);
    trampoline_free(trampoline);
    return is_whole;
}

/* LAYOUT is `below` for a library or a position-independent program on Linux, and `above` for a program that has free
 * memory only above it, as on Darwin. Lines of input that start with `>` are the targets of branches, and come first.
 */
int main(int argc, char **argv)
{
    struct error err;
    struct image *image = argc == 3 ? image_open_file(argv[1], IMAGE_ANY_CPU, &err) : NULL;
    if (!image) {
        fprintf(stderr, "%s\n", argc == 3 ? err.text : "usage: patchable FILE below|above");
        return 2;
    }
    bool is_below = strcmp(argv[2], "below") == 0;
    uint64_t low = is_below ? 0 : LOADED_AT + (32 << 20), high = is_below ? LOADED_AT - (1 << 20) : 2 * LOADED_AT;
    struct memory memory = {read_image, image};
    struct map targets = {0};
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        uint64_t address = LOADED_AT + strtoull(line + (line[0] == '>'), NULL, 16);
        struct trampoline trampoline;
        if (line[0] == '>') {
            map_put(&targets, address, image);
        } else if (!fits(arch_of(image->cpu), is_below ? OS_LINUX : OS_DARWIN, &memory, address, low, high, &trampoline,
                         &err)) {
            tally(err.text);
        } else {
            bool is_entered = false;
            for (uint64_t at = address; at < address + trampoline.jump_size; at++)
                is_entered |= trampoline_guards(&trampoline, at) && map_get(&targets, at);
            tally(is_entered ? "patched, unless the program keeps branching into the jump" : "patched");
        }
    }
    VEC_EACH (outcome, &outcomes)
        printf("%zu\t%s\n", outcome->count, outcome->text);
    return 0;
}
