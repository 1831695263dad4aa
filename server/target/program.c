#include "target/program.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/errand.h"

/* `name` as seen from `directory`, which is absolute. False if that is too long. */
static bool resolve(const char *directory, const char *name, char path[TARGET_PATH_MAX])
{
    if (name[0] == '/')
        return copy_text(path, TARGET_PATH_MAX, name);
    while (starts_with(name, "./"))
        name += 2;
    const char *separator = strcmp(directory, "/") == 0 ? "" : "/";
    return snprintf(path, TARGET_PATH_MAX, "%s%s%s", directory, separator, name) < TARGET_PATH_MAX;
}

static bool find_directory(const char *wanted, char directory[TARGET_PATH_MAX], struct error *err)
{
    char ours[TARGET_PATH_MAX];
    if (!getcwd(ours, sizeof ours))
        copy_text(ours, sizeof ours, "/");
    if (!*wanted)
        return copy_text(directory, TARGET_PATH_MAX, ours);

    struct stat status;
    if (!resolve(ours, wanted, directory))
        return fail(err, ERROR_LIMIT, "the working directory's name is too long");
    if (stat(directory, &status) != 0)
        return fail_errno(err, "cannot use %s as the working directory", wanted);
    if (!S_ISDIR(status.st_mode))
        return fail(err, ERROR_NOT_FOUND, "cannot use %s as the working directory: it is not a directory", wanted);
    return true;
}

static bool check_executable(const char *name, const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) != 0) {
        if (errno == ENOENT || errno == ENOTDIR)
            return fail(err, ERROR_NOT_FOUND,
                        "cannot run %s: No such file or directory. Give its path on the machine where rspd runs", name);
        return fail_errno(err, "cannot run %s", name);
    }
    if (!S_ISREG(status.st_mode))
        return fail(err, ERROR_DENIED, "cannot run %s: it is %s. Name the executable file itself", name,
                    S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
    if (access(path, X_OK) != 0)
        return fail(err, ERROR_DENIED,
                    "cannot run %s: Permission denied. Make it executable (chmod +x), on a file system that allows it",
                    name);
    return true;
}

static const char *search_path(char *const *envp)
{
    for (; envp && *envp; envp++) {
        if (starts_with(*envp, "PATH="))
            return *envp + strlen("PATH=");
    }
    const char *ours = getenv("PATH");
    return ours ? ours : "/usr/local/bin:/usr/bin:/bin";
}

static bool search(const char *folders, const char *directory, const char *name, char path[TARGET_PATH_MAX])
{
    while (*folders) {
        size_t len = strcspn(folders, ":");
        char relative[TARGET_PATH_MAX];
        if (len > 0 && snprintf(relative, sizeof relative, "%.*s/%s", (int)len, folders, name) < TARGET_PATH_MAX &&
            resolve(directory, relative, path) && check_executable(name, path, NULL))
            return true;
        folders += len + (folders[len] == ':');
    }
    return false;
}

static bool find(const char *name, const char *wanted_directory, const char *folders, bool folders_come_first,
                 char path[TARGET_PATH_MAX], struct error *err)
{
    char directory[TARGET_PATH_MAX];
    if (!find_directory(wanted_directory, directory, err))
        return false;
    if (folders_come_first && !strchr(name, '/') && search(folders, directory, name, path))
        return true;
    if (!resolve(directory, name, path))
        return fail(err, ERROR_LIMIT, "the program's name is too long");
    if (strchr(name, '/'))
        return check_executable(name, path, err);

    struct error nearby;
    if (check_executable(name, path, &nearby) || search(folders, directory, name, path))
        return true;
    if (nearby.kind != ERROR_NOT_FOUND)
        return fail(err, nearby.kind, "%s", nearby.text);
    return fail(err, ERROR_NOT_FOUND,
                "cannot run %s: No such file or directory, in %s or in PATH. Give its path on the machine where rspd "
                "runs",
                name, directory);
}

struct lookup {
    char *name, *directory, *folders;
    bool folders_come_first, is_found;
    char path[TARGET_PATH_MAX];
    struct error err;
};

static void look_up(void *state)
{
    struct lookup *lookup = state;
    lookup->is_found =
        find(lookup->name, lookup->directory, lookup->folders, lookup->folders_come_first, lookup->path, &lookup->err);
    free(lookup->name);
    free(lookup->directory);
    free(lookup->folders);
}

bool program_find(const struct launch *launch, char path[TARGET_PATH_MAX], struct error *err)
{
    static const struct errand errand = {look_up, NULL, sizeof(struct lookup)};
    const char *name = launch->argv[0];
    if (!name || !*name)
        return fail(err, ERROR_MALFORMED, "no program was named");
    struct lookup lookup = {.name = xstrdup(name),
                            .directory = xstrdup(launch->directory ? launch->directory : ""),
                            .folders = xstrdup(search_path(launch->envp)),
                            .folders_come_first = launch->inheritance};
    if (!errand_run(&errand, 0, &lookup))
        return fail(err, ERROR_BUSY, "cannot run %s: a file system on the way to it does not answer", name);
    copy_text(path, TARGET_PATH_MAX, lookup.path);
    return lookup.is_found || fail(err, lookup.err.kind, "%s", lookup.err.text);
}
