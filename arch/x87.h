/* The FXSAVE image, in which every OS keeps the x87 and SSE registers of an x86-64 thread. */
#pragma once

#include "arch/arch.h"

#define FXSAVE_SIZE 512

/* These touch only what the image holds: the x87 stack and its control words, mxcsr, and xmm0 to xmm15. */
void x87_load_fxsave(struct x86_64_vector *regs, const uint8_t image[FXSAVE_SIZE]);
void x87_store_fxsave(const struct x86_64_vector *regs, uint8_t image[FXSAVE_SIZE]);
