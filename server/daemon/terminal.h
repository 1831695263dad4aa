/* The pseudo-terminal of a program whose input and output go through the client. */
#pragma once

#include <uv.h>

#include "base/error.h"

struct terminal;

/* `on_output` gets what the program writes, but only while the terminal is flowing or being drained. */
struct terminal *terminal_open(uv_loop_t *loop, void (*on_output)(void *context, const void *bytes, size_t len),
                               void *context, struct error *err);

/* The program's end, to launch it with. Release it once that is done. */
int terminal_program_fd(const struct terminal *terminal);
void terminal_release_program_fd(struct terminal *terminal);

/* While it does not flow, output waits in the kernel, and the program waits when that is full. */
void terminal_set_flowing(struct terminal *terminal, bool flowing);
void terminal_drain(struct terminal *terminal);

/* Queues input for the program. */
bool terminal_feed(struct terminal *terminal, const void *bytes, size_t len, struct error *err);

void terminal_close(struct terminal *terminal);
