#ifndef _DISPATCH_DISPATCH_H_
#define _DISPATCH_DISPATCH_H_

#include <sys/types.h>

__BEGIN_DECLS
#define DISPATCH_QUEUE_PRIORITY_DEFAULT 0

/* Every queue is concurrent, and each piece of work gets a new thread from the kernel. */
typedef struct dispatch_queue_s *dispatch_queue_t;

dispatch_queue_t dispatch_get_global_queue(long priority, unsigned long flags);
dispatch_queue_t dispatch_queue_create(const char *label, const void *attributes);
void dispatch_async_f(dispatch_queue_t queue, void *context, void (*work)(void *));
__END_DECLS

#endif
