/* What the debugger can ask about the machine and its processes: bsd/kern/kern_sysctl.c, kern_mib.c, proc_info.c and
 * csops of kern_proc.c. */
#include "proc.h"

#include <libproc.h>
#include <stdarg.h>
#include <sys/codesign.h>
#include <sys/sysctl.h>

enum {
    ARG_LIMIT = 1 << 20,
    CTL_SYSCTL = 0,
    PROC_CPUTYPE = 103
};

static int fail_with(int error)
{
    errno = error;
    return -1;
}

static int give(const void *value, size_t size, void *old, size_t *old_size)
{
    if (old && *old_size < size)
        return fail_with(ENOMEM);
    if (old)
        memcpy(old, value, size);
    *old_size = size;
    return 0;
}

struct release {
    enum kernel kernel;
    const char *darwin, *macos, *macos_build, *ios, *ios_build;
};

static const struct release *release(void)
{
    static const struct release releases[] = {
        {XNU_7195, "20.5.0", "11.4", "20F71", "14.6", "18F72"},
        {XNU_8019, "21.1.0", "12.0.1", "21A559", "15.1", "19B74"},
        {XNU_11417, "24.4.0", "15.4", "24E248", "18.4", "22E240"},
        {XNU_12377, "25.0.0", "26.0", "25A354", "26.0", "23A341"},
    };
    static const struct release last_for_armv7 = {.darwin = "16.7.0", .ios = "10.3.4", .ios_build = "14G61"};
    const struct release *found = releases;
    while (found->kernel != settings.kernel)
        found++;
    return settings.machine == &machine_armv7 ? &last_for_armv7 : found;
}

static const char *text_value(const char *name)
{
    const struct machine *machine = settings.machine;
    bool old = machine == &machine_armv7, ios = settings.ios || old;
    const struct {
        const char *name, *value;
    } values[] = {
        {"kern.ostype", "Darwin"},
        {"kern.hostname", "xnu-model"},
        {"kern.osproductversion", ios ? release()->ios : release()->macos},
        {"kern.osversion", ios ? release()->ios_build : release()->macos_build},
        {"kern.osrelease", release()->darwin},
        {"kern.version", "Darwin Kernel: a model of XNU"},
        {"hw.machine", old   ? "iPhone5,1"
                       : ios ? "iPhone15,2"
                             : machine->name},
        {"hw.model", "Model1,1"},
    };
    for (size_t i = 0; i < COUNT(values); i++)
        if (!strcmp(values[i].name, name))
            return values[i].value;
    return NULL;
}

/* Negative if this machine lacks the name. */
static int number_value(const char *name)
{
    const struct machine *machine = settings.machine;
    bool x86 = machine == &machine_x86_64, arm64 = machine == &machine_arm64;
    const struct {
        const char *name;
        int value;
    } values[] = {
        {"kern.argmax", ARG_LIMIT},
        {"hw.ncpu", 8},
        {"hw.cputype", x86 ? CPU_TYPE_X86 : machine->type},
        {"hw.cpusubtype", x86     ? CPU_SUBTYPE_X86_64_H
                          : arm64 ? CPU_SUBTYPE_ARM64E
                                  : machine->subtype},
        {"hw.cpu64bit_capable", machine->word == 8},
        {"hw.pagesize", (int)machine->page},
        {"hw.optional.breakpoint", x86 ? -1 : BREAK_SLOTS},
        {"hw.optional.watchpoint", x86 ? -1 : WATCH_SLOTS},
        {"hw.optional.arm64", arm64 ? 1 : -1},
        {"hw.optional.x86_64", x86 ? 1 : -1},
        {"hw.optional.avx1_0", x86 ? 1 : -1},
        {"machdep.virtual_address_size", arm64 ? 47 : -1},
        {"security.mac.amfi.developer_mode_status", !(settings.lacks & LACKS_DEVELOPER_MODE)},
    };
    for (size_t i = 0; i < COUNT(values); i++)
        if (!strcmp(values[i].name, name))
            return values[i].value;
    return -1;
}

