/* Prints a Darwin process's state, resident bytes, seconds of CPU and number of descriptors. */
#include "program.h"

#ifdef __APPLE__
#include <libproc.h>
#include <mach/mach_time.h>
#include <sys/sysctl.h>

int main(int argc, char **argv)
{
    static struct proc_fdinfo descriptors[16384];
    int pid = number_argument(argc, argv, 1, 0), name[] = {CTL_KERN, KERN_PROC, KERN_PROC_PID, pid};
    struct kinfo_proc process;
    struct proc_taskinfo task = {0};
    mach_timebase_info_data_t tick;
    size_t size = sizeof process;
    if (sysctl(name, 4, &process, &size, NULL, 0) != 0 || size == 0)
        return puts("X") < 0;
    mach_timebase_info(&tick);
    proc_pidinfo(pid, PROC_PIDTASKINFO, 0, &task, sizeof task);
    size = (size_t)proc_pidinfo(pid, PROC_PIDLISTFDS, 0, descriptors, sizeof descriptors);
    unsigned long long milliseconds = (task.pti_total_user + task.pti_total_system) * tick.numer / tick.denom / 1000000;
    int state = process.kp_proc.p_stat;
    printf("%c %llu %llue-3 %zu\n",
           state == SSTOP   ? 'T'
           : state == SZOMB ? 'Z'
                            : 'R',
           task.pti_resident_size, milliseconds, size / sizeof *descriptors);
    return 0;
}
#endif
