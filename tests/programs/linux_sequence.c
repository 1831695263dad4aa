/* Two threads on one CPU each add 1 to `counter` 50 times, in an x86-64 restartable sequence of three instructions. The
 * two instructions at `announcing` lead into it, and an abort goes back to them. Exits with `counter`. */
#include "program.h"

#include <sched.h>
#include <sys/rseq.h>

long counter;
void add_one(volatile void *marker);

#ifdef __x86_64__
__asm__(".pushsection .data\n.balign 32\n9: .long 0, 0\n.quad 1f, 2f - 1f, 3f\n.text\n"
        ".globl add_one, announcing\nadd_one:\nannouncing: lea 9b(%rip), %rax\nmov %rax, (%rdi)\n"
        "1: mov counter(%rip), %rax\ninc %rax\nmov %rax, counter(%rip)\n2: ret\n"
        ".long 0x53053053\n3: jmp announcing\n.popsection");
#endif

static void *add(void *unused)
{
    struct rseq *area = (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);
    for (int i = 0; i < 50; i++)
        add_one(&area->rseq_cs);
    return unused;
}

int main(void)
{
    cpu_set_t one_cpu = {0};
    pthread_t other;
    CPU_SET(sched_getcpu(), &one_cpu);
    sched_setaffinity(0, sizeof one_cpu, &one_cpu);
    pthread_create(&other, NULL, add, NULL);
    add(NULL);
    pthread_join(other, NULL);
    return (int)counter;
}