int sysctlbyname(const char *name, void *old, size_t *old_size, void *new_value, size_t new_size)
{
    BSD_CALL();
    const char *text = text_value(name);
    int number = number_value(name);
    (void)new_size;
    if (!text && number < 0)
        return fail_with(ENOENT);
    if (new_value)
        return fail_with(EPERM);
    if (text)
        return give(text, strlen(text) + 1, old, old_size);
    if (!strcmp(name, "hw.pagesize") && (!old || *old_size >= 8))
        return give(&(int64_t){number}, 8, old, old_size);
    return give(&number, sizeof number, old, old_size);
}

int sysctlnametomib(const char *name, int *mib, size_t *length)
{
    if (strcmp(name, "sysctl.proc_cputype"))
        return fail_with(ENOENT);
    if (*length < 2)
        return fail_with(ENOMEM);
    mib[0] = CTL_SYSCTL;
    mib[1] = PROC_CPUTYPE;
    *length = 2;
    return 0;
}

static struct kinfo_proc describe(int pid, int parent, uid_t user, const char *path)
{
    struct kinfo_proc info = {0};
    const char *slash = strrchr(path, '/');
    info.kp_proc.p_pid = info.kp_eproc.e_pgid = pid;
    info.kp_proc.p_stat = SRUN;
    info.kp_proc.p_flag = P_EXEC | P_LP64;
    strncpy(info.kp_proc.p_comm, slash ? slash + 1 : path, MAXCOMLEN);
    info.kp_eproc.e_ppid = parent;
    info.kp_eproc.e_ucred.cr_uid = info.kp_eproc.e_pcred.p_ruid = info.kp_eproc.e_pcred.p_svuid = user;
    info.kp_eproc.e_ucred.cr_ngroups = 1;
    info.kp_eproc.e_ucred.cr_groups[0] = info.kp_eproc.e_pcred.p_rgid = info.kp_eproc.e_pcred.p_svgid = user ? 20 : 0;
    return info;
}

/* fill_user64_proc */
static struct kinfo_proc describe_guest(const struct proc *proc)
{
    struct kinfo_proc info =
        describe(proc->pid, proc->parent, proc->traits & TRAIT_OTHER_USER ? OTHER_USER_ID : geteuid(), proc->path);
    info.kp_proc.p_stat = (char)proc->state;
    info.kp_proc.p_starttime.tv_sec = proc->started_at;
    info.kp_proc.p_oppid = proc->original_parent;
    info.kp_proc.p_flag = (proc->exec_count ? P_EXEC : 0) | (proc->traced ? P_TRACED : 0) |
                          (proc->traits & TRAIT_TRANSLATED ? P_TRANSLATED : 0) |
                          (!proc->task                      ? P_WEXIT
                           : proc->task->machine->word == 8 ? P_LP64
                                                            : 0);
    info.kp_eproc.e_pgid = proc->group;
    for (int signal = 1; signal < D_NSIG; signal++) {
        info.kp_proc.p_sigignore |= signal_is_ignored(proc, signal) ? SIGNAL_BIT(signal) : 0;
        info.kp_proc.p_sigcatch |= proc->actions[signal].handler > D_SIG_IGN ? SIGNAL_BIT(signal) : 0;
    }
    return info;
}

