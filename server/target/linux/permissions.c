#include "target/permissions.h"

#include <stdio.h>
#include <unistd.h>

/* Yama's setting, or 0 on a kernel without it. */
static int ptrace_scope(void)
{
    FILE *file = fopen("/proc/sys/kernel/yama/ptrace_scope", "re");
    if (!file)
        return 0;
    int digit = fgetc(file);
    fclose(file);
    return digit >= '0' && digit <= '3' ? digit - '0' : 0;
}

void target_check_permissions(void (*report)(const struct permission *permission, void *context), void *context)
{
    int scope = ptrace_scope();
    struct permission tracing = {
        .name = "permissions",
        .granted = scope == 0 || (scope < 3 && geteuid() == 0),
        .is_optional = scope < 3,
    };
    const char *verdict = "rspd may attach";
    if (scope == 3)
        verdict = "nothing can be debugged until the machine is started with a lower value";
    else if (!tracing.granted)
        verdict = "to attach, give rspd CAP_SYS_PTRACE or run `sudo sysctl kernel.yama.ptrace_scope=0`";
    snprintf(tracing.detail, sizeof tracing.detail, "kernel.yama.ptrace_scope is %d: %s", scope, verdict);
    report(&tracing, context);
}

bool target_own_executable(char path[TARGET_PATH_MAX])
{
    ssize_t len = readlink("/proc/self/exe", path, TARGET_PATH_MAX - 1);
    path[len > 0 ? len : 0] = '\0';
    return len > 0;
}
