#include "report/report.h"

struct place *report_add_place(struct report *report)
{
    struct place *place = xcalloc(1, sizeof *place);
    VEC_PUSH(&report->places, place);
    return place;
}

struct report_image *report_add_image(struct report *report, const char *path)
{
    struct report_image *image = xcalloc(1, sizeof *image);
    image->path = path ? xstrdup(path) : NULL;
    VEC_PUSH(&report->images, image);
    return image;
}

static void free_place(struct place *place)
{
    VEC_EACH (call, &place->source) {
        free(call->function);
        free(call->file);
    }
    VEC_FREE(&place->source);
    free(place->symbol);
    free(place->mangled);
    free(place);
}

static void free_crash(struct report_crash *crash)
{
    VEC_EACH (named, &crash->registers)
        free(named->name);
    VEC_FREE(&crash->registers);
    VEC_FREE(&crash->codes);
    free(crash->signal_name);
    free(crash->first_signal_name);
    free(crash->path);
    free(crash->exception);
}

void report_free(struct report *report)
{
    VEC_EACH (thread, &report->threads) {
        VEC_FREE(&thread->frames);
        free(thread->name);
        free(thread->end);
    }
    VEC_EACH (place, &report->places)
        free_place(*place);
    VEC_EACH (image, &report->images) {
        image_close((*image)->file);
        image_close((*image)->debug);
        free((*image)->path);
        free((*image)->message);
        free((*image)->refusal);
        free(*image);
    }
    VEC_FREE(&report->threads);
    VEC_FREE(&report->places);
    VEC_FREE(&report->images);
    free_crash(&report->crash);
    free(report->core);
    *report = (struct report){0};
}
