#ifndef _INTTYPES_H_
#define _INTTYPES_H_

#include <stdint.h>

#define PRId32 "d"
#define PRId64 "lld"
#define PRIdPTR "ld"
#define PRIu32 "u"
#define PRIu64 "llu"
#define PRIuPTR "lu"
#define PRIx32 "x"
#define PRIx64 "llx"
#define PRIxPTR "lx"

#endif
