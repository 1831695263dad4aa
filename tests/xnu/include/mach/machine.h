/* CPU types. */
#ifndef XNU_MACH_MACHINE_H
#define XNU_MACH_MACHINE_H

#include <mach/mach_types.h>

typedef integer_t cpu_type_t;
typedef integer_t cpu_subtype_t;

#define CPU_ARCH_ABI64 0x01000000
#define CPU_TYPE_ANY (-1)
#define CPU_TYPE_X86 7
#define CPU_TYPE_I386 7
#define CPU_TYPE_X86_64 0x01000007
#define CPU_TYPE_ARM 12
#define CPU_TYPE_ARM64 0x0100000c
#define CPU_TYPE_ARM64_32 0x0200000c
#define CPU_SUBTYPE_MASK 0xff000000
#define CPU_SUBTYPE_ANY (-1)
#define CPU_SUBTYPE_X86_64_ALL 3
#define CPU_SUBTYPE_X86_64_H 8
#define CPU_SUBTYPE_ARM_V7 9
#define CPU_SUBTYPE_ARM_V7S 11
#define CPU_SUBTYPE_ARM64_ALL 0
#define CPU_SUBTYPE_ARM64_V8 1
#define CPU_SUBTYPE_ARM64E 2

#endif
