/* Threads, locks and dispatch queues. */
#include "internal.h"

#include "../queue_layout.h"

#include <dispatch/dispatch.h>

enum {
    DEFAULT_STACK = 512 << 10,
    WAKE_ONE = 1,
    WAKE_ALL = 0x101,
    THREAD_RETURN = 4,
    REQUEST_THREADS = 0x20
};
enum {
    UNLOCKED,
    LOCKED,
    CONTENDED
};

void thread_start(void);
void start_wqthread(void);
int __bsdthread_register(void (*start)(void), void (*worker_start)(void), size_t queue_slot, struct pthread *self);
int __bsdthread_create(void *(*function)(void *), void *argument, void *stack, struct pthread *thread);
_Noreturn void __bsdthread_terminate(void *stack, size_t size, unsigned port, unsigned *finished);
int __workq_kernreturn(int operation);
int __proc_info(int call, int pid, int flavor, int argument, const void *buffer, size_t size);
int __ulock_wait(unsigned operation, unsigned *word, unsigned value, unsigned microseconds);
int __ulock_wake(unsigned operation, unsigned *word);

#define EXCHANGE(word, value) __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST)
#define LOAD(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)

const struct queue_offsets dispatch_queue_offsets = QUEUE_OFFSETS;
static struct dispatch_queue_s the_main_queue = {.serial_number = 1, .label = "com.apple.main-thread", .width = 1};
static struct dispatch_queue_s global_queue = {
    .serial_number = 10, .label = "com.apple.root.default-qos", .width = 0xfff};

void threads_start(void)
{
    static struct pthread first = {.self = &first, .queue = &the_main_queue};
    __bsdthread_register(thread_start, start_wqthread, offsetof(struct pthread, queue), &first);
    first.id = __thread_selfid();
}

pthread_t pthread_self(void)
{
    pthread_t self;
#if defined(__arm64__)
    __asm__("mrs %0, tpidrro_el0" : "=r"(self));
#elif defined(__x86_64__)
    __asm__("movq %%gs:0, %0" : "=r"(self));
#else
    __asm__("mrc p15, 0, %0, c13, c0, 3" : "=r"(self));
#endif
    return self;
}

int pthread_equal(pthread_t first, pthread_t second)
{
    return first == second;
}

void _pthread_start(struct pthread *self)
{
    self->id = __thread_selfid();
    pthread_exit(self->function(self->argument));
}

/* The stack has a guard page below it. */
int pthread_create(pthread_t *result, const pthread_attr_t *attributes, void *(*function)(void *), void *argument)
{
    size_t page = (size_t)getpagesize(),
           size = page + ROUND_UP(attributes ? attributes->stack_size : DEFAULT_STACK, page);
    char *stack = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, VM_TAG(30), 0);
    struct pthread *thread = malloc(sizeof *thread);
    if (stack == MAP_FAILED || !thread) {
        free(thread);
        return EAGAIN;
    }
    mprotect(stack, page, PROT_NONE);
    *thread = (struct pthread){
        .self = thread, .function = function, .argument = argument, .stack = stack, .stack_size = size};
    *result = thread;
    thread->id = (unsigned)__bsdthread_create(function, argument, stack + size, thread);
    return 0;
}

void pthread_exit(void *result)
{
    struct pthread *self = pthread_self();
    self->result = result;
    __bsdthread_terminate(self->stack, self->stack_size, 0, &self->finished);
}

int pthread_join(pthread_t thread, void **result)
{
    while (!LOAD(&thread->finished))
        __ulock_wait(1, &thread->finished, 0, 0);
    if (result)
        *result = thread->result;
    if (thread->stack)
        free(thread);
    return 0;
}

/* A thread frees its own stack, so one that nobody joins leaves only its record behind. */
int pthread_detach(pthread_t thread)
{
    return thread ? 0 : ESRCH;
}

int pthread_setname_np(const char *name)
{
    return __proc_info(5, getpid(), 2, 0, name, strlen(name)) ? errno : 0;
}

int pthread_threadid_np(pthread_t thread, uint64_t *id)
{
    *id = (thread ? thread : pthread_self())->id;
    return 0;
}

int pthread_attr_init(pthread_attr_t *attributes)
{
    *attributes = (pthread_attr_t){DEFAULT_STACK, PTHREAD_CREATE_JOINABLE};
    return 0;
}

int pthread_attr_destroy(pthread_attr_t *attributes)
{
    return attributes ? 0 : EINVAL;
}

int pthread_attr_setstacksize(pthread_attr_t *attributes, size_t size)
{
    attributes->stack_size = size;
    return 0;
}

int pthread_attr_setdetachstate(pthread_attr_t *attributes, int state)
{
    attributes->detach_state = state;
    return 0;
}

int pthread_mutex_init(pthread_mutex_t *mutex, const void *attributes)
{
    (void)attributes;
    mutex->state = UNLOCKED;
    return 0;
}

int pthread_mutex_destroy(pthread_mutex_t *mutex)
{
    return mutex->state == UNLOCKED ? 0 : EBUSY;
}

