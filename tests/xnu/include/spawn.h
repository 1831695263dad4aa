/* Darwin's posix_spawn. Bit n of a signal set stands for Darwin's signal n. */
#ifndef XNU_SPAWN_H
#define XNU_SPAWN_H

#include <mach/machine.h>
#include <signal.h>
#include <sys/types.h>

typedef void *posix_spawnattr_t;
typedef void *posix_spawn_file_actions_t;

#define POSIX_SPAWN_RESETIDS 0x1
#define POSIX_SPAWN_SETPGROUP 0x2
#define POSIX_SPAWN_SETSIGDEF 0x4
#define POSIX_SPAWN_SETSIGMASK 0x8
#define POSIX_SPAWN_SETEXEC 0x40
#define POSIX_SPAWN_START_SUSPENDED 0x80
#define POSIX_SPAWN_SETSID 0x400
#define POSIX_SPAWN_CLOEXEC_DEFAULT 0x4000

#define posix_spawn(...) xnu_posix_spawn(__VA_ARGS__)
#define posix_spawnp(...) xnu_posix_spawnp(__VA_ARGS__)
#define posix_spawnattr_init(...) xnu_posix_spawnattr_init(__VA_ARGS__)
#define posix_spawnattr_destroy(...) xnu_posix_spawnattr_destroy(__VA_ARGS__)
#define posix_spawnattr_setflags(...) xnu_posix_spawnattr_setflags(__VA_ARGS__)
#define posix_spawnattr_setpgroup(...) xnu_posix_spawnattr_setpgroup(__VA_ARGS__)
#define posix_spawnattr_setsigmask(...) xnu_posix_spawnattr_setsigmask(__VA_ARGS__)
#define posix_spawnattr_setsigdefault(...) xnu_posix_spawnattr_setsigdefault(__VA_ARGS__)
#define posix_spawn_file_actions_init(...) xnu_posix_spawn_file_actions_init(__VA_ARGS__)
#define posix_spawn_file_actions_destroy(...) xnu_posix_spawn_file_actions_destroy(__VA_ARGS__)
#define posix_spawn_file_actions_addopen(...) xnu_posix_spawn_file_actions_addopen(__VA_ARGS__)
#define posix_spawn_file_actions_addclose(...) xnu_posix_spawn_file_actions_addclose(__VA_ARGS__)
#define posix_spawn_file_actions_adddup2(...) xnu_posix_spawn_file_actions_adddup2(__VA_ARGS__)
#define posix_spawn_file_actions_addchdir_np(...) xnu_posix_spawn_file_actions_addchdir_np(__VA_ARGS__)

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions_handle,
                const posix_spawnattr_t *handle, char *const argv[], char *const envp[]);
int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]);

int posix_spawnattr_init(posix_spawnattr_t *handle);
int posix_spawnattr_destroy(posix_spawnattr_t *handle);
int posix_spawnattr_setflags(posix_spawnattr_t *handle, short flags);
int posix_spawnattr_setpgroup(posix_spawnattr_t *handle, pid_t group);
int posix_spawnattr_setsigmask(posix_spawnattr_t *handle, const sigset_t *set);
int posix_spawnattr_setsigdefault(posix_spawnattr_t *handle, const sigset_t *set);
int posix_spawnattr_setbinpref_np(posix_spawnattr_t *handle, size_t count, cpu_type_t *types, size_t *taken);
int posix_spawnattr_setarchpref_np(posix_spawnattr_t *handle, size_t count, cpu_type_t *types, cpu_subtype_t *subtypes,
                                   size_t *taken);

int posix_spawn_file_actions_init(posix_spawn_file_actions_t *handle);
int posix_spawn_file_actions_destroy(posix_spawn_file_actions_t *handle);
int posix_spawn_file_actions_addopen(posix_spawn_file_actions_t *handle, int fd, const char *path, int flags,
                                     mode_t mode);
int posix_spawn_file_actions_addclose(posix_spawn_file_actions_t *handle, int fd);
int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *handle, int fd, int new_fd);
int posix_spawn_file_actions_addinherit_np(posix_spawn_file_actions_t *handle, int fd);
int posix_spawn_file_actions_addchdir_np(posix_spawn_file_actions_t *handle, const char *path);

#endif
