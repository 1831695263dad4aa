/* Descriptors and memory. Each descriptor is a host one, which is polled first so that the model never blocks. */
#include "syscall.h"

#include "../guest/loader_calls.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/event.h>

enum {
    CHUNK = 4096,
    MAX_READ = 1 << 16
};

static int host_fd(const struct thread *thread, uint64_t fd)
{
    return (uint32_t)fd < MAX_FILES ? thread->task->proc->files[(uint32_t)fd].host : -1;
}

static int64_t or_errno(int64_t result)
{
    return result < 0 ? -errno : result;
}

static short readiness(int fd, short events)
{
    struct pollfd entry = {.fd = fd, .events = events};
    poll(&entry, 1, 0);
    return entry.revents;
}

static void watch(struct call *call, int fd, short events)
{
    call->fds[call->fd_count].fd = fd;
    call->fds[call->fd_count++].events = events;
}

static int64_t sleep_on(struct thread *thread, int fd, short events)
{
    if (fcntl(fd, F_GETFL) & O_NONBLOCK)
        return thread->call.progress ? (int64_t)thread->call.progress : -EAGAIN;
    watch(&thread->call, fd, events);
    thread->call.loops = thread->call.restartable = true;
    return CALL_SLEEPS;
}

static int64_t sys_read(struct thread *thread, const uint64_t *argument)
{
    static uint8_t bytes[MAX_READ];
    int fd = host_fd(thread, argument[0]);
    uint64_t size = MIN(argument[2], sizeof bytes);
    if (fd < 0)
        return -EBADF;
    if (vm_check(&thread->task->map, argument[1], size, VM_PROT_WRITE) != KERN_SUCCESS)
        return -EFAULT;
    if (size && !readiness(fd, POLLIN))
        return sleep_on(thread, fd, POLLIN);
    ssize_t count = read(fd, bytes, size);
    if (count > 0)
        copyout(&thread->task->map, argument[1], bytes, (uint64_t)count);
    return or_errno(count);
}

/* A terminal that polls as writable may have room for one byte only, and its reader may be the debugger. */
static ssize_t write_without_blocking(int fd, const void *bytes, size_t size)
{
    if (!isatty(fd))
        return write(fd, bytes, size);
    int flags = fcntl(fd, F_GETFL);
    fcntl(fd, F_SETFL, flags | O_NONBLOCK);
    ssize_t count = write(fd, bytes, size);
    fcntl(fd, F_SETFL, flags);
    return count;
}

static int64_t sys_write(struct thread *thread, const uint64_t *argument)
{
    struct call *call = &thread->call;
    int fd = host_fd(thread, argument[0]);
    if (fd < 0)
        return -EBADF;
    while (call->progress < argument[2]) {
        uint8_t bytes[CHUNK];
        uint64_t size = MIN(argument[2] - call->progress, sizeof bytes);
        short ready = readiness(fd, POLLOUT);
        if (!copyin(&thread->task->map, argument[1] + call->progress, bytes, size))
            return -EFAULT;
        if (ready & POLLERR && !isatty(fd)) {
            signal_post(thread->task->proc, NULL, D_SIGPIPE);
            return -EPIPE;
        }
        ssize_t count = ready ? write_without_blocking(fd, bytes, size) : -1;
        if (count < 0)
            return !ready || errno == EAGAIN ? sleep_on(thread, fd, POLLOUT) : -errno;
        call->progress += (uint64_t)count;
    }
    return (int64_t)call->progress;
}

