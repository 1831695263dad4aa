/* The pseudo-terminal of a program whose input and output go through the client. */
#pragma once

#include "loop/loop.h"

struct terminal;

/* `on_output` gets what the program writes, but only while the terminal is flowing or being drained. Unless it
 * `is_two_way`, the program has no input, and its output is passed on as it is written. */
struct terminal *terminal_open(uv_loop_t *loop, bool is_two_way,
                               void (*on_output)(void *context, const void *bytes, size_t len), void *context,
                               struct error *err);

/* The program's descriptor 0, 1 or 2, to launch it with. Release them once that is done. */
int terminal_program_fd(const struct terminal *terminal, int number);
void terminal_release_program_fd(struct terminal *terminal);

/* While it does not flow, output waits in the kernel, and the program waits when that is full. */
void terminal_set_flowing(struct terminal *terminal, bool flowing);
void terminal_drain(struct terminal *terminal);

/* Queues input for the program. */
bool terminal_feed(struct terminal *terminal, const void *bytes, size_t len, struct error *err);

/* A program that still has the terminal keeps it, and its output goes to ours. */
void terminal_close(struct terminal *terminal, struct loop *loop);
