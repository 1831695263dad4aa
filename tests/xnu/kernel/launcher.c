/* A stand-in for FrontBoard, SpringBoard and the watchdog, which are closed. It has what debugserver uses of them (in
 * MachProcess.mm, MachTask.mm and RNBServices.cpp) and no more, and refuses options of another name or type. Its error
 * codes are those that devices print. */
#include "objects.h"

#include <glob.h>
#include <pthread.h>
#include <ptrauth.h>
#include <sys/stat.h>

#define PRIVATE(name) "/System/Library/PrivateFrameworks/" name ".framework/" name
#define FRONTBOARD PRIVATE("FrontBoardServices")
#define BACKBOARD PRIVATE("BackBoardServices")
#define SPRINGBOARD PRIVATE("SpringBoardServices")
#define ASSERTIONS PRIVATE("AssertionServices")
#define CORE_SERVICES "/System/Library/Frameworks/MobileCoreServices.framework/MobileCoreServices"

#define WATCHDOG_PATIENCE (300 * MILLISECOND)

enum {
    CLIENT_PORT = 0x1b03,
    SEQUENCE_NUMBER = 1208,
    FOREGROUND_RUNNING = 8,
    BLOCK_HAS_SIGNATURE = 1 << 30,
};

struct app {
    char *id, *name, *folder, *executable;
    unsigned assertions;
    uint64_t stopped_since; /* 0 if it is not */
};

static struct app *apps;
static size_t app_count;
static unsigned unanswered;
static const char *watchdog_trigger;
static uint64_t next_round = NEVER;
static char stack_block_class;

static char *property(const char *list, const char *key)
{
    const char *at = strstr(list, key);
    at = at ? strstr(at, "<string>") : NULL;
    if (!at)
        panic("XNU_APPS: an Info.plist lacks %s", key);
    char *value = copy_text(at + strlen("<string>"));
    value[strcspn(value, "<")] = '\0';
    return value;
}

static struct app read_app(const char *path)
{
    char list[4096] = "", executable[PATH_MAX];
    FILE *file = fopen(path, "re");
    if (!file || !fread(list, 1, sizeof list - 1, file) || fclose(file))
        panic("XNU_APPS: cannot read %s", path);
    struct app app = {property(list, "CFBundleIdentifier"), property(list, "CFBundleName"), .folder = copy_text(path)};
    *strrchr(app.folder, '/') = '\0';
    snprintf(executable, sizeof executable, "%s/%s", app.folder, property(list, "CFBundleExecutable"));
    app.executable = copy_text(executable);
    return app;
}

void launcher_boot(void)
{
    char pattern[PATH_MAX];
    glob_t lists;
    if (!getenv("XNU_APPS"))
        return;
    snprintf(pattern, sizeof pattern, "%s/*/*.app/Info.plist", getenv("XNU_APPS"));
    if (glob(pattern, 0, NULL, &lists))
        return;
    apps = allocate(lists.gl_pathc * sizeof *apps);
    for (; app_count < lists.gl_pathc; app_count++)
        apps[app_count] = read_app(lists.gl_pathv[app_count]);
    globfree(&lists);
    watchdog_trigger = getenv("XNU_WATCHDOG");
    next_round = watchdog_trigger ? now() : NEVER;
}

static struct app *app_with_id(word id)
{
    for (size_t i = 0; i < app_count; i++)
        if (!strcmp(apps[i].id, object_of(id, "NSString")->text))
            return &apps[i];
    return NULL;
}

static struct proc *process_of(const struct app *app)
{
    struct proc *proc = app ? procs : NULL;
    while (proc && !(proc->task && proc->exec_count && !strcmp(proc->path, app->executable)))
        proc = proc->next;
    return proc;
}

static struct app *app_with_pid(int pid)
{
    for (size_t i = 0; i < app_count; i++)
        if (process_of(&apps[i]) && process_of(&apps[i])->pid == pid)
            return &apps[i];
    return NULL;
}

