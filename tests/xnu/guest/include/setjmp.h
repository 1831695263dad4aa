#ifndef _SETJMP_H_
#define _SETJMP_H_

#include <sys/types.h>

__BEGIN_DECLS
typedef long jmp_buf[32], sigjmp_buf[32];

int setjmp(jmp_buf buffer);
int _setjmp(jmp_buf buffer);
int sigsetjmp(sigjmp_buf buffer, int save_mask);
__dead void longjmp(jmp_buf buffer, int value);
__dead void _longjmp(jmp_buf buffer, int value);
__dead void siglongjmp(sigjmp_buf buffer, int value);
__END_DECLS

#endif
