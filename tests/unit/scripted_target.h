/* A backend with no kernel behind it, whose races the test decides. It runs one tiny program in every thread:
 *
 *     first:   counter[0]++
 *     second:  counter[1]++
 *              counter[2]++
 *     jump:    goto first
 *
 * in real machine code, so that run control emulates and displaces it as it would any other. */
#pragma once

#include "target/target.h"

enum {
    SCRIPTED_PID = 77,
    SCRIPTED_THREADS_MAX = 6
};

struct scripted_setup {
    enum cpu cpu;
    bool like_mach;   /* threads appear unannounced, and a trap may be reported after a halt */
    uint64_t scratch; /* its address, or 0 for none */
    size_t threads;
    /* Told before a thread carries out an instruction, wherever in memory that is. */
    void (*before_instruction)(uint64_t tid, int counter);
};

struct scripted_places {
    uint64_t first, second, jump;
};

struct scripted_places scripted_begin(struct scripted_setup setup);

/* Lets one thread take one turn: run an instruction, take a signal, or notice a halt. Tids count from 1. */
void scripted_turn(uint64_t tid);
void scripted_add_thread(void);
void scripted_send_signal(uint64_t tid, int signal);

size_t scripted_thread_count(void);
bool scripted_is_running(uint64_t tid);
uint64_t *scripted_counter(union general_regs *regs, int index);
uint64_t scripted_count(uint64_t tid, int index);

/* Signals that were sent, and have neither reached a handler nor are still with the kernel. Negative if doubled. */
int scripted_signals_missing(void);

/* The first rule that the debugger broke, or null. After a detach this covers code that was left changed. */
const char *scripted_harm(void);
