#include "base/arguments.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buf.h"
#include "base/log.h"
#include "base/version.h"

enum {
    FLAGS_MAX = 64,
    FIRST_LONG_CODE = 256,
    STATUS_USAGE = 2,
};

void arguments_refuse(const struct arguments *arguments, const char *format, ...)
{
    struct buf text = {0};
    va_list values;
    va_start(values, format);
    buf_vprintf(&text, format, values);
    va_end(values);
    log_notice("%s; see %s --help", buf_text(&text), arguments->command);
    buf_free(&text);
    if (!arguments->has_several_forms)
        fprintf(stderr, "%.*s\n", (int)strcspn(arguments->usage, "\n"), arguments->usage);
    exit(STATUS_USAGE);
}

void arguments_show_version(struct arguments *arguments, const char *value UNUSED)
{
    exit(printf("%s " RSPD_VERSION "\n", arguments->command) < 0);
}

char **arguments_left(const struct arguments *arguments)
{
    return arguments->argv + optind;
}

char *arguments_take(struct arguments *arguments)
{
    return arguments->argv[optind] ? arguments->argv[optind++] : NULL;
}

static void take_option(struct arguments *arguments)
{
    struct option options[FLAGS_MAX + 2] = {{"help", no_argument, NULL, 'h'}};
    char letters[2 * FLAGS_MAX + 4] = "+:h";
    int argc = optind;
    while (arguments->argv[argc])
        argc++;
    for (int i = 0; arguments->flags[i].name; i++) {
        const struct flag *flag = &arguments->flags[i];
        options[i + 1] = (struct option){flag->name, flag->needs != NULL, NULL, FIRST_LONG_CODE + i};
        if (flag->letter)
            memcpy(strchr(letters, '\0'), (char[]){flag->letter, flag->needs ? ':' : '\0'}, 2);
    }
    const char *word = *arguments_left(arguments);
    int code = getopt_long(argc, arguments->argv, letters, options, NULL);
    if (code == 'h')
        exit(fputs(arguments->usage, stdout) < 0);
    int meant = code == ':' || code == '?' ? optopt : code;
    const struct flag *flag = arguments->flags;
    while (flag->name && (!meant || meant != flag->letter) && meant != FIRST_LONG_CODE + (flag - arguments->flags))
        flag++;
    bool is_abbreviated = flag->name && word[1] == '-' && !starts_with(word + 2, flag->name);
    if (!flag->name || (is_abbreviated && !arguments->takes_abbreviations))
        arguments_refuse(arguments, "unknown option %s", word);
    if (code == '?')
        arguments_refuse(arguments, "--%s takes no value", flag->name);
    if (code == ':' || (flag->value && !*optarg))
        arguments_refuse(arguments, "--%s needs %s", flag->name, flag->needs);
    if (flag->is_given)
        *flag->is_given = true;
    if (flag->value)
        *flag->value = optarg;
    if (flag->take)
        flag->take(arguments, optarg);
}

char **arguments_next(struct arguments *arguments)
{
    for (;;) {
        char **place = arguments_left(arguments);
        if (!*place || arguments->options_ended || (*place)[0] != '-' || !(*place)[1]) {
            arguments_take(arguments);
            return place;
        }
        arguments->options_ended = strcmp(*place, "--") == 0;
        if (arguments->options_ended)
            arguments_take(arguments);
        else
            take_option(arguments);
    }
}

const char *arguments_only(struct arguments *arguments, const char *what)
{
    const char *first = *arguments_next(arguments), *second = *arguments_next(arguments);
    if (!first)
        arguments_refuse(arguments, "no %s given", what);
    if (second)
        arguments_refuse(arguments, "give one %s, not both '%s' and '%s'", what, first, second);
    return first;
}

uint64_t arguments_number(const struct arguments *arguments, const char *option, const char *value, uint64_t max)
{
    uint64_t number;
    if (!parse_decimal(value, max, &number))
        arguments_refuse(arguments, "%s takes a whole number up to %llu, not '%s'", option, (unsigned long long)max,
                         value);
    return number;
}
