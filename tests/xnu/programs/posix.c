/* Uses most of the stand-in libSystem. What it prints must not depend on the system that runs it.
 * Usage: posix PLUGIN */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int seven = 7;
static const char *const words[] = {"rebased", "pointers"};
static int constructed;

__attribute__((constructor)) static void construct(void)
{
    constructed = seven;
}

static int compare(const void *first, const void *second)
{
    return *(const int *)first - *(const int *)second;
}

static void compute(void)
{
    int *numbers = malloc(200 * sizeof *numbers);
    uint64_t hash = 14695981039346656037u;
    for (int i = 0; i < 200; i++)
        numbers[i] = (i * 7919 - 40000) % (1000 + seven);
    qsort(numbers, 200, sizeof *numbers, compare);
    for (int i = 0; i < 200; i++)
        hash = (hash ^ (uint64_t)(numbers[i] < 0 ? -numbers[i] : numbers[i] / seven)) * 1099511628211u;
    free(numbers);
    printf("%s %s %d [%5d|%-4s|%04x|%c] %.3f %llu\n", words[seven - 7], words[seven - 6], constructed, -seven, "ab",
           255, 'z', seven / 3.0, (unsigned long long)hash / 1000);
}

/* More mappings than the model shows its CPU at once. */
static void use_many_mappings(void)
{
    static int *pages[300];
    int sum = 0;
    for (int i = 0; i < 300; i++)
        pages[i] = mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 300; i++)
        *pages[i] += i;
    for (int i = 0; i < 300; i++)
        sum += i & 1 ? *pages[i]++ : -*pages[i];
    printf("mappings %d\n", sum);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Thread_local int own = 100;
static atomic_int atomic_total;
static int total, arrived;

static void *work(void *argument)
{
    pthread_mutex_lock(&lock);
    arrived++;
    pthread_cond_broadcast(&changed);
    while (arrived < 4)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    for (int i = 0; i < 500; i++) {
        pthread_mutex_lock(&lock);
        total++;
        pthread_mutex_unlock(&lock);
        atomic_total++;
    }
    own += *(int *)argument;
    *(int *)argument = own;
    return argument;
}

static void run_threads(void)
{
    pthread_t threads[4];
    int values[4] = {1, 2, 3, 4}, sum = 0;
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, work, &values[i]);
    for (int i = 0; i < 4; i++) {
        void *result;
        pthread_join(threads[i], &result);
        sum += *(int *)result;
    }
    printf("threads %d %d %d %d\n", total, atomic_total, sum, own);
}

static char alternate[1 << 17];
static char *page;
static volatile sig_atomic_t on_alternate, repaired, ticks;
static sigjmp_buf escape;

static void repair(int number, siginfo_t *info, void *context)
{
    (void)number, (void)context;
    on_alternate = (uintptr_t)&number - (uintptr_t)alternate < sizeof alternate;
    if (!info->si_addr)
        siglongjmp(escape, 5);
    repaired = (int)((char *)info->si_addr - page);
    mprotect(page, 0x4000, PROT_READ | PROT_WRITE);
}

static void tick(int number)
{
    ticks += number == SIGALRM ? 1 : 10;
}

static void take_signals(void)
{
    struct sigaction action = {.sa_flags = SA_SIGINFO | SA_ONSTACK};
    action.sa_sigaction = repair;
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGBUS, &action, NULL);
    page = mmap(NULL, 0x4000, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ((volatile char *)page)[40] += (char)seven;
    int jumped = sigsetjmp(escape, 1);
    if (!jumped)
        *(volatile char *)(uintptr_t)(seven - 7) = 1;
    printf("faults %d %d %d %d\n", repaired, page[40], on_alternate, jumped);

    sigset_t set, none;
    sigemptyset(&none);
    sigemptyset(&set);
    sigaddset(&set, SIGALRM);
    signal(SIGALRM, tick);
    signal(SIGUSR1, tick);
    raise(SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000}, NULL);
    int result = sigsuspend(&none);
    printf("signals %d %d %d\n", ticks, result, errno == EINTR);
}

static void load(const char *path)
{
    for (int i = 0; i < 2; i++) {
        void *library = dlopen(path, RTLD_NOW);
        int (*measure)(const char *) = (int (*)(const char *))dlsym(library, "measure");
        printf("plugin %d %d\n", measure("four"), !dlsym(library, "absent"));
        dlclose(library);
    }
    printf("missing %d\n", !dlopen("/no/such/library", RTLD_NOW) && dlerror());
}

static void have_children(char *self)
{
    int ends[2], status;
    char text[32] = "";
    fflush(stdout);
    if (pipe(ends))
        abort();
    if (!fork()) {
        dup2(ends[1], 1);
        execve(self, (char *[]){self, NULL}, (char *[]){"WORD=child", NULL});
        abort();
    }
    ssize_t count = read(ends[0], text, sizeof text - 1);
    wait(&status);
    printf("%s %d %d\n", text, (int)count, WEXITSTATUS(status));
    fflush(stdout);
    if (!fork())
        abort();
    wait(&status);
    printf("aborted %d\n", WTERMSIG(status) == SIGABRT);
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return printf("%s", getenv("WORD"));
    compute();
    use_many_mappings();
    run_threads();
    take_signals();
    load(argv[1]);
    have_children(argv[0]);
    return 42;
}