static int64_t sys_poll(struct thread *thread, const uint64_t *argument)
{
    struct call *call = &thread->call;
    struct pollfd entries[COUNT(call->fds)]; /* Darwin's layout and bits are the host's. */
    uint32_t count = (uint32_t)argument[1];
    int ready = 0, timeout = (int)argument[2];
    if (count > COUNT(entries))
        return -EINVAL;
    if (!copyin(&thread->task->map, argument[0], entries, count * sizeof *entries))
        return -EFAULT;
    if (!call->slept && timeout >= 0)
        call->deadline = now() + (uint64_t)timeout * MILLISECOND;
    for (struct pollfd *entry = entries; entry < entries + count; entry++) {
        int fd = host_fd(thread, (uint64_t)entry->fd);
        entry->revents = entry->fd < 0 ? 0 : fd < 0 ? POLLNVAL : readiness(fd, entry->events);
        ready += entry->revents != 0;
        if (fd >= 0)
            watch(call, fd, entry->events);
    }
    if (!ready && now() < call->deadline)
        return CALL_SLEEPS;
    return copyout(&thread->task->map, argument[0], entries, count * sizeof *entries) ? ready : -EFAULT;
}

/* Takes over a host descriptor, as the lowest free one from `lowest`. */
static int64_t install(struct proc *proc, int host, int lowest, bool close_on_exec)
{
    if (host < 0)
        return -errno;
    for (int fd = MAX(lowest, 0); fd < MAX_FILES; fd++) {
        if (proc->files[fd].host < 0) {
            proc->files[fd] = (struct file){host, close_on_exec};
            return fd;
        }
    }
    close(host);
    return -EMFILE;
}

static int64_t sys_kqueue(struct thread *thread, const uint64_t *argument)
{
    (void)argument;
    return install(thread->task->proc, host_fd_adopt(epoll_create1(0)), 0, true);
}

static int change_watch(const struct thread *thread, int queue, uint64_t address)
{
    uint64_t change[2]; /* the descriptor; then the filter, with the flags above it */
    if (!copyin_words(thread, address, change, 2))
        return EFAULT;
    struct epoll_event event = {.events = EPOLLIN, .data.u64 = change[0]};
    int operation = change[1] >> 16 & EV_DELETE ? EPOLL_CTL_DEL : EPOLL_CTL_ADD;
    return epoll_ctl(queue, operation, host_fd(thread, change[0]), &event) && errno != EEXIST ? errno : 0;
}

/* The changes are made before the sleep, which any wake-up ends with EINTR: kqueue_scan_continue. */
static int64_t sys_kevent(struct thread *thread, const uint64_t *argument)
{
    int queue = host_fd(thread, argument[0]);
    for (int i = 0; i < (int)argument[2] && !thread->call.slept; i++) {
        int error = change_watch(thread, queue, argument[1] + (unsigned)i * (8 + 3 * thread->task->machine->word));
        if (error)
            return -error;
    }
    struct epoll_event event;
    int count = (int)argument[4] ? epoll_wait(queue, &event, 1, 0) : 0;
    if (count > 0)
        return copyout_words(thread, argument[3], (uint64_t[]){event.data.u64, (uint16_t)EVFILT_READ}, 2) ? 1 : -EFAULT;
    if (count < 0 || !(int)argument[4])
        return or_errno(count);
    watch(&thread->call, queue, POLLIN);
    return CALL_SLEEPS;
}

static int64_t sys_hang(struct thread *thread, const uint64_t *argument)
{
    int fd = host_fd(thread, argument[0]);
    thread->call.is_uninterruptible = true;
    return readiness(fd, POLLIN) ? 0 : sleep_on(thread, fd, POLLIN);
}

static bool path_argument(const struct thread *thread, uint64_t address, char path[PATH_MAX])
{
    char given[PATH_MAX];
    return copyin_text(&thread->task->map, address, given, sizeof given) && proc_path(thread->task->proc, given, path);
}

/* bsd/sys/fcntl.h, then the host's. */
static const int open_flags[][2] = {{1, O_WRONLY},    {2, O_RDWR},      {4, O_NONBLOCK}, {8, O_APPEND},
                                    {0x200, O_CREAT}, {0x400, O_TRUNC}, {0x800, O_EXCL}, {0x1000000, O_CLOEXEC}};

static int convert_flags(int flags, bool to_host)
{
    int converted = 0;
    for (size_t i = 0; i < COUNT(open_flags); i++)
        if (flags & open_flags[i][!to_host])
            converted |= open_flags[i][to_host];
    return converted;
}

