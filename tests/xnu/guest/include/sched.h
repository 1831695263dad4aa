#ifndef _SCHED_H_
#define _SCHED_H_

#include <sys/types.h>

__BEGIN_DECLS
int sched_yield(void);
__END_DECLS

#endif
