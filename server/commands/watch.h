/* Watching a program, and perhaps its descendants, for a fatal signal. Every signal goes on to the program, and stops
 * only the thread that it came to. One that the program cannot survive is captured first, and counts as a crash once
 * the program has in fact died of it. */
#pragma once

#include "commands/wrapper.h"
#include "report/core.h"

struct watch {
    /* Set these first. */
    bool has_children;
    const char *core;                                       /* where to write one, or NULL */
    const char *output;                                     /* see wrapper_start */
    void (*on_crash)(void *context, struct report *report); /* takes over the report, which is on the heap */
    void *context;

    int pid;
    struct stop end; /* of that process */
    struct loop loop;

    /* The rest is private. */
    struct wrapper wrapper;
    struct map troubled; /* by pid: the processes that have had a fault or a fatal signal */
    uv_timer_t timer;
    bool is_attached;
    uint64_t leaving_due; /* once the program has ended: when to stop waiting for the release of the rest */
    size_t core_count;
};

/* Each returns once the program has ended, or rspd was told to quit. */
bool watch_launch(struct watch *watch, char *const *argv, struct error *err);
bool watch_attach(struct watch *watch, const char *pid_or_name, struct error *err);
