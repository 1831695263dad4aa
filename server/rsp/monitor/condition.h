/* `monitor condition`: conditions for a client that cannot send its own. */
#pragma once

#include "expression/bytecode.h"
#include "expression/untyped.h"
#include "rsp/client/client.h"

bool condition_command(struct client *client, struct cursor words, struct buf *out, struct error *err);

/* A hex number or a symbol, with gdb's `*` before it or not, and an optional offset. */
bool condition_parse_place(struct process *process, struct cursor word, uint64_t *address, struct error *err);

/* Leaves *text without any quotes around it. A fault is pointed out in `out`. */
bool condition_compile(struct process *process, struct cursor *text, struct bytecode *code,
                       struct untyped_symbols *untyped, struct buf *out, struct error *err);
