/* interrupted MODE ROUNDS: calls `probe` or `take` once in peace, and then `begin`. Calls it ROUNDS more times in each
 * of its `callers`, with the same registers each time and something in the way, and then `done`.
 *   jump:     `probe` faults, and the handler leaves by siglongjmp
 *   repair:   `probe` faults, and the handler mends the page and returns
 *   storm:    another thread sends signals meanwhile
 *   restart:  `take` waits in a system call, which signals break into and which the kernel restarts
 *   together: two threads wait in `take` at once, while a third runs `probe` */
#include "program.h"

#include <poll.h>
#include <setjmp.h>
#include <sys/mman.h>

#define SIZE 16384

#ifdef __APPLE__
#define X86_READ 0x2000003
#else
#define X86_READ 0
#endif

static char *page;
static sigjmp_buf back;
static int rounds, bytes[2];
static volatile int signals, made, is_over;
static pthread_t main_thread;
int callers = 1;

KEEP void begin(void)
{
}

KEEP void done(void)
{
}

KEEP char probe(const volatile char *address)
{
    return *address;
}

/* read(2), with the instruction in this function. */
KEEP void take(long descriptor, char *byte)
{
#if defined(__x86_64__)
    long number = X86_READ, one = 1;
    __asm__ volatile("syscall" : "+a"(number), "+d"(one) : "D"(descriptor), "S"(byte) : "rcx", "r11", "memory");
#elif defined(__i386__)
    long number = 3;
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(descriptor), "c"(byte), "d"(1) : "memory");
#elif defined(__aarch64__)
    register long x0 __asm__("x0") = descriptor, x1 __asm__("x1") = (long)byte, x2 __asm__("x2") = 1;
    register long x8 __asm__("x8") = 63, x16 __asm__("x16") = 3;
    __asm__ volatile("svc #0x80" : "+r"(x0), "+r"(x1) : "r"(x2), "r"(x8), "r"(x16) : "memory", "cc");
#else
    register long r0 __asm__("r0") = descriptor, r1 __asm__("r1") = (long)byte, r2 __asm__("r2") = 1;
    __asm__ volatile("push {r7}\n movs r7, #3\n mov r12, r7\n svc #0x80\n pop {r7}"
                     : "+r"(r0), "+r"(r1)
                     : "r"(r2)
                     : "r12", "memory", "cc");
#endif
}

static void leave(int number)
{
    siglongjmp(back, number);
}

static void repair(int number)
{
    USE(number);
    mprotect(page, SIZE, PROT_READ);
}

static void count(int number)
{
    USE(number);
    signals++;
}

static void signal_main_thread(void)
{
    int before = signals;
    pthread_kill(main_thread, SIGUSR1);
    while (signals == before && !is_over)
        poll(NULL, 0, 1);
}

/* Only a few for each call, or on a slow machine the handler would be all that ever runs. */
static void *storm(void *unused)
{
    for (int sent = 0; !is_over;) {
        if (sent < 3 * (made + 1)) {
            signal_main_thread();
            sent++;
        } else {
            poll(NULL, 0, 1);
        }
    }
    return unused;
}

/* The pauses only make it likely that the readers are asleep. */
static void *feed(void *unused)
{
    for (int i = 0; i < rounds; i++) {
        poll(NULL, 0, 3);
        if (callers == 1)
            signal_main_thread();
        probe(page);
        poll(NULL, 0, 3);
        USE(write(bytes[1], "xx", (size_t)callers));
    }
    return unused;
}

static void *take_all(void *unused)
{
    char byte;
    for (int i = 0; i < rounds; i++)
        take(bytes[0], &byte);
    return unused;
}

static void probe_guarded(void)
{
    if (!sigsetjmp(back, 1))
        probe(page);
}

static void handle(int number, void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(number, &action, NULL);
}

int main(int argc, char **argv)
{
    const char *mode = argv[1];
    int faults = strcmp(mode, "jump") == 0 || strcmp(mode, "repair") == 0;
    int probes = faults || strcmp(mode, "storm") == 0;
    pthread_t helper, second;
    char byte;
    rounds = number_argument(argc, argv, 2, 10);
    callers += strcmp(mode, "together") == 0;
    main_thread = pthread_self();
    page = mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE | MAP_ANON, -1, 0);
    handle(SIGSEGV, mode[0] == 'j' ? leave : repair);
    handle(SIGBUS, mode[0] == 'j' ? leave : repair);
    handle(SIGUSR1, count);
    if (pipe(bytes) != 0 || write(bytes[1], "x", 1) != 1)
        return 1;
    probe(page);
    take(bytes[0], &byte);
    begin();

    if (!faults)
        pthread_create(&helper, NULL, probes ? storm : feed, NULL);
    if (callers == 2)
        pthread_create(&second, NULL, take_all, NULL);
    for (made = 0; probes && made < rounds; made++) {
        if (faults)
            mprotect(page, SIZE, PROT_NONE);
        probe_guarded();
    }
    if (!probes)
        take_all(NULL);
    is_over = 1;
    if (callers == 2)
        pthread_join(second, NULL);
    if (!faults)
        pthread_join(helper, NULL);
    done();
    return 0;
}