/* ---- The watchdog ---- */

static void watch(struct app *app)
{
    struct proc *proc = process_of(app);
    const struct thread *main_thread = proc ? proc->task->threads : NULL;
    if (!main_thread || !proc->debugged || !(thread_is_held(main_thread) || main_thread->phase == THREAD_WAITING)) {
        app->stopped_since = 0;
    } else if (!app->stopped_since) {
        app->stopped_since = now();
    } else if (app->stopped_since != NEVER && now() - app->stopped_since > WATCHDOG_PATIENCE) {
        report(false, "the watchdog %s pid %d", app->assertions ? "spares" : "kills", proc->pid);
        app->stopped_since = app->assertions ? 0 : NEVER;
        if (!app->assertions)
            signal_post(proc, NULL, D_SIGKILL);
    }
}

void launcher_advance(void)
{
    if (now() < next_round)
        return;
    for (size_t i = 0; i < app_count && access(watchdog_trigger, F_OK) == 0; i++)
        watch(&apps[i]);
    next_round = now() + WATCHDOG_PATIENCE / 4;
}

uint64_t launcher_next_round(void)
{
    return next_round;
}

void launcher_shut_down(void)
{
    next_round = NEVER;
    host_wait_changed();
    if (!unanswered)
        objects_report_leaks();
}

static word application_state(struct object *self, const word *arguments)
{
    (void)self;
    return narrow_result(app_with_pid((int)arguments[0]) && !(settings.lacks & LACKS_APPS) ? FOREGROUND_RUNNING : 0,
                         32);
}

static word invalidate(struct object *self, const word *arguments)
{
    (void)arguments;
    return (word)(self->number = true);
}

static struct object *BKSWatchdogAssertionCreateForPID(word allocator, int pid)
{
    MODEL_LOCK();
    struct app *app = app_with_pid(pid);
    if (allocator)
        panic("BKSWatchdogAssertionCreateForPID takes an allocator first");
    if (!app || settings.lacks & LACKS_APPS)
        return NULL;
    struct object *assertion = object_owned("BKSWatchdogAssertion", NULL);
    assertion->number = pid;
    assertion->count = (size_t)(app - apps);
    app->assertions++;
    report(false, "pid %d has a watchdog assertion", pid);
    return assertion;
}

void launcher_on_release(const struct object *object)
{
    if (!strcmp(object->class_name, "BKSApplicationStateMonitor") && !object->number)
        panic("a BKSApplicationStateMonitor must be invalidated before it is released");
    if (strcmp(object->class_name, "BKSWatchdogAssertion"))
        return;
    apps[object->count].assertions--;
    report(false, "the watchdog assertion of pid %d is released", (int)object->number);
}

/* ---- The list of apps ---- */

static struct object *SBSCopyApplicationDisplayIdentifiers(bool only_running, bool only_debuggable)
{
    MODEL_LOCK();
    (void)only_debuggable;
    struct object *ids = settings.lacks & LACKS_APPS ? NULL : object_owned("NSArray", NULL);
    for (size_t i = app_count; ids && i--;)
        if (!only_running || process_of(&apps[i]))
            object_append(ids, object_pooled("NSString", apps[i].id));
    return ids;
}

static struct object *SBSCopyExecutablePathForDisplayIdentifier(word id)
{
    MODEL_LOCK();
    return app_with_id(id) ? object_owned("NSString", app_with_id(id)->executable) : NULL;
}

static struct object *SBSCopyLocalizedApplicationNameForDisplayIdentifier(word id)
{
    MODEL_LOCK();
    return app_with_id(id) && app_with_id(id)->name[0] ? object_owned("NSString", app_with_id(id)->name) : NULL;
}

static word proxy_for_url(struct object *self, const word *arguments)
{
    for (size_t i = 0; i < app_count; i++)
        if (!strcmp(apps[i].folder, object_of(arguments[0], "NSURL")->text))
            return (word)object_pooled(self->class_name, NULL);
    return 0;
}

