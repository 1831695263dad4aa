/* Who may debug whom. The kernel gives one code for almost every refusal, and punishes some attempts by killing the
 * debugger, so the causes are worked out here. */
#include "target/mach/backend.h"

#include <dlfcn.h>
#include <errno.h>
#include <mach-o/dyld.h>
#include <signal.h>
#include <stdio.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include "base/errand.h"
#include "target/mach/apps.h"
#include "target/permissions.h"

#define DEBUGGER_ENTITLEMENT "com.apple.security.cs.debugger"
#define IOS_TASK_ENTITLEMENT "task_for_pid-allow"
#define EXCEPTION_PORT_ENTITLEMENT "com.apple.private.set-exception-port"
#define THREAD_STATE_ENTITLEMENT "com.apple.private.thread-set-state"
#define BROWSER_ENTITLEMENTS "com.apple.developer.web-browser-engine."
#define ONE_PORT_ENTITLEMENT "com.apple.security.only-one-exception-port"
#define HARDENING_ENTITLEMENTS "com.apple.security.hardened-process"

enum {
    ENTITLEMENTS_MAX = 16384,
    BLOB_HEADER_SIZE = 8,
    TASK_PORT_ATTEMPTS = 5,
    TASK_PORT_PAUSE_MICROSECONDS = 4000,
    SIP_UNRESTRICTED_FILESYSTEM = 2,
};

/* The signature holds them as an XML property list. A name stands for all that begin with it, and a version number is
 * as good as true. */
static bool process_has_entitlement(int pid, const char *name)
{
    char *blob = xcalloc(1, ENTITLEMENTS_MAX + 1);
    struct buf key = {0};
    buf_printf(&key, "<key>%s", name);

    bool is_granted = false;
    const char *found = csops(pid, CODESIGN_GET_ENTITLEMENTS, blob, ENTITLEMENTS_MAX) ? "" : blob + BLOB_HEADER_SIZE;
    while (!is_granted && (found = strstr(found, buf_text(&key))) && (found = strstr(found, "</key>"))) {
        found += strlen("</key>");
        is_granted = !starts_with(found + strspn(found, " \t\r\n"), "<false");
    }
    buf_free(&key);
    free(blob);
    return is_granted;
}

static bool has_entitlement(const char *name)
{
    return process_has_entitlement(getpid(), name);
}

const char *access_missing_entitlement(const char *const *names)
{
    while (*names && has_entitlement(*names))
        names++;
    return *names;
}

static uint32_t signing_status(int pid)
{
    uint32_t status = 0;
    return csops(pid, CODESIGN_GET_STATUS, &status, sizeof status) == 0 ? status : 0;
}

/* The same test as the kernel's SIP_is_enabled. */
static bool integrity_protection_is_off(void)
{
    int (*check)(uint32_t) = (int (*)(uint32_t))dlsym(RTLD_DEFAULT, "csr_check");
    return check && strcmp(target_host()->os_type, "macosx") == 0 && check(SIP_UNRESTRICTED_FILESYSTEM) == 0;
}

/* task_is_hardened_binary, which the kernel does not publish. */
static bool is_hardened(int pid)
{
    return (signing_status(pid) & CODESIGN_PLATFORM_BINARY) || process_has_entitlement(pid, BROWSER_ENTITLEMENTS) ||
           (kernel_is_at_least(25, 0) && process_has_entitlement(pid, HARDENING_ENTITLEMENTS));
}

/* thread_set_state_allowed, from Darwin 22.4 on. */
bool access_guards_state(int pid)
{
    return kernel_is_at_least(22, 4) && is_hardened(pid) && !has_entitlement(THREAD_STATE_ENTITLEMENT);
}

/* set_exception_behavior_allowed, from Darwin 23.4 on. */
enum port_guard access_guards_ports(int pid)
{
    if (!kernel_is_at_least(23, 4) || !is_hardened(pid) || has_entitlement(EXCEPTION_PORT_ENTITLEMENT))
        return HANDLERS_ANY;
    if (process_has_entitlement(pid, ONE_PORT_ENTITLEMENT))
        return HANDLERS_NONE;
    return integrity_protection_is_off() ? HANDLERS_ANY : HANDLERS_IDENTITY_PROTECTED;
}

