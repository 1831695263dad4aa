/* `rspd-link PORT -- DEBUGGER`: the link lasts as long as a debugger that it has started and connected. */
#pragma once

#include "transport/link/session.h"

/* Starts the debugger, once the link listens on hello.port. When it ends, so does the program, with its status. */
bool hosted_start(uv_loop_t *loop, char **words, struct session_options *session, struct error *err);