static word sequence_number(struct object *self, const word *arguments)
{
    (void)self, (void)arguments;
    return SEQUENCE_NUMBER;
}

static word cache_guid(struct object *self, const word *arguments)
{
    (void)self, (void)arguments;
    return (word)object_pooled("NSUUID", "6F2B1C3A-0000-4000-8000-00000000CAFE");
}

/* ---- Launching ---- */

struct option {
    const char *key, *class_name;
};

static void check_options(const struct object *dictionary, const struct option *known)
{
    for (size_t i = 0; i < dictionary->count; i += 2) {
        const struct option *option = known;
        while (option->key && strcmp(option->key, dictionary->items[i]->text))
            option++;
        if (!option->key)
            panic("the launcher has no option '%s' at that level", dictionary->items[i]->text);
        object_of((word)dictionary->items[i + 1], option->class_name);
    }
}

/* Returns the options for debugging. */
static const struct object *check_request(const struct object *options)
{
    static const struct option outer[] = {
        {"__DebugOptions", "NSMutableDictionary"}, {"__UnlockDevice", "NSNumber"}, {"__PromptUnlockDevice", "NSNumber"},
        {"LSSequenceNumber", "NSNumber"},          {"LSCacheGUID", "NSString"},    {0},
    };
    static const struct option inner[] = {
        {"__Arguments", "NSMutableArray"},
        {"__Environment", "NSMutableDictionary"},
        {"__StandardOutPath", "NSString"},
        {"__StandardErrorPath", "NSString"},
        {"__WaitForDebugger", "NSNumber"},
        {"__DisableASLR", "NSNumber"},
        {0},
    };
    check_options(options, outer);
    const struct object *debugging = object_of((word)dictionary_get(options, "__DebugOptions"), NULL);
    const struct object *sequence = dictionary_get(options, "LSSequenceNumber");
    check_options(debugging, inner);
    if (sequence && (sequence->number != SEQUENCE_NUMBER || !dictionary_get(options, "LSCacheGUID")))
        panic("the launcher was given a wrong sequence number, or one without its GUID");
    return debugging;
}

static bool is_yes(const struct object *dictionary, const char *key)
{
    return dictionary_get(dictionary, key) && dictionary_get(dictionary, key)->number;
}

/* The app's user is not the debugger's. */
static int open_output(const struct object *debugging, const char *key)
{
    const struct object *path = dictionary_get(debugging, key);
    struct stat status;
    bool is_open_to_all = path && !stat(path->text, &status) && status.st_mode & S_IWOTH;
    return host_fd_adopt(open(is_open_to_all ? path->text : "/dev/null", O_WRONLY | O_APPEND | O_NOCTTY));
}

static void start(const struct app *app, const struct object *debugging)
{
    const struct object *arguments = dictionary_get(debugging, "__Arguments");
    const struct object *variables = dictionary_get(debugging, "__Environment");
    size_t argument_count = arguments ? arguments->count : 0, variable_count = variables ? variables->count / 2 : 0;
    char **argv = allocate((argument_count + 2) * sizeof *argv), **envp = allocate((variable_count + 2) * sizeof *envp);
    argv[0] = app->executable;
    for (size_t i = 0; i < argument_count; i++)
        argv[i + 1] = object_of((word)arguments->items[i], "NSString")->text;
    for (size_t i = 0; i < variable_count; i++)
        if (asprintf(&envp[i], "%s=%s", variables->items[2 * i]->text,
                     object_of((word)variables->items[2 * i + 1], "NSString")->text) < 0)
            panic("out of memory");
    envp[variable_count] = "HOME=/container";

    struct proc *proc = proc_create_outside(0, LAUNCHD_PID);
    proc->no_aslr = is_yes(debugging, "__DisableASLR");
    proc->of_interest = true;
    proc_give_file(proc, 0, host_fd_adopt(open("/dev/null", O_RDONLY)));
    proc_give_file(proc, 1, open_output(debugging, "__StandardOutPath"));
    proc_give_file(proc, 2, open_output(debugging, "__StandardErrorPath"));
    if (exec_image(proc, NULL, app->executable, argv, envp, CPU_TYPE_ANY)) {
        proc_discard(proc);
    } else {
        proc->state = is_yes(debugging, "__WaitForDebugger") ? SSTOP : SRUN;
        proc->task->suspend_count += proc->state == SSTOP;
        report(false, "pid %d started as the app %s", proc->pid, app->id);
    }
    while (variable_count)
        free(envp[--variable_count]);
    free(argv);
    free(envp);
}

