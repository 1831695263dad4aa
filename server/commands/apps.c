/* `rspd apps`: the installed apps, by bundle id. */
#include <stdio.h>

#include "base/arguments.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "commands/commands.h"
#include "target/apps.h"

enum {
    ID_COLUMNS = 40
};

static int compare_ids(const void *first, const void *second)
{
    return strcmp(((const struct app *)first)->id, ((const struct app *)second)->id);
}

static void put_json(struct buf *out, const struct apps *apps)
{
    json_open_object(out, NULL);
    json_open_array(out, "apps");
    VEC_EACH (app, &apps->list) {
        json_open_object(out, NULL);
        json_put_string(out, "id", app->id);
        json_put_string(out, "name", *app->name ? app->name : NULL);
        json_put_string(out, "path", *app->executable ? app->executable : NULL);
        json_close_object(out);
    }
    json_close_array(out);
    json_close_object(out);
    buf_put_byte(out, '\n');
}

static void put_lines(struct buf *out, const struct apps *apps)
{
    VEC_EACH (app, &apps->list) {
        text_put_terminal(out, app->id);
        buf_printf(out, "%*s  ", (int)(ID_COLUMNS - min_u64(strlen(app->id), ID_COLUMNS)), "");
        text_put_terminal(out, app->name);
        buf_put_text(out, "  ");
        text_put_terminal(out, app->executable);
        buf_put_byte(out, '\n');
    }
}

int command_apps(char **argv)
{
    static const char usage[] =
        "Usage: rspd apps [--json]\nLists the bundle id, name and executable of each app that is "
        "installed on this iOS device.\n";
    bool is_json = false;
    const struct flag flags[] = {{"json", .is_given = &is_json}, {0}};
    struct arguments arguments = {"rspd apps", usage, flags, .argv = argv};
    if (*arguments_next(&arguments))
        arguments_refuse(&arguments, "apps takes no arguments");

    struct apps apps = {0};
    struct error err;
    struct buf out = {0};
    bool ok = target_list_apps(&apps, &err);
    if (apps.list.count)
        qsort(apps.list.items, apps.list.count, sizeof *apps.list.items, compare_ids);
    (is_json ? put_json : put_lines)(&out, &apps);
    ok = ok &&
         ((fputs(buf_text(&out), stdout) >= 0 && fflush(stdout) == 0) || fail_errno(&err, "cannot write the list"));
    if (!ok)
        log_notice("%s", err.text);
    buf_free(&out);
    apps_free(&apps);
    return !ok;
}