static int64_t sys_open(struct thread *thread, const uint64_t *argument)
{
    char path[PATH_MAX];
    int flags = convert_flags((int)argument[1], true);
    if (!path_argument(thread, argument[0], path))
        return -EFAULT;
    int fd = host_fd_adopt(open(path, flags | O_NOCTTY | O_NONBLOCK, (mode_t)argument[2]));
    if (fd >= 0)
        fcntl(fd, F_SETFL, flags);
    return install(thread->task->proc, fd, 0, flags & O_CLOEXEC);
}

static int64_t sys_close(struct thread *thread, const uint64_t *argument)
{
    if (host_fd(thread, argument[0]) < 0)
        return -EBADF;
    proc_close(thread->task->proc, (int)argument[0]);
    return 0;
}

static int64_t sys_dup(struct thread *thread, const uint64_t *argument)
{
    return install(thread->task->proc, host_fd_copy(host_fd(thread, argument[0])), 0, false);
}

static int64_t sys_dup2(struct thread *thread, const uint64_t *argument)
{
    int fd = host_fd(thread, argument[0]);
    if (fd < 0 || (uint32_t)argument[1] >= MAX_FILES)
        return -EBADF;
    proc_give_file(thread->task->proc, (int)argument[1], host_fd_copy(fd));
    return (int)argument[1];
}

static int64_t sys_pipe(struct thread *thread, const uint64_t *argument)
{
    int ends[2];
    (void)argument;
    if (pipe(ends))
        return -errno;
    int64_t reader = install(thread->task->proc, host_fd_adopt(ends[0]), 0, false);
    int64_t writer = install(thread->task->proc, host_fd_adopt(ends[1]), 0, false);
    thread->call.second_result = (uint64_t)writer;
    return writer < 0 ? writer : reader;
}

static int64_t sys_fcntl(struct thread *thread, const uint64_t *argument)
{
    struct proc *proc = thread->task->proc;
    int fd = host_fd(thread, argument[0]);
    if (fd < 0)
        return -EBADF;
    switch ((int)argument[1]) { /* These five have the host's numbers. */
    case F_DUPFD:
        return install(proc, host_fd_copy(fd), (int)argument[2], false);
    case F_GETFD:
        return proc->files[(int)argument[0]].close_on_exec;
    case F_SETFD:
        proc->files[(int)argument[0]].close_on_exec = argument[2] & 1;
        return 0;
    case F_GETFL:
        return convert_flags(fcntl(fd, F_GETFL), false);
    case F_SETFL:
        return or_errno(fcntl(fd, F_SETFL, convert_flags((int)argument[2], true)));
    default:
        return -EINVAL;
    }
}

/* Only enough for isatty. */
static int64_t sys_ioctl(struct thread *thread, const uint64_t *argument)
{
    int fd = host_fd(thread, argument[0]);
    return fd < 0 ? -EBADF : isatty(fd) ? 0 : -ENOTTY;
}

static int64_t sys_lseek(struct thread *thread, const uint64_t *argument)
{
    int fd = host_fd(thread, argument[0]);
    return fd < 0 ? -EBADF : or_errno(lseek(fd, long_argument(thread, argument[1]), (int)argument[2]));
}

static int64_t sys_unlink(struct thread *thread, const uint64_t *argument)
{
    char path[PATH_MAX];
    return path_argument(thread, argument[0], path) ? or_errno(unlink(path)) : -EFAULT;
}

static int64_t sys_access(struct thread *thread, const uint64_t *argument)
{
    char path[PATH_MAX];
    return path_argument(thread, argument[0], path) ? or_errno(access(path, (int)argument[1])) : -EFAULT;
}

static int64_t sys_chdir(struct thread *thread, const uint64_t *argument)
{
    char path[PATH_MAX];
    return path_argument(thread, argument[0], path) ? -proc_chdir(thread->task->proc, path) : -EFAULT;
}

