#ifndef _ALLOCA_H_
#define _ALLOCA_H_

#include <sys/types.h>

__BEGIN_DECLS
#define alloca(size) __builtin_alloca(size)
__END_DECLS

#endif
