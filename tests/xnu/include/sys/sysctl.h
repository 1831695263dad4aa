/* Darwin's sysctl. */
#ifndef XNU_SYS_SYSCTL_H
#define XNU_SYS_SYSCTL_H

#include <stddef.h>
#include <sys/proc.h>

#define CTL_MAXNAME 12
#define CTL_KERN 1
#define KERN_ARGMAX 8
#define KERN_PROC 14
#define KERN_PROCARGS2 49
#define KERN_PROC_ALL 0
#define KERN_PROC_PID 1

struct _pcred {
    char pad1[80];
    uid_t p_ruid, p_svuid;
    gid_t p_rgid, p_svgid;
    char pad2[8];
};

struct _ucred {
    int32_t cr_ref;
    uid_t cr_uid;
    short cr_ngroups;
    gid_t cr_groups[16];
};

struct eproc {
    char pad1[16];
    struct _pcred e_pcred;
    struct _ucred e_ucred;
    char pad2[68];
    pid_t e_ppid, e_pgid;
    char pad3[80];
};

struct kinfo_proc {
    struct extern_proc kp_proc;
    struct eproc kp_eproc;
};

#define sysctl(...) xnu_sysctl(__VA_ARGS__)
int sysctl(int *name, unsigned length, void *old, size_t *old_size, void *new_value, size_t new_size);
int sysctlbyname(const char *name, void *old, size_t *old_size, void *new_value, size_t new_size);
int sysctlnametomib(const char *name, int *mib, size_t *length);

#endif