static const char *task_entitlement(void)
{
    return strcmp(target_host()->os_type, "macosx") == 0 ? DEBUGGER_ENTITLEMENT : IOS_TASK_ENTITLEMENT;
}

static bool explain_refusal(int pid, const struct kinfo_proc *record, struct error *err)
{
    uid_t owner = record->kp_eproc.e_ucred.cr_uid;
    uint32_t status = signing_status(pid);
    if (geteuid() != 0 && (owner != geteuid() || record->kp_eproc.e_pcred.p_ruid != geteuid()))
        return fail(err, ERROR_DENIED, "no task port for process %d: it belongs to user %u; run rspd as root", pid,
                    (unsigned)owner);
    if ((status & (CODESIGN_HARDENED_RUNTIME | CODESIGN_PLATFORM_BINARY)) && !(status & CODESIGN_ALLOWS_TASK_ACCESS))
        return fail(
            err, ERROR_DENIED, "no task port for process %d: %s", pid,
            (status & CODESIGN_PLATFORM_BINARY)
                ? "it is part of the system, which System Integrity Protection keeps closed to debuggers"
                : "it has the hardened runtime; sign it with the entitlement com.apple.security.get-task-allow");
    if (!has_entitlement(task_entitlement()))
        return fail(err, ERROR_DENIED,
                    "no task port for process %d: rspd lacks the entitlement %s; sign it with the entitlements that "
                    "come with it (see rspd doctor)",
                    pid, task_entitlement());
    return fail(err, ERROR_DENIED,
                "no task port for process %d: the system's policy refused it. The program may need the entitlement "
                "get-task-allow; over ssh, run `sudo DevToolsSecurity -enable` or run rspd as root",
                pid);
}

static bool check_debuggable(int pid, struct kinfo_proc *record, struct error *err)
{
    if (pid <= 0 || !process_record(pid, record))
        return fail(err, ERROR_NOT_FOUND, "there is no process %d", pid);
    if (record->kp_proc.p_stat == SZOMB || (record->kp_proc.p_flag & P_WEXIT))
        return fail(err, ERROR_NOT_FOUND, "process %d has exited", pid);
    if (pid == getpid())
        return fail(err, ERROR_DENIED, "process %d is rspd itself", pid);
    if (record->kp_proc.p_flag & P_TRACED)
        return fail(err, ERROR_BUSY, "process %d is already being debugged by process %d; detach that debugger first",
                    pid, record->kp_eproc.e_ppid);
    if (record->kp_proc.p_flag & PROCESS_IS_TRANSLATED)
        return fail(err, ERROR_UNSUPPORTED,
                    "process %d runs under Rosetta, which rspd cannot debug; run its arm64 build", pid);
    return true;
}

struct task_request {
    int pid;
    task_t task;
};

static void request_task(void *state)
{
    struct task_request *request = state;
    for (int attempt = 1; task_for_pid(mach_task_self(), request->pid, &request->task) != KERN_SUCCESS; attempt++) {
        request->task = MACH_PORT_NULL;
        if (attempt == TASK_PORT_ATTEMPTS)
            return;
        usleep(TASK_PORT_PAUSE_MICROSECONDS); /* it also fails while an exec is half done */
    }
}

static void discard_task(void *state)
{
    port_release(((struct task_request *)state)->task);
}

bool access_open_task(int pid, task_t *task, struct error *err)
{
    static const struct errand errand = {request_task, discard_task, sizeof(struct task_request)};
    struct task_request request = {.pid = pid};
    struct kinfo_proc record;
    if (!check_debuggable(pid, &record, err))
        return false;
    if (!errand_run(&errand, (uint64_t)pid, &request))
        return fail(err, ERROR_DENIED,
                    "no task port for process %d yet: the system is probably asking for authorisation on its screen. "
                    "Answer it and try again; over ssh, run `sudo DevToolsSecurity -enable` or run rspd as root",
                    pid);
    *task = request.task;
    if (!*task)
        return check_debuggable(pid, &record, err) && explain_refusal(pid, &record, err);
    if (access_guards_ports(pid) == HANDLERS_NONE) {
        port_release(*task);
        return fail(err, ERROR_DENIED,
                    "process %d allows no exception handler but its own (" ONE_PORT_ENTITLEMENT "): debug a build "
                    "without that, or give rspd the entitlement " EXCEPTION_PORT_ENTITLEMENT,
                    pid);
    }
    return true;
}

