#ifndef _ASSERT_H_
#define _ASSERT_H_

#include <sys/types.h>

__BEGIN_DECLS
__dead void __assert_rtn(const char *function, const char *file, int line, const char *text);
#define assert(condition) ((condition) ? (void)0 : __assert_rtn(__func__, __FILE__, __LINE__, #condition))
__END_DECLS

#endif
