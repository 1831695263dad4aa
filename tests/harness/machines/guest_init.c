/* The first process of an ARM Linux guest. It brings up the network at the address that the kernel's command line
 * gives, and becomes the agent. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <glob.h>
#include <net/if.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static void must(bool holds, const char *what)
{
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static void bring_up(int fd, const char *interface, const char *address)
{
    struct ifreq request = {0};
    struct sockaddr_in where = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address)};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", interface);
    memcpy(&request.ifr_addr, &where, sizeof where);
    must(ioctl(fd, SIOCSIFADDR, &request) == 0, interface);
    request.ifr_flags = IFF_UP;
    must(ioctl(fd, SIOCSIFFLAGS, &request) == 0, interface);
}

int main(int argc, char **argv)
{
    must(argc == 3, "arguments");
    must(mount("proc", "/proc", "proc", 0, NULL) == 0 && mount("dev", "/dev", "devtmpfs", 0, NULL) == 0, "mount");
    must(mkdir("/dev/pts", 0755) == 0 && mount("pts", "/dev/pts", "devpts", 0, NULL) == 0, "mount");
    glob_t modules;
    must(glob("/modules/*", 0, NULL, &modules) == 0, "modules");
    for (size_t i = 0; i < modules.gl_pathc; i++)
        must(syscall(SYS_finit_module, open(modules.gl_pathv[i], O_RDONLY | O_CLOEXEC), "", 0) == 0, "module");

    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bring_up(fd, "lo", "127.0.0.1");
    bring_up(fd, "eth0", argv[1]);
    must(execv("/agent", argv) == 0, "/agent");
}
