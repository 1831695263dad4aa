/* The stacks of a program at one moment, and the crash that they may end in. A report is plain data: it is taken from a
 * program or read back from JSON, given names and source lines afterwards, and written as text or JSON. */
#pragma once

#include "base/json.h"
#include "base/signals.h"
#include "image/image.h"
#include "target/description.h"
#include "unwind/tables/row.h"

struct report_image {
    char *path;
    uint64_t address; /* of its header */
    uint8_t id[IMAGE_ID_MAX];
    size_t id_size;
    struct image *file, *debug; /* either may be NULL */
    bool is_searched;           /* so `debug` is all there is */
    char *message;              /* what it left for a crash reporter, or NULL */
    char *refusal;              /* why a file that was found for it is not used, or NULL */
};

struct source_call {
    char *function, *file; /* NULL if unknown */
    uint64_t line;         /* or 0 */
};

/* A place in the code. Frames share it, since recursion and thread pools repeat it. */
struct place {
    uint64_t pc;
    bool pc_is_return, is_signal_frame;
    struct report_image *image;     /* or NULL */
    char *symbol, *mangled;         /* NULL if unknown, and unless it differs from `symbol` */
    uint64_t offset;                /* from the symbol, or else from the image's header */
    VEC(struct source_call) source; /* innermost inlined call first */
};

struct report_frame {
    struct place *place;
    uint64_t sp;
    uint64_t depth;
    enum unwind_method method;
};

struct report_thread {
    uint64_t tid;
    char *name;
    char *end;                       /* why the walk stopped */
    VEC(struct report_frame) frames; /* innermost first */
    uint64_t omitted;                /* from the middle */
};

struct report_register {
    char *name;
    uint64_t value;
};

/* A fault that the program's handler turned into the signal counts as that signal's. */
struct report_crash {
    uint64_t tid, signal;
    char *signal_name;
    char *first_signal_name; /* of such a fault, or NULL */
    char *path;
    bool is_fault, is_stack_overflow;
    uint64_t fault_address;
    char *exception; /* Mach's name for it, or NULL */
    VEC(uint64_t) codes;
    VEC(struct report_register) registers;
};

struct report {
    uint64_t pid;
    const struct arch *arch; /* NULL if the report does not say */
    bool has_uuids;          /* and not build ids */
    VEC(struct report_thread) threads;
    VEC(struct place *) places;
    VEC(struct report_image *) images;
    bool
        lacks_images; /* only its frames named them, so they have no ids, and their addresses follow from their files */
    bool has_source;  /* it was sought, so every frame says what was found */
    bool is_crash;
    struct report_crash crash;
    char *core; /* the path of one that was written with it, or NULL */

    size_t stored_size;         /* of the JSON that it was read from */
    char root[TARGET_NAME_MAX]; /* below which its program sees files */
    int own_pid;                /* as the program knows it; 0 once its perf map has been read */
};

void report_free(struct report *report);

/* Each adds a zeroed one. */
struct place *report_add_place(struct report *report);
struct report_image *report_add_image(struct report *report, const char *path);

/* ---- Names and lines ---- */

/* Opens the debug files and reads the perf map of a report that was just taken, as far as that is still to do. */
void report_find_files(struct report *report);

/* The same for stored reports, on this system and among `paths`: binaries, debug files, dSYMs or folders of them.
 * False if one of those is of no use or from another build, which is told to the user; the rest still serve. */
bool reports_match_files(struct report *reports, size_t count, const char *const *paths, size_t path_count);

/* Names each place that has no symbol yet, and demangles. */
void report_add_names(struct report *report);

/* Runs a symbolizer. What it cannot do, and the remedy, is told to the user. */
void report_add_source(struct report *report);

/* ---- Forms ---- */

/* With `groups`, threads that have the same stack are shown together. */
void report_put_text(const struct report *report, bool groups, struct buf *out);
void report_put_json(const struct report *report, bool groups, struct buf *out);

/* The threads alone, as text. */
void report_put_stacks(const struct report *report, bool groups, struct buf *out);

/* The frames of one thread alone. */
void report_put_frames(const struct report *report, const struct report_thread *thread, struct buf *out);

/* Takes the first one off *text. `report` starts zeroed, and is the caller's to free even if this fails. */
bool report_read(struct cursor *text, struct report *report, struct error *err);
