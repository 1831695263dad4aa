/* self_checks WHAT [PLUGIN]: does one thing that a debugger might disturb, and prints results that do not depend on
 * timing or addresses. It calls done() before it exits. */
#include "program.h"

#include <dlfcn.h>
#include <poll.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#define ROUNDS 4
#define HOT 110 /* calls, after which rspd compiles a condition into the program */

static char **arguments;
static volatile int finished, handled;
static sigjmp_buf way_back;
static char *guarded;

KEEP void done(void)
{
    USE(0);
}

KEEP static unsigned digest(unsigned seed)
{
    double scaled = seed;
    for (unsigned i = 0; i < 3; i++) {
        seed = seed & 1 ? seed * 3 + i : seed / 2 ^ 0x5bd1e995;
        scaled = scaled * 1.5 + i;
    }
    return seed + (unsigned)(int)scaled;
}

static void *keep_busy(void *unused)
{
    for (unsigned expected = digest(1); !finished; usleep(1000)) {
        if (digest(1) != expected)
            SAY("another thread got a wrong result\n");
    }
    return unused;
}

static long long now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static void timeouts(void)
{
    int ends[2], span = 20;
    pipe(ends);
    for (int i = 0; i < ROUNDS; i++) {
        long long start = now_ms();
        int result = i % 2 ? poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, span)
                           : nanosleep(&(struct timespec){0, span * 1000000L}, NULL);
        SAY("result %d, %s\n", result, now_ms() - start < span - 1 ? "early" : "in time");
    }
}

static void count_signal(int number)
{
    handled += digest((unsigned)number) != 0;
}

static void repair(int number)
{
    count_signal(number);
    mprotect(guarded, (size_t)getpagesize(), PROT_READ | PROT_WRITE);
}

static void jump_back(int number)
{
    siglongjmp(way_back, number);
}

static void handle(int number, void (*handler)(int))
{
    struct sigaction action = {.sa_flags = SA_RESTART};
    action.sa_handler = handler;
    sigaction(number, &action, NULL);
}

static void *send_signals(void *receiver)
{
    for (int i = 0; i < ROUNDS; i++) {
        pthread_kill(*(pthread_t *)receiver, SIGUSR1);
        while (handled <= i)
            usleep(1000);
    }
    return NULL;
}

