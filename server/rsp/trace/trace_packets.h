/* What the handlers of gdb's tracepoint packets share. */
#pragma once

#include "rsp/client/packets.h"
#include "trace/trace.h"

/* ":HEX". */
uint64_t parse_next_hex(struct cursor *args);

/* A run of hex digits. */
bool parse_trace_text(struct cursor *args, char text[TRACE_TEXT_MAX], struct error *err);