/* sysctl_prochandle: newest first. A pid that does not exist gives no record, and no error. */
static int list_processes(bool all, int pid, void *old, size_t *old_size)
{
    size_t total = 2, count = 0;
    for (const struct proc *proc = procs; proc; proc = proc->next)
        total++;
    struct kinfo_proc *list = allocate(total * sizeof *list), *first = list + total;
    if (all || pid == LAUNCHD_PID)
        *--first = describe(LAUNCHD_PID, 0, 0, "launchd");
    if (all || pid == debugger_pid)
        *--first = describe(debugger_pid, LAUNCHD_PID, geteuid(), own_path());
    for (const struct proc *proc = procs; proc; proc = proc->next)
        if (proc->exit_phase != EXIT_REAPED && (all || proc->pid == pid))
            *--first = describe_guest(proc);
    count = (size_t)(list + total - first);
    int result = give(first, count * sizeof *list, old, old_size);
    if (!old)
        *old_size += 5 * sizeof *list; /* KERN_PROCSLOP */
    free(list);
    return result;
}

/* sysctl_procargsx: the argument count, the path, padding, then the strings. */
static int give_arguments(const struct proc *proc, void *old, size_t *old_size)
{
    if (!proc)
        return fail_with(EINVAL);
    size_t strings_at = sizeof(int) + ROUND_UP(strlen(proc->path) + 1, 8), size = strings_at + proc->strings_size;
    char *block = allocate(size);
    memcpy(block, &proc->argument_count, sizeof(int));
    memcpy(block + sizeof(int), proc->path, strlen(proc->path) + 1);
    memcpy(block + strings_at, proc->strings, proc->strings_size);
    int result = give(block, old ? MIN(size, *old_size) : size, old, old_size);
    free(block);
    return result;
}

int sysctl(int *name, unsigned length, void *old, size_t *old_size, void *new_value, size_t new_size)
{
    BSD_CALL();
    (void)new_size;
    if (new_value)
        return fail_with(EPERM);
    if (length == 3 && name[0] == CTL_SYSCTL && name[1] == PROC_CPUTYPE) {
        const struct proc *proc = proc_find(name[2]);
        if (!proc && name[2] != debugger_pid)
            return fail_with(ESRCH);
        return give(&(proc ? proc->task->machine : settings.machine)->type, sizeof(cpu_type_t), old, old_size);
    }
    if (length < 2 || name[0] != CTL_KERN)
        return fail_with(ENOENT);
    if (name[1] == KERN_ARGMAX)
        return give(&(int){ARG_LIMIT}, sizeof(int), old, old_size);
    if (name[1] == KERN_PROCARGS2 && length == 3)
        return give_arguments(proc_find(name[2]), old, old_size);
    if (name[1] == KERN_PROC && length >= 3 && name[2] == KERN_PROC_ALL)
        return list_processes(true, 0, old, old_size);
    if (name[1] == KERN_PROC && length == 4 && name[2] == KERN_PROC_PID)
        return list_processes(false, name[3], old, old_size);
    return fail_with(ENOENT);
}

/* libproc's calls return a length, or 0 and set errno. */
static int give_path(const char *path, void *buffer, uint32_t size, int error)
{
    if (size < 1024 || !path) {
        errno = size < 1024 ? ENOMEM : error;
        return 0;
    }
    snprintf(buffer, size, "%s", path);
    return (int)strlen(buffer);
}

int proc_pidpath(int pid, void *buffer, uint32_t size)
{
    BSD_CALL();
    const struct proc *proc = proc_find(pid);
    if (size > PROC_PIDPATHINFO_MAXSIZE)
        return give_path(NULL, buffer, size, EOVERFLOW);
    return give_path(proc                  ? proc->path
                     : pid == debugger_pid ? own_path()
                     : pid == LAUNCHD_PID  ? "/sbin/launchd"
                                           : NULL,
                     buffer, size, ESRCH);
}

/* proc_pidregionpath: the file of the first region at or above the address that has one. */
int proc_regionfilename(int pid, uint64_t address, void *buffer, uint32_t size)
{
    BSD_CALL();
    const struct proc *proc = proc_find(pid);
    if (!proc)
        return give_path(NULL, buffer, size, ESRCH);
    const struct vm_map *map = &proc->task->map;
    const struct region *region = vm_next(map, address);
    while (region && (!region->object->path ||
                      (region->start >= map->shared_cache.start && region->start < map->shared_cache.end)))
        region = vm_next(map, region->end);
    return give_path(region ? region->object->path : NULL, buffer, size, EINVAL);
}

