/* These are the calls of debugserver's MachProcess.mm, MachTask.mm and RNBServices.cpp, made from C. */
#include "target/mach/frameworks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <ptrauth.h>

/* An object, or any other argument or result that fits a register. A narrower result has garbage above it. */
typedef uintptr_t word;

#define PUBLIC(name) "/System/Library/Frameworks/" name ".framework/" name
#define PRIVATE(name) "/System/Library/PrivateFrameworks/" name ".framework/" name

static const char *const libraries[] = {
    PUBLIC("Foundation"),          PUBLIC("MobileCoreServices"), PRIVATE("SpringBoardServices"),
    PRIVATE("FrontBoardServices"), PRIVATE("BackBoardServices"), PRIVATE("AssertionServices"),
};

#define USE_ANY (USE_LIST | USE_LAUNCH | USE_WATCHDOG)

#define SYMBOLS(X)                                                                                                     \
    X(USE_ANY, objc_getClass, word (*)(const char *))                                                                  \
    X(USE_ANY, sel_registerName, word (*)(const char *))                                                               \
    X(USE_ANY, objc_msgSend, word (*)(word, word, word, word, word, word))                                             \
    X(USE_ANY, CFRelease, void (*)(word))                                                                              \
    X(USE_LIST, CFArrayGetCount, long (*)(word))                                                                       \
    X(USE_LIST, CFArrayGetValueAtIndex, word (*)(word, long))                                                          \
    X(USE_LIST, SBSCopyApplicationDisplayIdentifiers, word (*)(bool only_running, bool only_debuggable))               \
    X(USE_LIST, SBSCopyExecutablePathForDisplayIdentifier, word (*)(word))                                             \
    X(USE_LIST, SBSCopyLocalizedApplicationNameForDisplayIdentifier, word (*)(word))                                   \
    X(USE_LAUNCH, _NSConcreteStackBlock, void *)                                                                       \
    X(USE_LAUNCH, NSUnderlyingErrorKey, const word *)                                                                  \
    X(USE_LAUNCH, FBSDebugOptionKeyArguments, const word *)                                                            \
    X(USE_LAUNCH, FBSDebugOptionKeyEnvironment, const word *)                                                          \
    X(USE_LAUNCH, FBSDebugOptionKeyStandardOutPath, const word *)                                                      \
    X(USE_LAUNCH, FBSDebugOptionKeyStandardErrorPath, const word *)                                                    \
    X(USE_LAUNCH, FBSDebugOptionKeyWaitForDebugger, const word *)                                                      \
    X(USE_LAUNCH, FBSDebugOptionKeyDisableASLR, const word *)                                                          \
    X(USE_LAUNCH, FBSOpenApplicationOptionKeyDebuggingOptions, const word *)                                           \
    X(USE_LAUNCH, FBSOpenApplicationOptionKeyUnlockDevice, const word *)                                               \
    X(USE_HINTS, FBSOpenApplicationOptionKeyPromptUnlockDevice, const word *)                                          \
    X(USE_HINTS, FBSOpenApplicationOptionKeyLSSequenceNumber, const word *)                                            \
    X(USE_HINTS, FBSOpenApplicationOptionKeyLSCacheGUID, const word *)                                                 \
    X(USE_WATCHDOG, BKSWatchdogAssertionCreateForPID, word (*)(word allocator, int pid))

#define DECLARE(uses, name, type) __typeof__(type) name;
static struct {
    SYMBOLS(DECLARE)
} found;

#define OPEN_APPLICATION "openApplication:options:clientPort:withResult:"

/* Those of private classes. A message that its receiver does not know would end rspd. */
static const struct method {
    unsigned uses;
    const char *class_name, *selector;
    bool is_of_class;
} methods[] = {
    {USE_LAUNCH, "FBSSystemService", .selector = "createClientPort"},
    {USE_LAUNCH, "FBSSystemService", .selector = OPEN_APPLICATION},
    {USE_LAUNCH, "FBSSystemService", .selector = "pidForApplication:"},
    {USE_HINTS, "LSApplicationProxy", "applicationProxyForBundleURL:", true},
    {USE_HINTS, "LSApplicationProxy", .selector = "sequenceNumber"},
    {USE_HINTS, "LSApplicationProxy", .selector = "cacheGUID"},
    {USE_WATCHDOG, "BKSApplicationStateMonitor", .selector = "mostElevatedApplicationStateForPID:"},
    {USE_WATCHDOG, "BKSApplicationStateMonitor", .selector = "invalidate"},
};

