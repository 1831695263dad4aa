/* Apps: programs that only the system's launcher can start properly. Only iOS and its kin have them. */
#pragma once

#include "base/vec.h"
#include "target/target.h"

/* If false, so is every other call here. The error names what to do instead. */
bool target_has_apps(struct error *err);

struct app {
    char *id;
    char *name, *executable; /* empty if the system does not say */
};

struct apps {
    VEC(struct app) list;
};

/* Waits for the system, so it is not for the loop. */
bool target_list_apps(struct apps *apps, struct error *err);

static inline void apps_free(struct apps *apps)
{
    VEC_EACH (app, &apps->list) {
        free(app->id);
        free(app->name);
        free(app->executable);
    }
    VEC_FREE(&apps->list);
}

/* Whether argv[0] stands for an app: it is a bundle id, a .app folder, or the executable in one. */
bool target_names_app(const struct launch *launch);

/* A request to the launcher, which may take many seconds. */
struct app_launch;

/* Asks for the app to be started suspended, in place of any instance that runs. It gets the arguments, the variables
 * that are not rspd's own, and the outputs if they have names. Nothing of `launch` is kept. */
struct app_launch *target_open_app(const struct launch *launch, struct error *err);

/* False while the launcher is at work. Otherwise the request is freed, and *pid is for launch.started_pid, or else is
 * 0 and `err` says why. */
bool target_app_is_open(struct app_launch *request, int *pid, struct error *err);

/* Frees the request. An app that it starts after all is killed. */
void target_cancel_app(struct app_launch *request);