static struct object *make_error(const char *domain, int code, const char *text, struct object *cause)
{
    struct object *error = object_pooled("NSError", text), *info = object_pooled("NSMutableDictionary", NULL);
    error->number = code;
    object_append(error, object_pooled("NSString", domain));
    object_append(error, info);
    if (cause) {
        object_append(info, object_pooled("NSString", "NSUnderlyingError"));
        object_append(info, cause);
    }
    return error;
}

static struct object *refusal(int code, const char *text)
{
    struct object *error = make_error("FBSOpenApplicationErrorDomain", code, text, NULL);
    return settings.kernel == XNU_7195
               ? error
               : make_error("FBSOpenApplicationServiceErrorDomain", 1, "The request to open the app failed.", error);
}

struct block {
    uint64_t isa;
    int flags, reserved;
    uint64_t invoke;
    const struct {
        unsigned long reserved, size;
        const char *signature;
    } *descriptor;
};

struct request {
    const struct app *app;
    const struct object *debugging;
    void (*invoke)(void *block, struct object *error);
    max_align_t block[];
};

/* An app that already runs is only brought to the front. */
static struct object *serve(const struct request *request, const char *state)
{
    BSD_CALL();
    if (settings.lacks & LACKS_APPS || !strcmp(state, "untrusted"))
        return refusal(3, "Unable to launch because of an invalid code signature or inadequate entitlements.");
    if (!request->app)
        return refusal(4, "The application is unknown to FrontBoard.");
    if (!strcmp(state, "locked"))
        return refusal(7, "Unable to launch because the device was not, or could not be, unlocked.");
    if (!strcmp(state, "busy"))
        return refusal(6, "The application is installing or uninstalling, and cannot be launched.");
    if (!process_of(request->app))
        start(request->app, request->debugging);
    return NULL;
}

static void *answer(void *argument)
{
    struct request *request = argument;
    const char *state = getenv("XNU_LAUNCHER") ? getenv("XNU_LAUNCHER") : "";
    while (!strncmp(state, "when=", 5) && access(state + 5, F_OK))
        usleep(5000);
    struct object *own_pool = pool_open();
    request->invoke(request->block, serve(request, state));
    pool_drain(own_pool);
    MODEL_LOCK();
    unanswered--;
    free(request);
    return NULL;
}

/* As _Block_copy and a call would, on arm64e too. */
static word open_application(struct object *self, const word *arguments)
{
    const struct block *block = (const struct block *)arguments[3];
    if (!self->number-- || arguments[2] != CLIENT_PORT)
        panic("openApplication: needs a new port from createClientPort");
    if (block->isa != xnu_ptrauth_sign((uint64_t)&stack_block_class, ptrauth_key_asda,
                                       ptrauth_blend_discriminator(&block->isa, 0x6ae1)) ||
        block->invoke !=
            xnu_ptrauth_sign(xnu_ptrauth_strip(block->invoke), ptrauth_key_asia, (uint64_t)&block->invoke) ||
        block->flags != BLOCK_HAS_SIGNATURE || strcmp(block->descriptor->signature, "v16@?0@8"))
        panic("openApplication: was given no well-formed block");
    struct request *request = allocate(sizeof *request + block->descriptor->size);
    request->app = app_with_id(arguments[0]);
    request->debugging = check_request(object_of(arguments[1], "NSMutableDictionary"));
    request->invoke = (__typeof__(request->invoke))xnu_ptrauth_strip(block->invoke);
    memcpy(request->block, block, block->descriptor->size);
    report(false, "the launcher is asked for %s", object_of(arguments[0], "NSString")->text);
    pthread_t thread;
    unanswered++;
    if (pthread_create(&thread, NULL, answer, request) || pthread_detach(thread))
        panic("cannot start the launcher's thread");
    return 0;
}