/* Every argument is in a register, where a method does not notice those that it has no use for. */
static word send_words(word receiver, const char *selector, const word arguments[4])
{
    return found.objc_msgSend(receiver, found.sel_registerName(selector), arguments[0], arguments[1], arguments[2],
                              arguments[3]);
}

#define SEND(receiver, selector) send_words(receiver, selector, (word[4]){0})
#define SEND_WITH(receiver, selector, ...) send_words(receiver, selector, (word[4]){__VA_ARGS__})
#define CLASS(name) found.objc_getClass(name)

/* Symbols have moved between libraries, so they are looked for in all. */
static void load(void)
{
    for (size_t i = 0; i < COUNT(libraries); i++)
        dlopen(libraries[i], RTLD_LAZY);
#define FIND(uses, name, type) found.name = (__typeof__(type))dlsym(RTLD_DEFAULT, #name);
    SYMBOLS(FIND)
}

static const char *missing_symbol(unsigned wanted)
{
#define ROW(uses, name, type) {uses, #name, found.name},
    const struct {
        unsigned uses;
        const char *name;
        bool is_found;
    } symbols[] = {SYMBOLS(ROW)};
    for (size_t i = 0; i < COUNT(symbols); i++) {
        if ((symbols[i].uses & wanted) && !symbols[i].is_found)
            return symbols[i].name;
    }
    return NULL;
}

bool frameworks_offer(unsigned uses, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    const char *symbol = missing_symbol(uses);
    if (symbol)
        return fail(err, ERROR_UNSUPPORTED, "this system's frameworks lack %s", symbol);
    for (const struct method *method = methods; method < methods + COUNT(methods); method++) {
        const char *question = method->is_of_class ? "respondsToSelector:" : "instancesRespondToSelector:";
        if ((method->uses & uses) &&
            !(uint8_t)SEND_WITH(CLASS(method->class_name), question, found.sel_registerName(method->selector)))
            return fail(err, ERROR_UNSUPPORTED, "this system's frameworks lack %c[%s %s]",
                        method->is_of_class ? '+' : '-', method->class_name, method->selector);
    }
    return true;
}

static word new_object(const char *class_name)
{
    return SEND(SEND(CLASS(class_name), "alloc"), "init");
}

static word open_pool(void)
{
    return new_object("NSAutoreleasePool");
}

/* Null unless it is UTF-8. */
static word string_of(const char *text)
{
    return SEND_WITH(CLASS("NSString"), "stringWithUTF8String:", (word)text);
}

static const char *text_of(word string)
{
    const char *text = (const char *)SEND(string, "UTF8String");
    return text ? text : "";
}

static char *take_text(word string)
{
    char *text = xstrdup(text_of(string));
    if (string)
        found.CFRelease(string);
    return text;
}

bool frameworks_list_apps(struct apps *apps, struct error *err)
{
    if (!frameworks_offer(USE_LIST, err))
        return false;
    word pool = open_pool();
    word ids = found.SBSCopyApplicationDisplayIdentifiers(false, false);
    for (long i = 0; ids && i < found.CFArrayGetCount(ids); i++) {
        word id = found.CFArrayGetValueAtIndex(ids, i);
        VEC_PUSH(&apps->list, (struct app){xstrdup(text_of(id)),
                                           take_text(found.SBSCopyLocalizedApplicationNameForDisplayIdentifier(id)),
                                           take_text(found.SBSCopyExecutablePathForDisplayIdentifier(id))});
    }
    if (ids)
        found.CFRelease(ids);
    SEND(pool, "drain");
    return ids || fail(err, ERROR_DENIED, "SpringBoard does not list the apps to rspd (see rspd doctor)");
}

int frameworks_pid_of_app(const char *id)
{
    word pool = open_pool(), service = new_object("FBSSystemService"), name = string_of(id);
    int pid = name ? (int)SEND_WITH(service, "pidForApplication:", name) : 0;
    SEND(service, "release");
    SEND(pool, "drain");
    return pid > 0 ? pid : 0;
}