static void signals(void)
{
    pthread_t sender, self = pthread_self();
    handle(SIGUSR1, count_signal);
    pthread_create(&sender, NULL, send_signals, &self);
    for (unsigned expected = digest(2); handled < ROUNDS;) {
        if (digest(2) != expected)
            SAY("a signal changed a result\n");
    }
    pthread_join(sender, NULL);
    SAY("%d from a thread\n", handled);

    handle(SIGSEGV, repair);
    handle(SIGBUS, repair);
    for (int i = 0; i < ROUNDS; i++) {
        guarded = mmap(NULL, (size_t)getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
        *(volatile char *)guarded += 5;
        raise(SIGUSR1);
        SAY("stored %d, handled %d\n", *guarded, handled);
    }
}

KEEP static void descend(int depth, int by_signal)
{
    if (depth)
        descend(depth - 1, by_signal);
    else
        by_signal ? (void)raise(SIGUSR1) : siglongjmp(way_back, 1);
    SAY("came back\n");
}

static void jumps(void)
{
    handle(SIGUSR1, jump_back);
    for (volatile int i = 0; i < ROUNDS; i++) {
        if (!sigsetjmp(way_back, 1))
            descend(3, i % 2);
        SAY("landed with %u\n", digest((unsigned)i));
    }
}

static void children(void)
{
    for (unsigned i = 0; i < ROUNDS; i++) {
        int status = -1;
        pid_t child = fork();
        if (child == 0 && i % 2)
            execl(arguments[0], arguments[0], "jumps", (char *)NULL);
        if (child == 0)
            _exit((int)(digest(i) % 100));
        int has_ended = waitpid(child, &status, 0) == child;
        SAY("child %d, status %#x\n", has_ended, status);
    }
}

static void exec(void)
{
    SAY("before %u\n", digest(3));
    execl(arguments[0], arguments[0], "children", (char *)NULL);
}

/* The daemon works once both of its forebears have exited. */
static void daemonise(void)
{
    int ends[2];
    char byte;
    pipe(ends);
    if (fork() != 0)
        return;
    if (fork() == 0) {
        close(ends[1]);
        while (read(ends[0], &byte, 1) != 0) {
        }
        SAY("the daemon has %u\n", digest(4));
    }
    _exit(0);
}

static void libraries(void)
{
    for (int i = 0; i < ROUNDS; i++) {
        void *library = dlopen(arguments[2], RTLD_NOW);
        SAY("plugin %d\n", ((int (*)(int))dlsym(library, "plugin_entry"))(i));
        dlclose(library);
    }
}

static void generated_code(void)
{
    size_t size = (size_t)getpagesize();
    char *page = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    for (uint32_t value = 1; value <= ROUNDS; value++) {
#if defined(__x86_64__)
        uint32_t code[] = {0xb8 | value << 8, 0xc300}; /* mov $value, %eax; ret */
#elif defined(__aarch64__)
        uint32_t code[] = {0x52800000 | value << 5, 0xd65f03c0}; /* mov w0, value; ret */
#else
        uint32_t code[] = {0xe3a00000 | value, 0xe12fff1e}; /* mov r0, value; bx lr */
#endif
        mprotect(page, size, PROT_READ | PROT_WRITE);
        memcpy(page, code, sizeof code);
        mprotect(page, size, PROT_READ | PROT_EXEC);
#ifdef __APPLE__
        void (*invalidate)(void *, size_t) = dlsym(RTLD_DEFAULT, "sys_icache_invalidate");
        if (invalidate)
            invalidate(page, sizeof code);
#else
        __builtin___clear_cache(page, page + sizeof code);
#endif
        SAY("generated %d\n", ((int (*)(void))page)());
    }
}

#if defined(__linux__) && defined(__x86_64__)
#include <sched.h>
#include <sys/rseq.h>

static long counter;

/* The kernel restarts the three instructions between 1 and 2 if another thread comes between them. */
static void *add_without_a_lock(void *unused)
{
    struct rseq *area = (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);
    for (int i = 0; i < 2 * HOT; i++) {
        __asm__ volatile(".pushsection .data\n.balign 32\n9: .long 0, 0\n.quad 1f, 2f - 1f, 3f\n.popsection\n"
                         "0: lea 9b(%%rip), %%rax\nmov %%rax, %0\n"
                         "1: mov %1, %%rax\ninc %%rax\nmov %%rax, %1\n2:\n"
                         ".pushsection .aborts, \"ax\"\n.long 0x53053053\n3: jmp 0b\n.popsection"
                         : "=m"(area->rseq_cs), "+m"(counter)
                         :
                         : "rax", "cc");
    }
    return unused;
}

static void restartable_sequences(void)
{
    cpu_set_t one_cpu = {0};
    pthread_t other;
    CPU_SET(sched_getcpu(), &one_cpu);
    sched_setaffinity(0, sizeof one_cpu, &one_cpu);
    pthread_create(&other, NULL, add_without_a_lock, NULL);
    add_without_a_lock(NULL);
    pthread_join(other, NULL);
    SAY("counter %ld\n", counter);
}
#endif

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*check)(void);
    } checks[] = {
        {"timeouts", timeouts},
        {"signals", signals},
        {"jumps", jumps},
        {"children", children},
        {"exec", exec},
        {"daemon", daemonise},
        {"libraries", libraries},
        {"generated", generated_code},
#if defined(__linux__) && defined(__x86_64__)
        {"rseq", restartable_sequences},
#endif
    };
    pthread_t busy;
    arguments = argv;
    for (unsigned i = 0; i < HOT; i++)
        USE(digest(i));
    pthread_create(&busy, NULL, keep_busy, NULL);
    for (size_t i = 0; argc > 1 && i < sizeof checks / sizeof *checks; i++) {
        if (strcmp(argv[1], checks[i].name) == 0)
            checks[i].check();
    }
    finished = 1;
    pthread_join(busy, NULL);
    done();
    return 0;
}
