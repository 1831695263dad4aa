/* A kernel that is short of memory, or that a signal interrupts, refuses calls that it will grant a moment later. Some
 * calls have no alternative that spares the program, such as those that resume a thread or restore its code. */
#pragma once

#include <errno.h>

#define RETRY_LIMIT 8

/* The result of `call`, repeated while `is_passing`, an expression over `outcome_`, holds. */
#define RETRY_WHILE(call, is_passing)                                                                                  \
    ({                                                                                                                 \
        __typeof__(call) outcome_;                                                                                     \
        for (int tries_left = RETRY_LIMIT; outcome_ = (call), --tries_left && (is_passing);) {                         \
        }                                                                                                              \
        outcome_;                                                                                                      \
    })

/* For a call that fails with -1 and errno, and does nothing when it fails. */
#define RETRY(call) RETRY_WHILE(call, outcome_ == -1 && (errno == ENOMEM || errno == EINTR))
