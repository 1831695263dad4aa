/* All that rspd asks of iOS's closed frameworks, which are loaded at the first call. Each call may wait for a daemon of
 * the system's, so none is for the loop. */
#pragma once

#include "target/apps.h"

/* What a caller of the launcher and of the watchdog must be signed with. */
#define LAUNCH_ENTITLEMENTS "com.apple.frontboard.launchapplications", "com.apple.frontboard.debugapplications"
#define WATCHDOG_ENTITLEMENTS                                                                                          \
    "com.apple.backboardd.launchapplications", "com.apple.backboardd.debugapplications",                               \
        "com.apple.springboard.debugapplications"

#define WAITFOR_REMEDY "start rspd with --waitfor NAME, then open the app on the device"

enum framework_use {
    USE_LIST = 1,
    USE_LAUNCH = 2,
    USE_WATCHDOG = 4,
    USE_HINTS = 8, /* a launch can do without */
};

/* Whether the system has every function, key, class and method of these uses. The error names one that it lacks. */
bool frameworks_offer(unsigned uses, struct error *err);

bool frameworks_list_apps(struct apps *apps, struct error *err);

/* 0 if the app does not run. Needs USE_LAUNCH, as does the next. */
int frameworks_pid_of_app(const char *id);

struct app_opening {
    const char *id;
    const char *folder; /* null if unknown */
    char *const *arguments, *const *variables;
    const char *output, *errors;
    bool keep_aslr;
};

/* Returns when the launcher answers, however long that takes. */
bool frameworks_open_app(const struct app_opening *opening, struct error *err);

/* *assertion is null if the watchdog has no interest in the process. */
bool frameworks_assert(int pid, void **assertion, struct error *err);
void frameworks_release(void *assertion);
