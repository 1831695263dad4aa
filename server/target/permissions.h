/* What the system must grant a debugger, as far as that can be learnt without trying. Each backend has its own list. */
#pragma once

#include <stdbool.h>

struct permission {
    const char *name;
    bool granted;
    bool is_optional; /* ordinary programs can be debugged without it */
    char detail[256]; /* what grants it, or else the cause and the remedy */
};

void target_check_permissions(void (*report)(const struct permission *permission, void *context), void *context);