static volatile sig_atomic_t was_denied;

static void note_denial(UNUSED int signal)
{
    was_denied = true;
}

/* A process that has called PT_DENY_ATTACH answers with a SIGSEGV to the debugger. */
bool access_trace(int pid, struct error *err)
{
    struct sigaction action = {.sa_handler = note_denial};
    struct sigaction previous;
    was_denied = false;
    sigaction(SIGSEGV, &action, &previous);
    int result = ptrace(TRACE_ATTACH_WITH_EXCEPTIONS, pid, NULL, 0);
    int error = errno;
    sigaction(SIGSEGV, &previous, NULL);

    if (result == 0)
        return true;
    if (was_denied)
        return fail(err, ERROR_DENIED,
                    "process %d refuses debuggers (it called ptrace with PT_DENY_ATTACH); launch it under rspd and "
                    "skip that call",
                    pid);
    errno = error;
    return fail_errno(err, "cannot attach to process %d%s", pid, error == EPERM ? " (try as root)" : "");
}

static void report_use(const char *name, enum framework_use use, const char *otherwise,
                       void (*report)(const struct permission *permission, void *context), void *context)
{
    struct error err = {.text = "rspd has the entitlements, and the system has the calls"};
    struct permission permission = {name, .is_optional = true};
    permission.granted = apps_are_permitted(use, &err) && frameworks_offer(use, &err);
    if (err.kind == ERROR_UNSUPPORTED)
        error_set(&err, err.kind, "%s; %s", err.text, otherwise);
    copy_text(permission.detail, sizeof permission.detail, err.text);
    report(&permission, context);
}

void target_check_permissions(void (*report)(const struct permission *permission, void *context), void *context)
{
    bool is_mac = strcmp(target_host()->os_type, "macosx") == 0;
    bool is_entitled = has_entitlement(task_entitlement());
    struct permission debugging = {.name = "entitlements", .granted = is_entitled || (is_mac && geteuid() == 0)};
    if (is_entitled)
        snprintf(debugging.detail, sizeof debugging.detail, "%s", task_entitlement());
    else if (debugging.granted)
        copy_text(debugging.detail, sizeof debugging.detail, "none, but rspd runs as root");
    else
        snprintf(debugging.detail, sizeof debugging.detail, "rspd lacks %s; sign it with `%s`", task_entitlement(),
                 is_mac ? "codesign -f -s - --entitlements macos.entitlements rspd" : "ldid -Sios.entitlements rspd");
    report(&debugging, context);

    static const char *const private_keys[] = {EXCEPTION_PORT_ENTITLEMENT, THREAD_STATE_ENTITLEMENT, NULL};
    const char *missing = access_missing_entitlement(private_keys);
    struct permission hardened = {.name = "hardened programs", .granted = !missing, .is_optional = true};
    copy_text(hardened.detail, sizeof hardened.detail, "rspd has the entitlements for the system's own programs");
    if (missing)
        snprintf(hardened.detail, sizeof hardened.detail,
                 "rspd lacks %s, which only the system's own programs need; %s", missing,
                 is_mac ? "macOS grants it to Apple alone" : "sign it with `ldid -Sios.entitlements rspd`");
    report(&hardened, context);

    if (is_mac)
        return;
    report_use("launching apps", USE_LAUNCH, WAITFOR_REMEDY, report, context);
    report_use("listing apps", USE_LIST, "name an app by its bundle id", report, context);
    report_use("app watchdog", USE_WATCHDOG, "iOS may end an app that stays stopped", report, context);
}

bool target_own_executable(char path[TARGET_PATH_MAX])
{
    uint32_t size = TARGET_PATH_MAX;
    return _NSGetExecutablePath(path, &size) == 0;
}