static word new_dictionary(void)
{
    return SEND(CLASS("NSMutableDictionary"), "dictionary");
}

/* A null would raise an exception. */
static bool put(word dictionary, word key, word value)
{
    if (key && value)
        SEND_WITH(dictionary, "setObject:forKey:", value, key);
    return key && value;
}

static void put_yes(word dictionary, const word *key)
{
    put(dictionary, *key, SEND_WITH(CLASS("NSNumber"), "numberWithBool:", true));
}

static bool refuse_bytes(const char *text, struct error *err)
{
    return fail(err, ERROR_MALFORMED, "the launcher takes only UTF-8, which '%s' is not", text);
}

static bool put_words(word options, const struct app_opening *opening, struct error *err)
{
    word arguments = SEND_WITH(CLASS("NSMutableArray"), "arrayWithCapacity:", 0), variables = new_dictionary();
    for (char *const *text = opening->arguments; *text; text++) {
        word argument = string_of(*text);
        if (!argument)
            return refuse_bytes(*text, err);
        SEND_WITH(arguments, "addObject:", argument);
    }
    for (char *const *text = opening->variables; *text; text++) {
        size_t len = strcspn(*text, "=");
        char *name = xstrndup(*text, len);
        bool ok = put(variables, string_of(name), string_of(*text + len + ((*text)[len] == '=')));
        free(name);
        if (!ok)
            return refuse_bytes(*text, err);
    }
    if (*opening->arguments)
        put(options, *found.FBSDebugOptionKeyArguments, arguments);
    if (*opening->variables)
        put(options, *found.FBSDebugOptionKeyEnvironment, variables);
    return true;
}

/* With the sequence number, the launcher waits until it has heard of an app that was only just installed. */
static void put_hints(word options, const char *folder)
{
    put_yes(options, found.FBSOpenApplicationOptionKeyPromptUnlockDevice);
    word path = folder ? string_of(folder) : 0;
    word url = path ? SEND_WITH(CLASS("NSURL"), "fileURLWithPath:isDirectory:", path, true) : 0;
    word proxy = url ? SEND_WITH(CLASS("LSApplicationProxy"), "applicationProxyForBundleURL:", url) : 0;
    if (put(options, *found.FBSOpenApplicationOptionKeyLSCacheGUID, SEND(SEND(proxy, "cacheGUID"), "UUIDString")))
        put(options, *found.FBSOpenApplicationOptionKeyLSSequenceNumber,
            SEND_WITH(CLASS("NSNumber"), "numberWithUnsignedInteger:", SEND(proxy, "sequenceNumber")));
}

static bool fill_options(word options, const struct app_opening *opening, struct error *err)
{
    word debugging = new_dictionary();
    put(debugging, *found.FBSDebugOptionKeyStandardOutPath, string_of(opening->output));
    put(debugging, *found.FBSDebugOptionKeyStandardErrorPath, string_of(opening->errors));
    put_yes(debugging, found.FBSDebugOptionKeyWaitForDebugger);
    if (!opening->keep_aslr)
        put_yes(debugging, found.FBSDebugOptionKeyDisableASLR);
    put(options, *found.FBSOpenApplicationOptionKeyDebuggingOptions, debugging);
    put_yes(options, found.FBSOpenApplicationOptionKeyUnlockDevice);
    if (frameworks_offer(USE_HINTS, NULL))
        put_hints(options, opening->folder);
    return put_words(debugging, opening, err);
}

/* The codes of FBSOpenApplicationErrorDomain. Newer systems wrap such an error in one that says only "denied". */
enum {
    REFUSED_SECURITY = 3,
    REFUSED_NOT_FOUND = 4,
    REFUSED_LOCKED = 7,
    WRAPPINGS_MAX = 8,
};

