/* What the backend's files about apps share. */
#pragma once

#include "target/mach/frameworks.h"

/* ---- app_names.c ---- */

/* A new string: the .app folder that `path` names or is directly in, or empty. */
char *app_folder(const char *path);

/* *chosen is null for a bundle id that is not listed, of which the launcher may know all the same. */
bool app_choose(const struct apps *apps, const char *name, const struct app **chosen, struct error *err);

/* ---- apps.c ---- */

/* Runs `work` on a thread that rspd waits for, briefly, before it exits. */
bool apps_start_work(void (*work)(void *argument), void *argument, struct error *err);

/* Whether rspd has the entitlements for these uses. The error names one that it lacks, and the remedy. */
bool apps_are_permitted(unsigned uses, struct error *err);
