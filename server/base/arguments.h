/* Command lines, read with getopt_long. A mistake ends the program with status 2, and --help or -h with status 0. */
#pragma once

#include "base/util.h"

struct arguments;

/* One option. Each of the last three that is not null is applied. */
struct flag {
    const char *name; /* without its dashes */
    char letter;
    const char *needs; /* completes "--name needs ...", for an option that takes a value */
    bool *is_given;
    const char **value; /* never empty */
    void (*take)(struct arguments *arguments, const char *value);
};

struct arguments {
    const char *command; /* "rspd crash" */
    const char *usage;
    const struct flag *flags; /* ends with a zeroed row */
    void *context;            /* for the `take` functions */
    bool has_several_forms;   /* so the first line of the usage is no answer to a mistake */
    bool takes_abbreviations;

    char **argv;        /* argv[0] is passed over */
    bool options_ended; /* by a `--` */
};

/* Takes options up to the next other word, and returns that word's place in argv: at the end, that of the null.
 * A program reads one command line. */
char **arguments_next(struct arguments *arguments);

/* Takes the whole line, which has options and exactly one `what`, such as "file". */
const char *arguments_only(struct arguments *arguments, const char *what);

/* The words that have not been read, and a way to take one whatever it looks like. */
char **arguments_left(const struct arguments *arguments);
char *arguments_take(struct arguments *arguments);

uint64_t arguments_number(const struct arguments *arguments, const char *option, const char *value, uint64_t max);

_Noreturn void arguments_refuse(const struct arguments *arguments, const char *format, ...) PRINTF_LIKE(2, 3);

/* The `take` of --version. */
void arguments_show_version(struct arguments *arguments, const char *value);