int pthread_mutex_trylock(pthread_mutex_t *mutex)
{
    return __sync_bool_compare_and_swap(&mutex->state, UNLOCKED, LOCKED) ? 0 : EBUSY;
}

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    if (pthread_mutex_trylock(mutex))
        while (EXCHANGE(&mutex->state, CONTENDED) != UNLOCKED)
            __ulock_wait(1, &mutex->state, CONTENDED, 0);
    return 0;
}

int pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    if (EXCHANGE(&mutex->state, UNLOCKED) == CONTENDED)
        __ulock_wake(WAKE_ONE, &mutex->state);
    return 0;
}

int pthread_cond_init(pthread_cond_t *condition, const void *attributes)
{
    return pthread_mutex_init(condition, attributes);
}

int pthread_cond_destroy(pthread_cond_t *condition)
{
    return condition ? 0 : EINVAL;
}

/* A condition's state counts its signals. */
int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *deadline)
{
    unsigned seen = LOAD(&condition->state);
    int64_t left = 0;
    pthread_mutex_unlock(mutex);
    while (LOAD(&condition->state) == seen) {
        if (deadline) {
            struct timespec time;
            clock_gettime(CLOCK_REALTIME, &time);
            left = (int64_t)(deadline->tv_sec - time.tv_sec) * 1000000 + (deadline->tv_nsec - time.tv_nsec) / 1000;
            if (left <= 0)
                break;
        }
        __ulock_wait(1, &condition->state, seen, (unsigned)MIN(left, 1000000000));
    }
    pthread_mutex_lock(mutex);
    return LOAD(&condition->state) == seen ? ETIMEDOUT : 0;
}

int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex)
{
    return pthread_cond_timedwait(condition, mutex, NULL);
}

int pthread_cond_broadcast(pthread_cond_t *condition)
{
    __atomic_fetch_add(&condition->state, 1, __ATOMIC_SEQ_CST);
    __ulock_wake(WAKE_ALL, &condition->state);
    return 0;
}

int pthread_cond_signal(pthread_cond_t *condition)
{
    return pthread_cond_broadcast(condition);
}

int pthread_once(pthread_once_t *once, void (*function)(void))
{
    enum {
        WAITING,
        RUNNING,
        DONE
    };
    if (__sync_bool_compare_and_swap(&once->state, WAITING, RUNNING)) {
        function();
        EXCHANGE(&once->state, DONE);
        __ulock_wake(WAKE_ALL, &once->state);
    }
    while (LOAD(&once->state) != DONE)
        __ulock_wait(1, &once->state, RUNNING, 0);
    return 0;
}

int pthread_key_create(pthread_key_t *key, void (*destructor)(void *))
{
    static unsigned used;
    (void)destructor;
    *key = __atomic_fetch_add(&used, 1, __ATOMIC_SEQ_CST);
    return *key < sizeof pthread_self()->specific / sizeof(void *) ? 0 : EAGAIN;
}

void *pthread_getspecific(pthread_key_t key)
{
    return (void *)pthread_self()->specific[key];
}

int pthread_setspecific(pthread_key_t key, const void *value)
{
    pthread_self()->specific[key] = value;
    return 0;
}

struct job {
    struct job *next;
    dispatch_queue_t queue;
    void (*work)(void *);
    void *context;
};

static struct job *jobs;
static pthread_mutex_t jobs_lock;

dispatch_queue_t dispatch_get_global_queue(long priority, unsigned long flags)
{
    (void)priority, (void)flags;
    return &global_queue;
}

dispatch_queue_t dispatch_queue_create(const char *label, const void *attributes)
{
    static unsigned last_serial = 16;
    dispatch_queue_t queue = malloc(sizeof *queue);
    (void)attributes;
    *queue = (struct dispatch_queue_s){.serial_number = __atomic_add_fetch(&last_serial, 1, __ATOMIC_SEQ_CST),
                                       .width = 0xffe};
    queue->label = strdup(label ? label : "");
    return queue;
}

void dispatch_async_f(dispatch_queue_t queue, void *context, void (*work)(void *))
{
    struct job *job = malloc(sizeof *job), **last = &jobs;
    *job = (struct job){NULL, queue, work, context};
    pthread_mutex_lock(&jobs_lock);
    while (*last)
        last = &(*last)->next;
    *last = job;
    pthread_mutex_unlock(&jobs_lock);
    __workq_kernreturn(REQUEST_THREADS);
}

/* The kernel hands over a zeroed record at the top of the stack. */
void _pthread_wqthread(struct pthread *self)
{
    self->self = self;
    self->id = __thread_selfid();
    pthread_mutex_lock(&jobs_lock);
    struct job *job = jobs;
    jobs = job->next;
    pthread_mutex_unlock(&jobs_lock);
    self->queue = job->queue;
    job->work(job->context);
    free(job);
    __workq_kernreturn(THREAD_RETURN);
    __builtin_trap();
}
