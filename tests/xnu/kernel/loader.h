/* The half of the stand-in dyld that runs on the host: finding, mapping and binding images. What a debugger can
 * watch (the image list and its notifier) is guest code, in guest/dyld.c, which calls here. */
#ifndef XNU_LOADER_H
#define XNU_LOADER_H

#include "macho.h"
#include "proc.h"

#pragma GCC visibility push(hidden)

/* Maps a program and dyld, with no fixups, as the kernel does. Takes over `program`. Returns an errno. */
int loader_start(struct task *task, struct macho *program, const char *path, uint64_t slide, uint64_t *entry);
struct loader *loader_copy(const struct loader *loader);
void loader_destroy(struct loader *loader);

/* One of guest/loader_calls.h. */
uint64_t loader_call(struct thread *thread, unsigned request, uint64_t first, uint64_t second);
uint64_t loader_thread_local(struct thread *thread, uint64_t descriptor);
void loader_thread_ended(struct thread *thread);

#pragma GCC visibility pop
#endif
