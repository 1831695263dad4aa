/* Gives the places of a report their names. */
#include <stdio.h>

#include "base/search.h"
#include "image/debug_file.h"
#include "report/demangle.h"
#include "report/report.h"

enum {
    PERF_MAP_MAX = 256 << 20,
};

static void set_symbol(struct place *place, const char *name, uint64_t offset)
{
    free(place->symbol);
    place->symbol = xstrndup(name, strnlen(name, NAME_KEPT_MAX));
    place->offset = offset;
}

struct unnamed {
    uint64_t address;
    struct place *place;
};

/* Each line is "START SIZE name", in hex. A JIT appends, so a later line replaces an earlier one. */
static void read_perf_map(struct cursor text, const struct unnamed *places, size_t count)
{
    while (cursor_left(&text)) {
        struct cursor line = cursor_field(&text, '\n');
        uint64_t numbers[2];
        cursor_trim(&line);
        for (size_t i = 0; i < COUNT(numbers); i++) {
            cursor_accept_text(&line, "0x");
            numbers[i] = cursor_hex(&line);
            cursor_skip_spaces(&line);
        }
        uint64_t start = numbers[0], size = numbers[1];
        for (size_t i = COUNT_LEADING(n, count, places[n].address < start);
             cursor_left(&line) && i < count && places[i].address - start < size; i++) {
            char *name = xstrndup((const char *)line.at, min_u64(cursor_left(&line), NAME_KEPT_MAX));
            set_symbol(places[i].place, name, places[i].place->pc - start);
            free(name);
        }
    }
}

static void name_jit_code(struct report *report)
{
    VEC(struct unnamed) unnamed = {0};
    VEC_EACH (place, &report->places)
        if (!(*place)->image)
            VEC_PUSH(&unnamed, (struct unnamed){(*place)->pc - (*place)->pc_is_return, *place});
    sort_array(unnamed.items, unnamed.count, sizeof *unnamed.items, compare_keys);
    char path[TARGET_NAME_MAX + 32];
    struct buf text = {0};
    snprintf(path, sizeof path, "%s/tmp/perf-%d.map", report->root, report->own_pid);
    if (unnamed.count && image_read_whole(path, PERF_MAP_MAX, &text))
        read_perf_map(cursor_over(text.data, text.len), unnamed.items, unnamed.count);
    buf_free(&text);
    VEC_FREE(&unnamed);
}

void report_find_files(struct report *report)
{
    if (!report->own_pid)
        return;
    VEC_EACH (each, &report->images) {
        struct report_image *image = *each;
        struct error err;
        if (image->file && !image->debug && !image->is_searched && !image_has_lines(image->file) &&
            !(image->debug = debug_file_find(image->file, report->root, image->path, &err)) &&
            err.kind != ERROR_NOT_FOUND)
            image->refusal = xstrdup(err.text);
    }
    name_jit_code(report);
    report->own_pid = 0;
}

static void name_from(struct place *place, struct image *file)
{
    uint64_t address = place->pc - place->image->address + file->base;
    /* Linux has a handler return to the first instruction of its trampoline. */
    const struct image_symbol *symbol =
        place->is_signal_frame && file->format == IMAGE_ELF ? image_symbol_at(file, address) : NULL;
    symbol = symbol ? symbol : image_name_at(file, address - place->pc_is_return);
    if (symbol)
        set_symbol(place, symbol->name, address - symbol->address);
}

static void demangle_places(struct report *report)
{
    size_t count = report->places.count;
    const char **names = xcalloc(count + 1, sizeof *names);
    char **readable = xcalloc(count + 1, sizeof *readable);
    for (size_t i = 0; i < count; i++) {
        const struct place *place = report->places.items[i];
        names[i] = place->symbol && !place->mangled ? place->symbol : "";
    }
    demangle_all(names, count, readable);
    for (size_t i = 0; i < count; i++) {
        struct place *place = report->places.items[i];
        if (readable[i]) {
            place->mangled = place->symbol;
            place->symbol = readable[i];
        }
    }
    free((void *)names);
    free((void *)readable);
}

void report_add_names(struct report *report)
{
    VEC_EACH (each, &report->places) {
        struct place *place = *each;
        if (place->image && place->image->file && !place->symbol)
            name_from(place, place->image->file);
        if (place->image && place->image->debug && !place->symbol)
            name_from(place, place->image->debug);
    }
    demangle_places(report);
}