static bool explain(word error, struct error *err)
{
    const char *words = "";
    intptr_t code = 0;
    for (int depth = 0; error && !code && depth < WRAPPINGS_MAX; depth++) {
        words = text_of(SEND(error, "localizedDescription"));
        if (strcmp(text_of(SEND(error, "domain")), "FBSOpenApplicationErrorDomain") == 0)
            code = (intptr_t)SEND(error, "code");
        error = SEND_WITH(SEND(error, "userInfo"), "objectForKey:", *found.NSUnderlyingErrorKey);
    }
    if (code == REFUSED_NOT_FOUND)
        return fail(err, ERROR_NOT_FOUND, "no app has that bundle id; `rspd apps` lists those that are installed");
    if (code == REFUSED_LOCKED)
        return fail(err, ERROR_DENIED, "the device is locked; unlock it and try again");
    if (code == REFUSED_SECURITY)
        return fail(err, ERROR_DENIED,
                    "the system does not trust the app's signature, or rspd's (%.200s); see that the app opens from "
                    "its icon, and run rspd doctor",
                    words);
    return fail(err, ERROR_SYSTEM, "the launcher refused (%.200s); " WAITFOR_REMEDY, words);
}

struct answer {
    bool has_come, is_success;
    struct error *err;
};

/* A block, as clang's Block ABI lays it out. The launcher calls a copy, on a thread of its own. */
struct block {
    void *isa;
    int flags, reserved;
    void *invoke;
    const struct block_descriptor {
        unsigned long reserved, size;
        const char *signature;
    } *descriptor;
    struct answer *answer;
};

enum {
    BLOCK_HAS_SIGNATURE = 1 << 30,
    ISA_DISCRIMINATOR = 0x6ae1,
};

static pthread_mutex_t answer_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t answered = PTHREAD_COND_INITIALIZER;

static void on_answer(const struct block *block, word error)
{
    pthread_mutex_lock(&answer_lock);
    block->answer->is_success = !error || explain(error, block->answer->err);
    block->answer->has_come = true;
    pthread_cond_broadcast(&answered);
    pthread_mutex_unlock(&answer_lock);
}

static bool ask_launcher(word id, word options, struct error *err)
{
    static const struct block_descriptor descriptor = {.size = sizeof(struct block), .signature = "v16@?0@8"};
    struct answer answer = {.err = err};
    struct block block = {.flags = BLOCK_HAS_SIGNATURE, .descriptor = &descriptor, .answer = &answer};
    /* On arm64e both are signed with their own addresses. */
    block.isa = ptrauth_sign_unauthenticated(found._NSConcreteStackBlock, ptrauth_key_asda,
                                             ptrauth_blend_discriminator(&block.isa, ISA_DISCRIMINATOR));
    block.invoke = ptrauth_sign_unauthenticated(ptrauth_strip((void *)on_answer, ptrauth_key_asia), ptrauth_key_asia,
                                                &block.invoke);

    word service = new_object("FBSSystemService");
    uint32_t port = (uint32_t)SEND(service, "createClientPort"); /* the service disposes of it */
    SEND_WITH(service, OPEN_APPLICATION, id, options, port, (word)&block);
    pthread_mutex_lock(&answer_lock);
    while (!answer.has_come)
        pthread_cond_wait(&answered, &answer_lock);
    pthread_mutex_unlock(&answer_lock);
    SEND(service, "release");
    return answer.is_success;
}

bool frameworks_open_app(const struct app_opening *opening, struct error *err)
{
    word pool = open_pool(), options = new_dictionary(), id = string_of(opening->id);
    bool ok =
        id ? fill_options(options, opening, err) && ask_launcher(id, options, err) : refuse_bytes(opening->id, err);
    SEND(pool, "drain");
    return ok;
}

bool frameworks_assert(int pid, void **assertion, struct error *err)
{
    *assertion = NULL;
    if (!frameworks_offer(USE_WATCHDOG, err))
        return false;
    word pool = open_pool(), monitor = new_object("BKSApplicationStateMonitor");
    bool is_app = (uint32_t)SEND_WITH(monitor, "mostElevatedApplicationStateForPID:", (word)pid) != 0;
    SEND(monitor, "invalidate");
    SEND(monitor, "release");
    if (is_app)
        *assertion = (void *)found.BKSWatchdogAssertionCreateForPID(0, pid);
    SEND(pool, "drain");
    return !is_app || *assertion || fail(err, ERROR_DENIED, "the system refused a watchdog assertion");
}

void frameworks_release(void *assertion)
{
    word pool = open_pool();
    found.CFRelease((word)assertion);
    SEND(pool, "drain");
}