static int64_t sys_getcwd(struct thread *thread, const uint64_t *argument)
{
    const char *directory = thread->task->proc->directory;
    if (strlen(directory) >= argument[1])
        return -ERANGE;
    return copyout(&thread->task->map, argument[0], directory, strlen(directory) + 1) ? 0 : -EFAULT;
}

/* A file is copied, so only anonymous memory is really shared. For that, the descriptor carries the tag. */
static int64_t sys_mmap(struct thread *thread, const uint64_t *argument)
{
    enum {
        SHARED = 1,
        FIXED = 0x10,
        JIT = 0x800,
        ANONYMOUS = 0x1000
    };
    struct vm_map *map = &thread->task->map;
    uint64_t start = ROUND_DOWN(argument[0], map->page), size = ROUND_UP(argument[1], map->page), flags = argument[3];
    vm_prot_t protection = argument[2] & VM_PROT_ALL;
    int fd = (int)argument[4];
    if (!size || size > map->limit || start > map->limit || (flags & FIXED && start != argument[0]))
        return -EINVAL;
    if (!(flags & ANONYMOUS) && host_fd(thread, argument[4]) < 0)
        return -EBADF;
    if (protection & VM_PROT_EXECUTE && protection & VM_PROT_WRITE && thread->task->machine != &machine_x86_64 &&
        !(flags & JIT))
        return -EACCES;
    if (!(flags & FIXED))
        start = vm_find_space(map, start, size);
    if (start < map->lowest_free)
        return -ENOMEM;
    if (flags & FIXED)
        vm_remove(map, start, size);
    struct region *region = vm_enter(map, start, size, protection ? protection | VM_PROT_READ : 0,
                                     flags & ANONYMOUS && fd != -1 ? (unsigned)fd >> 24 : 0);
    if (!region)
        return -ENOMEM;
    region->object->shared = flags & SHARED;
    if (!(flags & ANONYMOUS) &&
        pread(host_fd(thread, argument[4]), region->object->bytes, size, (off_t)argument[5]) < 0) {
        vm_remove(map, start, size);
        return -EINVAL;
    }
    struct proc *proc = thread->task->proc;
    if (proc->memory_limit && (proc->footprint += size) > proc->memory_limit)
        proc_exit(proc, D_SIGKILL); /* memorystatus_do_kill, which posts no signal */
    return (int64_t)start;
}

static int64_t sys_munmap(struct thread *thread, const uint64_t *argument)
{
    struct vm_map *map = &thread->task->map;
    if (argument[0] % map->page || !argument[1] || (argument[0] | argument[1]) >> 47)
        return -EINVAL;
    vm_remove(map, argument[0], ROUND_UP(argument[1], map->page));
    return 0;
}

static int64_t sys_mprotect(struct thread *thread, const uint64_t *argument)
{
    vm_prot_t protection = argument[2] & VM_PROT_ALL;
    if (argument[0] % thread->task->map.page)
        return -EINVAL;
    kern_return_t result =
        protect_checked(thread->task, argument[0], argument[1], protection ? protection | VM_PROT_READ : 0, false);
    return result == KERN_SUCCESS ? 0 : result == KERN_PROTECTION_FAILURE ? -EACCES : -ENOMEM;
}

const struct syscall file_syscalls[] = {
    {3, sys_read},        {4, sys_write},
    {5, sys_open},        {6, sys_close},
    {10, sys_unlink},     {12, sys_chdir},
    {33, sys_access},     {41, sys_dup},
    {42, sys_pipe},       {54, sys_ioctl},
    {73, sys_munmap},     {74, sys_mprotect},
    {90, sys_dup2},       {92, sys_fcntl},
    {197, sys_mmap},      {199, sys_lseek},
    {230, sys_poll},      {362, sys_kqueue},
    {363, sys_kevent},    {396, sys_read},
    {397, sys_write},     {398, sys_open},
    {399, sys_close},     {SYS_GETCWD, sys_getcwd},
    {SYS_HANG, sys_hang}, {0},
};