static uint32_t signing_flags(const struct proc *proc)
{
    uint32_t flags = CS_VALID | CS_SIGNED | (proc && proc->may_change_code ? CS_DEBUGGED : CS_HARD | CS_KILL);
    if (proc && proc->traits & TRAIT_HARDENED)
        return flags | CS_PLATFORM_BINARY;
    return flags | CS_ADHOC | (proc && proc->traits & TRAIT_RESTRICTED ? CS_RUNTIME : proc ? CS_GET_TASK_ALLOW : 0);
}

/* A blob is a magic number and a length, both big-endian, then the property list. */
static int give_entitlements(const struct proc *proc, void *buffer, size_t size)
{
    bool ios = settings.ios || settings.machine == &machine_armv7;
    const char *const keys[] = {ios ? "task_for_pid-allow" : "com.apple.security.cs.debugger",
                                "com.apple.private.set-exception-port", "com.apple.private.thread-set-state"};
    static const char *const app_keys[] = {"frontboard.launch", "frontboard.debug", "backboardd.launch",
                                           "backboardd.debug", "springboard.debug"};
    char blob[1024];
    size_t length = 8 + (size_t)snprintf(blob + 8, sizeof blob - 8, "<plist version=\"1.0\"><dict>");
    for (size_t i = 0; !proc && i < COUNT(keys); i++)
        if (!(settings.lacks >> i & 1))
            length += (size_t)snprintf(blob + length, sizeof blob - length, "<key>%s</key><true/>", keys[i]);
    for (size_t i = 0; !proc && ios && !(settings.lacks & LACKS_APPS) && i < COUNT(app_keys); i++)
        length += (size_t)snprintf(blob + length, sizeof blob - length, "<key>com.apple.%sapplications</key><true/>",
                                   app_keys[i]);
    if (proc && proc->traits & TRAIT_ONE_EXCEPTION_PORT)
        length += (size_t)snprintf(blob + length, sizeof blob - length,
                                   "<key>com.apple.security.only-one-exception-port</key><true/>");
    bool opts_in = proc && proc->traits & TRAIT_ENHANCED_SECURITY;
    length += (size_t)snprintf(blob + length, sizeof blob - length, "%s</dict></plist>",
                               opts_in ? "<key>com.apple.security.hardened-process</key>\n\t<true/>" : "");
    uint32_t head[] = {__builtin_bswap32(0xfade7171), __builtin_bswap32((uint32_t)length)};
    memcpy(blob, head, sizeof head);
    if (size >= sizeof head)
        memcpy(buffer, blob, size < length ? sizeof head : length);
    return size < length ? fail_with(ERANGE) : 0;
}

int csops(pid_t pid, unsigned int operation, void *buffer, size_t size)
{
    BSD_CALL();
    const struct proc *proc = proc_find(pid);
    if (!proc && pid && pid != debugger_pid)
        return fail_with(ESRCH);
    if (operation == CS_OPS_STATUS)
        return give(&(uint32_t){signing_flags(proc)}, sizeof(uint32_t), buffer, &size);
    return operation == CS_OPS_ENTITLEMENTS_BLOB ? give_entitlements(proc, buffer, size) : fail_with(EINVAL);
}

/* The debugger's descriptors are the host's. */
int fcntl(int fd, int command, ...)
{
    va_list values;
    va_start(values, command);
    void *argument = va_arg(values, void *);
    va_end(values);
    if (command != F_GETPATH)
        return (fcntl)(fd, command, argument);
    char link[32], path[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (!realpath(link, path) || strlen(path) >= 1024)
        return fail_with(EBADF);
    memcpy(argument, path, strlen(path) + 1);
    return 0;
}
