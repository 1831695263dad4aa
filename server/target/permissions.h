/* What `rspd doctor` asks of a backend: which permissions rspd has, as far as that can be learnt without trying. */
#pragma once

#include "target/target.h"

struct permission {
    const char *name;
    bool granted;
    bool is_optional; /* ordinary programs can be debugged without it */
    char detail[256]; /* what grants it, or else the cause and the remedy */
};

void target_check_permissions(void (*report)(const struct permission *permission, void *context), void *context);

/* The path by which target_launch starts another rspd. */
bool target_own_executable(char path[TARGET_PATH_MAX]);
