/* linux_lazy uffd | linux_lazy fuse FOLDER: `lazy` is memory of which only the first page is present. A thread of the
 * program itself supplies the rest, filled with 7s, so nothing can while it is stopped. Calls `mapped`, reads it all,
 * calls `filled`, and exits with 0. Exits with 77 if the system does not allow this. */
#include "program.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

enum {
    SIZE = 1 << 20,
    PAGE = 4096,
    FILE_NODE = 2,
    NOT_ALLOWED = 77,
};

char *lazy;
static char sevens[SIZE] __attribute__((aligned(PAGE)));
static int channel;

static void require(int condition)
{
    if (!condition)
        _exit(NOT_ALLOWED);
}

static void *serve_faults(void *unused)
{
    for (struct uffd_msg message; read(channel, &message, sizeof message) > 0;) {
        struct uffdio_copy copy = {
            .dst = message.arg.pagefault.address & -(uint64_t)PAGE, .src = (uintptr_t)sevens, .len = PAGE};
        ioctl(channel, UFFDIO_COPY, &copy);
    }
    return unused;
}

static void map_with_userfaultfd(void)
{
    channel = (int)syscall(SYS_userfaultfd, 0);
    lazy = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct uffdio_register range = {.range = {(uintptr_t)lazy, SIZE}, .mode = UFFDIO_REGISTER_MODE_MISSING};
    require(ioctl(channel, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0 &&
            ioctl(channel, UFFDIO_REGISTER, &range) == 0);
    pthread_create(&(pthread_t){0}, NULL, serve_faults, NULL);
}

static void answer(const struct fuse_in_header *request, int error, void *body, size_t size)
{
    struct fuse_out_header header = {sizeof header + size, -error, request->unique};
    USE(writev(channel, (struct iovec[]){{&header, sizeof header}, {body, size}}, 2));
}

static void *serve_files(void *unused)
{
    static uint64_t words[SIZE / 8];
    const struct fuse_in_header *request = (const void *)words;
    struct fuse_entry_out entry = {
        .nodeid = FILE_NODE, .attr_valid = 3600, .attr = {.ino = FILE_NODE, .size = SIZE, .mode = S_IFREG | 0644}};
    struct fuse_init_out terms = {.major = FUSE_KERNEL_VERSION, .minor = FUSE_KERNEL_MINOR_VERSION};
    while (read(channel, words, sizeof words) > 0) {
        if (request->opcode == FUSE_INIT)
            answer(request, 0, &terms, sizeof terms);
        else if (request->opcode == FUSE_LOOKUP)
            answer(request, 0, &entry, sizeof entry);
        else if (request->opcode == FUSE_OPEN)
            answer(request, 0, &(struct fuse_open_out){0}, sizeof(struct fuse_open_out));
        else if (request->opcode == FUSE_READ)
            answer(request, 0, sevens, ((const struct fuse_read_in *)(request + 1))->size);
        else
            answer(request, ENOSYS, NULL, 0);
    }
    return unused;
}

static void map_own_file_system(const char *folder)
{
    require(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    channel = open("/dev/fuse", O_RDWR);
    char text[4096];
    snprintf(text, sizeof text, "fd=%d,rootmode=40000,user_id=%d,group_id=%d", channel, getuid(), getgid());
    require(channel >= 0 && mount("lazy", folder, "fuse", 0, text) == 0);
    pthread_create(&(pthread_t){0}, NULL, serve_files, NULL);
    snprintf(text, sizeof text, "%s/file", folder);
    int file = open(text, O_RDONLY);
    lazy = mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
}

KEEP void mapped(void)
{
    USE(lazy);
}

KEEP void filled(void)
{
    USE(lazy);
}

int main(int argc, char **argv)
{
    memset(sevens, 7, sizeof sevens);
    if (argc > 2)
        map_own_file_system(argv[2]);
    else
        map_with_userfaultfd();
    USE(lazy[0]);
    mapped();
    /* This needs the address space, which a debugger's waiting read must not keep locked. */
    munmap(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), PAGE);
    int differs = memcmp(lazy, sevens, SIZE) != 0;
    filled();
    return differs;
}
