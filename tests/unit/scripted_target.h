/* A backend with no kernel behind it, whose races the test decides. It runs one tiny program in every thread:
 *
 *     first:   counter[0]++
 *     second:  counter[1]++
 *              counter[2]++      which counts as a write to SCRIPTED_WATCHED
 *     jump:    goto first
 *
 * in real machine code, so that run control emulates and displaces it as it would any other. */
#pragma once

#include "target/target.h"

enum {
    SCRIPTED_THREADS_MAX = 10,
    SCRIPTED_WATCHED = 0x8000
};

struct scripted_setup {
    enum cpu cpu;
    bool like_mach;   /* threads appear unannounced, and a trap may be reported after a halt */
    uint64_t scratch; /* its address, or 0 for none */
    /* Told before a thread carries out an instruction, wherever in memory that is. */
    void (*before_instruction)(uint64_t tid, int counter);
};

struct scripted_places {
    uint64_t first, second, jump;
};

struct scripted_places scripted_begin(struct scripted_setup setup);

/* Tids count from 1 across all processes, and a pid is its first thread's. */
int scripted_add_process(size_t threads);
void scripted_add_thread(int pid);

/* Lets one thread take one turn: run an instruction, take a signal, or notice a halt. */
void scripted_turn(uint64_t tid);
void scripted_send_signal(uint64_t tid, int signal);

/* These do nothing unless the thread is running, and at a place where it could. */
void scripted_fork(uint64_t tid);
void scripted_exec(uint64_t tid);

/* 0 for a thread that an exec has ended. */
int scripted_pid_of(uint64_t tid);
size_t scripted_thread_count(void);
bool scripted_is_running(uint64_t tid);
uint64_t *scripted_counter(union general_regs *regs, int index);
uint64_t scripted_count(uint64_t tid, int index);

/* Signals that were sent, and have neither reached a handler nor are still with the kernel. Negative if doubled. */
int scripted_signals_missing(void);

/* The first rule that the debugger broke, or null. After a detach this covers code that was left changed. */
const char *scripted_harm(void);
