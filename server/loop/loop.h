/* The one event loop, under sessions and commands alike. It owns the backend and run control, and sees to it that rspd
 * lets its processes go when it is told to quit or crashes. A process has one. */
#pragma once

#include <uv.h>

#include "control/control.h"

enum loop_state {
    LOOP_RUNNING,
    LOOP_QUITTING, /* it stops by itself once its processes are released, and in three seconds at the latest */
    LOOP_STOPPED,
};

struct loop {
    /* Set these before loop_open. With no `report`, events and signals are left to the caller of loop_wait. */
    struct control_listener listener;
    void (*on_advance)(void *owner); /* after each pump and each change of state; may be null */
    void *owner;
    bool shares_terminal; /* the program gets the terminal's signals itself, and decides what they mean */

    uv_loop_t uv;
    struct control control;
    enum loop_state state;
    bool stalled;                      /* the owner cannot take more of the program's text, so events wait */
    bool gave_up;                      /* on a process that would not stop */
    volatile sig_atomic_t quit_signal; /* that told rspd to quit, or 0 */

    /* The rest is private. */
    uv_poll_t target_poll;
    uv_idle_t more_work;
    uv_async_t signalled;
    uv_timer_t scan_timer, release_timer, deadline;
    uint64_t calls_due; /* when a lost client's calls in the program have had their time */
};

bool loop_open(struct loop *loop, struct error *err);

/* Runs until it has stopped and the owner's handles are closed too, then closes the backend. */
void loop_run(struct loop *loop);

/* In place of loop_run, for code that waits in a straight line: one turn, of at most that long. */
void loop_wait(struct loop *loop, uint64_t milliseconds);

/* Pumps run control. Every callback that may have made a request ends with it. */
void loop_advance(struct loop *loop);

/* After that long, unless loop_keep comes first, kills what was launched and detaches the rest. */
void loop_release_after(struct loop *loop, uint64_t milliseconds);
void loop_keep(struct loop *loop);

void loop_quit(struct loop *loop);

/* At once: for an owner that holds no process any more. */
void loop_stop(struct loop *loop);
