/* Asks an image and its tables everything that rspd ever does. */
#pragma once

#include <stdlib.h>

#include "image/needs.h"
#include "unwind/tables/table.h"
#include "unwind/walk/special.h"

struct exercise {
    struct unwind_table *table;
    enum cpu cpu;
    unsigned entries_left;
    uint64_t covered;
};

/* An entry's rows must rise without overlapping. */
static void exercise_row(void *context, const struct unwind_row *row)
{
    struct exercise *exercise = context;
    char text[ROW_TEXT_MAX];
    if (row->end <= exercise->covered || row->start >= row->end)
        abort();
    if (!exercise->covered)
        row_text(exercise->cpu, row, text);
    exercise->covered = row->end;
}

static void exercise_pad(UNUSED void *context, UNUSED struct image_range calls, UNUSED uint64_t pad)
{
}

static void exercise_entry(void *context, const struct unwind_entry *entry)
{
    struct exercise *exercise = context;
    struct unwind_row row;
    struct error err;
    if (!exercise->entries_left)
        return;
    exercise->entries_left--;
    exercise->covered = 0;
    table_each_row(exercise->table, entry, exercise_row, exercise, &err);
    table_each_landing_pad(exercise->table, entry, exercise_pad, NULL, &err);
    table_row_at(exercise->table, entry->start, &row, &err);
    table_row_at(exercise->table, entry->end - 1, &row, &err);
}

static inline void exercise_image(struct image *image)
{
    if (!image)
        return;
    struct exercise exercise = {.table = table_open(image), .cpu = image->cpu, .entries_left = 32};
    struct unwind_row row;
    struct error err;
    size_t count;
    image_data_in_code(image, &count);
    image_objc_symbols(image, &count);
    image_symbol_named(image, "main");
    struct image_needs needs = image_needs_read(image);
    image_needs_free(&needs);
    for (size_t i = 0; i < image->section_count && i < 32; i++) {
        const struct image_section *section = &image->sections[i];
        uint64_t middle = section->address + section->size / 2;
        const struct image_symbol *symbol = image_name_at(image, middle);
        const char *import = image_import_at(image, section->address);
        if ((symbol && !strlen(symbol->name)) || (import && !strlen(import)))
            abort();
        image_function_at(image, middle);
        table_row_at(exercise.table, middle, &row, &err);
        if (section->is_stubs && section->size)
            stub_row(image, section, middle, &row);
    }
    table_each_entry(exercise.table, exercise_entry, &exercise, &err);
    table_close(exercise.table);
    image_close(image);
}
