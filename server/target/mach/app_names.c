/* Which app a name stands for. A debugger knows an app by the path of its own copy, which the device does not have, so
 * the name of the .app folder counts where the path leads nowhere. */
#include "target/mach/apps.h"

#include <sys/stat.h>

#include "target/program.h"

#define SUFFIX ".app"

/* The length of the path of the .app folder that `path` names, or names a file directly in; or 0. */
static size_t folder_length(const char *path)
{
    size_t len = strlen(path);
    for (int level = 0; level < 2; level++) {
        while (len && path[len - 1] == '/')
            len--;
        if (len > strlen(SUFFIX) && starts_with(path + len - strlen(SUFFIX), SUFFIX))
            return len;
        while (len && path[len - 1] != '/')
            len--;
    }
    return 0;
}

char *app_folder(const char *path)
{
    return xstrndup(path, folder_length(path));
}

/* An app's folder may also hold helpers, and a copy of it may lie anywhere. Those run as any other program. */
static bool is_installed_executable(const char *path)
{
    char *folder = app_folder(path);
    const char *name = path_basename(path), *folder_name = path_basename(folder);
    bool is_main = starts_with(folder_name, name) && strcmp(folder_name + strlen(name), SUFFIX) == 0;
    free(folder);
    return is_main && (strstr(path, "/Applications/") || strstr(path, "/Application/"));
}

bool target_names_app(const struct launch *launch)
{
    const char *name = launch->argv[0];
    char path[TARGET_PATH_MAX];
    if (!name || !target_has_apps(NULL) || !(folder_length(name) || (strchr(name, '.') && !strchr(name, '/'))))
        return false;
    struct error err;
    if (program_find(launch, path, &err))
        return is_installed_executable(path);
    const char *rest = name + folder_length(name);
    return err.kind == ERROR_NOT_FOUND || !rest[strspn(rest, "/")];
}

enum likeness {
    UNLIKE,
    SAME_FOLDER_NAME,
    SAME_FOLDER,
    SAME_ID,
};

static enum likeness compare(const char *name, const struct app *app)
{
    if (strcmp(name, app->id) == 0)
        return SAME_ID;
    char *named = app_folder(name), *installed = app_folder(app->executable);
    struct stat first, second;
    enum likeness likeness = *named && strcmp(path_basename(named), path_basename(installed)) == 0;
    if (likeness && stat(named, &first) == 0 && stat(installed, &second) == 0 && first.st_dev == second.st_dev &&
        first.st_ino == second.st_ino)
        likeness = SAME_FOLDER;
    free(named);
    free(installed);
    return likeness;
}

bool app_choose(const struct apps *apps, const char *name, const struct app **chosen, struct error *err)
{
    enum likeness best = UNLIKE;
    const struct app *rival = NULL;
    *chosen = NULL;
    VEC_EACH (app, &apps->list) {
        enum likeness likeness = compare(name, app);
        if (likeness > best) {
            best = likeness;
            *chosen = app;
            rival = NULL;
        } else if (likeness && likeness == best) {
            rival = app;
        }
    }
    if (rival)
        return fail(err, ERROR_MALFORMED, "both %s and %s have a folder of that name; give the bundle id instead",
                    (*chosen)->id, rival->id);
    if (!*chosen && strchr(name, '/'))
        return fail(err, ERROR_NOT_FOUND,
                    "no such app is installed; install it on the device first. `rspd apps` lists those that are");
    return true;
}
