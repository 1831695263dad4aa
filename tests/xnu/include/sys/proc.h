/* The process record of sysctl. Fields that the model leaves zero are padding here. */
#ifndef XNU_SYS_PROC_H
#define XNU_SYS_PROC_H

#include <stdint.h>
#include <sys/types.h>

#define MAXCOMLEN 16
#define SIDL 1
#define SRUN 2
#define SSLEEP 3
#define SSTOP 4
#define SZOMB 5
#define P_LP64 0x4
#define P_TRACED 0x800
#define P_WEXIT 0x2000
#define P_EXEC 0x4000
#define P_TRANSLATED 0x20000

struct extern_proc {
    struct {
        struct {
            long tv_sec;
            int32_t tv_usec;
        } __p_starttime;
    } p_un;
    char pad1[16];
    int p_flag;
    char p_stat;
    pid_t p_pid, p_oppid;
    char pad2[184];
    uint32_t p_sigignore, p_sigcatch;
    char pad3[3];
    char p_comm[MAXCOMLEN + 1];
    char pad4[36];
};
#define p_starttime p_un.__p_starttime

#endif