static word create_client_port(struct object *self, const word *arguments)
{
    (void)arguments;
    self->number++;
    return narrow_result(CLIENT_PORT, 32);
}

static word pid_for_application(struct object *self, const word *arguments)
{
    (void)self;
    const struct proc *proc = process_of(app_with_id(arguments[0]));
    return narrow_result((uint32_t)(proc ? proc->pid : -1), 32);
}

const struct method launcher_methods[] = {
    {"FBSSystemService", "-createClientPort", create_client_port},
    {"FBSSystemService", "-openApplication:options:clientPort:withResult:", open_application},
    {"FBSSystemService", "-pidForApplication:", pid_for_application},
    {"LSApplicationProxy", "+applicationProxyForBundleURL:", proxy_for_url},
    {"LSApplicationProxy", "-sequenceNumber", sequence_number},
    {"LSApplicationProxy", "-cacheGUID", cache_guid},
    {"BKSApplicationStateMonitor", "-mostElevatedApplicationStateForPID:", application_state},
    {"BKSApplicationStateMonitor", "-invalidate", invalidate},
    {0},
};

#define FUNCTION(library, name) {library, #name, name, NULL}

const struct export launcher_exports[] = {
    {FRONTBOARD, "OBJC_CLASS_$_FBSSystemService", "", NULL},
    {FRONTBOARD, "_NSConcreteStackBlock", &stack_block_class, NULL},
    {FRONTBOARD, "FBSDebugOptionKeyArguments", NULL, "__Arguments"},
    {FRONTBOARD, "FBSDebugOptionKeyEnvironment", NULL, "__Environment"},
    {FRONTBOARD, "FBSDebugOptionKeyStandardOutPath", NULL, "__StandardOutPath"},
    {FRONTBOARD, "FBSDebugOptionKeyStandardErrorPath", NULL, "__StandardErrorPath"},
    {FRONTBOARD, "FBSDebugOptionKeyWaitForDebugger", NULL, "__WaitForDebugger"},
    {FRONTBOARD, "FBSDebugOptionKeyDisableASLR", NULL, "__DisableASLR"},
    {FRONTBOARD, "FBSOpenApplicationOptionKeyDebuggingOptions", NULL, "__DebugOptions"},
    {FRONTBOARD, "FBSOpenApplicationOptionKeyUnlockDevice", NULL, "__UnlockDevice"},
    {FRONTBOARD, "FBSOpenApplicationOptionKeyPromptUnlockDevice", NULL, "__PromptUnlockDevice"},
    {FRONTBOARD, "FBSOpenApplicationOptionKeyLSSequenceNumber", NULL, "LSSequenceNumber"},
    {FRONTBOARD, "FBSOpenApplicationOptionKeyLSCacheGUID", NULL, "LSCacheGUID"},
    {CORE_SERVICES, "OBJC_CLASS_$_LSApplicationProxy", "", NULL},
    {BACKBOARD, "OBJC_CLASS_$_BKSApplicationStateMonitor", "", NULL},
    FUNCTION(ASSERTIONS, BKSWatchdogAssertionCreateForPID),
    FUNCTION(SPRINGBOARD, SBSCopyApplicationDisplayIdentifiers),
    FUNCTION(SPRINGBOARD, SBSCopyExecutablePathForDisplayIdentifier),
    FUNCTION(SPRINGBOARD, SBSCopyLocalizedApplicationNameForDisplayIdentifier),
    {0},
};
