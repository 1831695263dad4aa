/* handoff [ROUNDS]: two threads pass a byte to and fro through pipes, so that each one's `read` waits for the other.
 * Exits with 0 if every byte came back one greater. */
#include "program.h"

#ifdef __APPLE__
#define LABEL ".globl _blocking_call\n_blocking_call: "
#define X86_READ 0x2000003
#else
#define LABEL ".globl blocking_call\nblocking_call: "
#define X86_READ 0
#endif

static int there[2], back[2];

/* The system call itself is at the label `blocking_call`. arm64 has its number in x16 on Darwin, in x8 on Linux. */
KEEP static long read_byte(int fd, char *byte)
{
#if defined(__x86_64__)
    long result = X86_READ;
    long count = 1;
    __asm__ volatile(LABEL "syscall" : "+a"(result), "+d"(count) : "D"((long)fd), "S"(byte) : "rcx", "r11", "memory");
#elif defined(__i386__)
    long result = 3;
    __asm__ volatile(LABEL "int $0x80" : "+a"(result) : "b"(fd), "c"(byte), "d"(1) : "memory");
#elif defined(__aarch64__)
    register long result __asm__("x0") = fd;
    register char *buffer __asm__("x1") = byte;
    register long count __asm__("x2") = 1;
    __asm__ volatile("mov x16, #3\nmov x8, #63\n" LABEL "svc #0x80"
                     : "+r"(result), "+r"(buffer)
                     : "r"(count)
                     : "x8", "x16", "cc", "memory");
#else
    register long result __asm__("r0") = fd;
    register char *buffer __asm__("r1") = byte;
    register long count __asm__("r2") = 1;
    __asm__ volatile("mov r12, #3\n" LABEL "svc #0x80"
                     : "+r"(result), "+r"(buffer)
                     : "r"(count)
                     : "r12", "cc", "memory");
#endif
    return result;
}

static void *answer(void *unused)
{
    for (char byte; read_byte(there[0], &byte) == 1;) {
        byte++;
        write(back[1], &byte, 1);
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t other;
    if (pipe(there) || pipe(back))
        return 2;
    pthread_create(&other, NULL, answer, NULL);
    for (int round = 0; round < number_argument(argc, argv, 1, 10); round++) {
        char byte = (char)round;
        write(there[1], &byte, 1);
        if (read_byte(back[0], &byte) != 1 || byte != (char)(round + 1))
            return 1;
    }
    close(there[1]);
    return pthread_join(other, NULL);
}
