/* What a thread's own storage says of it. */
#pragma once

#include "program/program.h"

/* The thread's pthread_t, or 0 if that is not known, as of a thread that runs. */
uint64_t tls_thread_handle(struct program *program, uint64_t tid, const struct thread_info *info);
