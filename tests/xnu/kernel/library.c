/* The parts of the debugger's libSystem that are not the kernel's. */
#include "proc.h"

#include "../guest/queue_layout.h"

#include <dlfcn.h>
#include <launch.h>
#include <libproc.h>
#include <mach-o/dyld.h>
#include <spawn.h>
#include <sys/codesign.h>

const char *own_path(void)
{
    static char path[PATH_MAX];
    if (!path[0] && readlink("/proc/self/exe", path, sizeof path - 1) < 0)
        panic("cannot find its own executable: %s", strerror(errno));
    return path;
}

int _NSGetExecutablePath(char *buffer, uint32_t *size)
{
    uint32_t needed = (uint32_t)strlen(own_path()) + 1;
    if (*size < needed) {
        *size = needed;
        return -1;
    }
    memcpy(buffer, own_path(), needed);
    return 0;
}

unsigned xnu_geteuid(void)
{
    return settings.lacks & LACKS_ROOT ? USER_ID : 0;
}

/* As in a sandbox: a copy of the debugger would hold a copy of the kernel. */
int xnu_fork(void)
{
    errno = EPERM;
    return -1;
}

int launch_activate_socket(const char *name, int **fds, size_t *count)
{
    static bool activated;
    const char *setting = getenv("XNU_LAUNCHD");
    size_t length = strlen(name);
    *fds = NULL;
    *count = 0;
    if (!setting || !*setting)
        return ESRCH;
    if (strncmp(setting, name, length) || setting[length] != '=')
        return ENOENT;
    if (activated)
        return EALREADY;
    activated = true;
    for (const char *at = setting + length; at; at = strchr(at + 1, ',')) {
        *fds = reallocate(*fds, (*count + 1) * sizeof **fds);
        (*fds)[(*count)++] = atoi(at + 1);
    }
    return 0;
}

void *dlsym(void *handle, const char *name)
{
    static const struct queue_offsets queue_offsets = QUEUE_OFFSETS;
    static const struct {
        const char *name;
        const void *address;
    } symbols[] = {
        {"posix_spawn_file_actions_addchdir_np", xnu_posix_spawn_file_actions_addchdir_np},
        {"posix_spawnattr_setarchpref_np", posix_spawnattr_setarchpref_np},
        {"thread_convert_thread_state", thread_convert_thread_state},
        {"launch_activate_socket", launch_activate_socket},
        {"task_identity_token_get_task_port", task_identity_token_get_task_port},
        {"csops", csops},
        {"__pthread_kill", __pthread_kill},
        {"proc_pidpath", proc_pidpath},
        {"proc_regionfilename", proc_regionfilename},
        {"dispatch_queue_offsets", &queue_offsets},
    };
    for (size_t i = 0; i < COUNT(symbols); i++)
        if (!strcmp(symbols[i].name, name))
            return (void *)symbols[i].address;
    void *address = framework_symbol(name);
    return address ? address : (dlsym)(handle, name);
}

char *strerror(int error)
{
    switch (error) {
    case EBADEXEC:
        return "Bad executable (or shared library)";
    case EBADARCH:
        return "Bad CPU type in executable";
    case EBADMACHO:
        return "Malformed Mach-o file";
    default:
        return (strerror)(error);
    }
}

char *mach_error_string(mach_error_t error)
{
    static const struct {
        mach_error_t error;
        char *text;
    } texts[] = {
        {KERN_SUCCESS, "(os/kern) successful"},
        {KERN_INVALID_ADDRESS, "(os/kern) invalid address"},
        {KERN_PROTECTION_FAILURE, "(os/kern) protection failure"},
        {KERN_NO_SPACE, "(os/kern) no space available"},
        {KERN_INVALID_ARGUMENT, "(os/kern) invalid argument"},
        {KERN_FAILURE, "(os/kern) failure"},
        {KERN_INVALID_NAME, "(os/kern) invalid name"},
        {KERN_INVALID_RIGHT, "(os/kern) invalid right"},
        {KERN_INVALID_VALUE, "(os/kern) invalid value"},
        {KERN_TERMINATED, "(os/kern) terminated"},
        {MACH_SEND_INVALID_DEST, "(ipc/send) invalid destination port"},
        {MACH_SEND_INVALID_RIGHT, "(ipc/send) invalid port right"},
        {MACH_RCV_INVALID_NAME, "(ipc/rcv) invalid name"},
        {MACH_RCV_TIMED_OUT, "(ipc/rcv) timed out"},
        {MACH_RCV_TOO_LARGE, "(ipc/rcv) msg too large"},
    };
    for (size_t i = 0; i < COUNT(texts); i++)
        if (texts[i].error == error)
            return texts[i].text;
    return "unknown error code";
}
