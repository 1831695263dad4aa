#include "target/apps.h"

bool target_has_apps(struct error *err)
{
    return fail(err, ERROR_UNSUPPORTED,
                "only iOS starts apps through a launcher: name the program's executable, or catch it with --waitfor "
                "NAME");
}

bool target_list_apps(UNUSED struct apps *apps, struct error *err)
{
    return target_has_apps(err);
}

bool target_names_app(UNUSED const struct launch *launch)
{
    return false;
}

struct app_launch *target_open_app(UNUSED const struct launch *launch, struct error *err)
{
    target_has_apps(err);
    return NULL;
}

bool target_app_is_open(UNUSED struct app_launch *request, int *pid, struct error *err)
{
    *pid = 0;
    return !target_has_apps(err);
}

void target_cancel_app(UNUSED struct app_launch *request)
{
}
