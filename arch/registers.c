#include "arch/registers.h"

#include <stdio.h>
#include <string.h>

#include "base/map.h"

/* One register, or `count` that lie side by side and are named `name`, a number from `first`, and `suffix`. */
struct register_run {
    const char *name, *feature, *type, *group, *role, *suffix;
    unsigned needs; /* enum cpu_feature */
    enum register_set set;
    uint16_t offset, size;
    uint8_t first, count;
};

#define PLACE(in_set, regs, field)                                                                                     \
    .set = (in_set), .offset = offsetof(union regs, field), .size = sizeof(((union regs *)0)->field)
#define GENERAL(field) PLACE(SET_GENERAL, general_regs, field)
#define VECTOR(field) PLACE(SET_VECTOR, vector_regs, field)
#define LOW_HALF(field) .set = SET_GENERAL, .offset = offsetof(union general_regs, x86_64.field), .size = 4
#define EXCEPTION_STATE(type, field) "darwin.exception", type, "system", VECTOR(field), .needs = FEATURE_EXCEPTION_STATE

static const struct register_run arm64_runs[] = {
    {"x", "aarch64.core", "uint64", "general", GENERAL(arm64.x[0]), .count = 29},
    {"x29", "aarch64.core", "uint64", "general", "fp", GENERAL(arm64.x[29])},
    {"x30", "aarch64.core", "uint64", "general", "ra", GENERAL(arm64.x[30])},
    {"sp", "aarch64.core", "data_ptr", "general", "sp", GENERAL(arm64.sp)},
    {"pc", "aarch64.core", "code_ptr", "general", "pc", GENERAL(arm64.pc)},
    {"cpsr", "aarch64.core", "uint32", "general", "flags", GENERAL(arm64.cpsr)},
    {"v", "aarch64.fpu", "aarch64v", "vector", VECTOR(arm64.v[0]), .count = 32},
    {"fpsr", "aarch64.fpu", "uint32", "float", VECTOR(arm64.fpsr)},
    {"fpcr", "aarch64.fpu", "uint32", "float", VECTOR(arm64.fpcr)},
    {"pauth_dmask", "aarch64.pauth", "uint64", "system", VECTOR(arm64.pauth_dmask), .needs = FEATURE_PAUTH},
    {"pauth_cmask", "aarch64.pauth", "uint64", "system", VECTOR(arm64.pauth_cmask), .needs = FEATURE_PAUTH},
    {"tpidr", "aarch64.tls", "data_ptr", "system", "tp", VECTOR(arm64.tpidr), .needs = FEATURE_TPIDR},
    {"far", EXCEPTION_STATE("uint64", arm64.exception.address)},
    {"esr", EXCEPTION_STATE("uint32", arm64.exception.syndrome)},
    {"exception", EXCEPTION_STATE("uint32", arm64.exception.number)},
    {0},
};

static const struct register_run armv7_runs[] = {
    {"r", "arm.core", "uint32", "general", GENERAL(armv7.r[0]), .count = 7},
    {"r7", "arm.core", "uint32", "general", "fp", GENERAL(armv7.r[7])},
    {"r", "arm.core", "uint32", "general", GENERAL(armv7.r[8]), .first = 8, .count = 5},
    {"sp", "arm.core", "data_ptr", "general", "sp", GENERAL(armv7.r[13])},
    {"lr", "arm.core", "uint32", "general", "ra", GENERAL(armv7.r[14])},
    {"pc", "arm.core", "code_ptr", "general", "pc", GENERAL(armv7.r[15])},
    {"cpsr", "arm.core", "uint32", "general", "flags", GENERAL(armv7.cpsr)},
    {"d", "arm.vfp", "ieee_double", "float", VECTOR(armv7.d[0]), .count = 32},
    {"fpscr", "arm.vfp", "uint32", "float", VECTOR(armv7.fpscr)},
    {"tpidruro", "arm.tls", "data_ptr", "system", "tp", VECTOR(armv7.tpidruro), .needs = FEATURE_TPIDR},
    {0},
};

/* clang-format off */
#define X86_SHARED_CORE \
    {"eflags", "i386.core", "i386_eflags", "general", "flags", GENERAL(x86_64.eflags)}, \
    {"cs", "i386.core", "int32", "general", GENERAL(x86_64.cs)}, \
    {"ss", "i386.core", "int32", "general", GENERAL(x86_64.ss)}, \
    {"ds", "i386.core", "int32", "general", GENERAL(x86_64.ds)}, \
    {"es", "i386.core", "int32", "general", GENERAL(x86_64.es)}, \
    {"fs", "i386.core", "int32", "general", GENERAL(x86_64.fs)}, \
    {"gs", "i386.core", "int32", "general", GENERAL(x86_64.gs)}, \
    {"st", "i386.core", "i387_ext", "float", VECTOR(x86_64.st[0]), .count = 8}, \
    {"fctrl", "i386.core", "int32", "float", VECTOR(x86_64.fctrl)}, \
    {"fstat", "i386.core", "int32", "float", VECTOR(x86_64.fstat)}, \
    {"ftag", "i386.core", "int32", "float", VECTOR(x86_64.ftag)}, \
    {"fiseg", "i386.core", "int32", "float", VECTOR(x86_64.fiseg)}, \
    {"fioff", "i386.core", "int32", "float", VECTOR(x86_64.fioff)}, \
    {"foseg", "i386.core", "int32", "float", VECTOR(x86_64.foseg)}, \
    {"fooff", "i386.core", "int32", "float", VECTOR(x86_64.fooff)}, \
    {"fop", "i386.core", "int32", "float", VECTOR(x86_64.fop)}
/* clang-format on */

static const struct register_run x86_64_runs[] = {
    {"rax", "i386.core", "int64", "general", GENERAL(x86_64.rax)},
    {"rbx", "i386.core", "int64", "general", GENERAL(x86_64.rbx)},
    {"rcx", "i386.core", "int64", "general", GENERAL(x86_64.rcx)},
    {"rdx", "i386.core", "int64", "general", GENERAL(x86_64.rdx)},
    {"rsi", "i386.core", "int64", "general", GENERAL(x86_64.rsi)},
    {"rdi", "i386.core", "int64", "general", GENERAL(x86_64.rdi)},
    {"rbp", "i386.core", "data_ptr", "general", "fp", GENERAL(x86_64.rbp)},
    {"rsp", "i386.core", "data_ptr", "general", "sp", GENERAL(x86_64.rsp)},
    {"r", "i386.core", "int64", "general", GENERAL(x86_64.r8), .first = 8, .count = 8},
    {"rip", "i386.core", "code_ptr", "general", "pc", GENERAL(x86_64.rip)},
    X86_SHARED_CORE,
    {"xmm", "i386.sse", "vec128", "vector", VECTOR(x86_64.xmm[0]), .count = 16},
    {"mxcsr", "i386.sse", "i386_mxcsr", "vector", VECTOR(x86_64.mxcsr)},
    {"orig_rax", "i386.linux", "int64", "system", GENERAL(x86_64.orig_rax), .needs = FEATURE_LINUX_X86},
    {"fs_base", "i386.segments", "int64", "system", "tp", GENERAL(x86_64.fs_base), .needs = FEATURE_LINUX_X86},
    {"gs_base", "i386.segments", "int64", "system", GENERAL(x86_64.gs_base), .needs = FEATURE_LINUX_X86},
    {"ymm", "i386.avx", "uint128", "vector", VECTOR(x86_64.ymmh[0]), .count = 16, .suffix = "h", .needs = FEATURE_AVX},
    {"xmm", "i386.avx512", "vec128", "vector", VECTOR(x86_64.xmm[16]), .first = 16, .count = 16,
     .needs = FEATURE_AVX512},
    {"ymm", "i386.avx512", "uint128", "vector", VECTOR(x86_64.ymmh[16]), .first = 16, .count = 16, .suffix = "h",
     .needs = FEATURE_AVX512},
    {"k", "i386.avx512", "uint64", "vector", VECTOR(x86_64.k[0]), .count = 8, .needs = FEATURE_AVX512},
    {"zmm", "i386.avx512", "v2ui128", "vector", VECTOR(x86_64.zmmh[0]), .count = 32, .suffix = "h",
     .needs = FEATURE_AVX512},
    {"pkru", "i386.pkeys", "uint32", "system", VECTOR(x86_64.pkru), .needs = FEATURE_PKEYS},
    {"trapno", EXCEPTION_STATE("uint32", x86_64.exception.number)},
    {"err", EXCEPTION_STATE("uint32", x86_64.exception.syndrome)},
    {"faultvaddr", EXCEPTION_STATE("uint64", x86_64.exception.address)},
    {0},
};

static const struct register_run i386_runs[] = {
    {"eax", "i386.core", "int32", "general", LOW_HALF(rax)},
    {"ecx", "i386.core", "int32", "general", LOW_HALF(rcx)},
    {"edx", "i386.core", "int32", "general", LOW_HALF(rdx)},
    {"ebx", "i386.core", "int32", "general", LOW_HALF(rbx)},
    {"esp", "i386.core", "data_ptr", "general", "sp", LOW_HALF(rsp)},
    {"ebp", "i386.core", "data_ptr", "general", "fp", LOW_HALF(rbp)},
    {"esi", "i386.core", "int32", "general", LOW_HALF(rsi)},
    {"edi", "i386.core", "int32", "general", LOW_HALF(rdi)},
    {"eip", "i386.core", "code_ptr", "general", "pc", LOW_HALF(rip)},
    X86_SHARED_CORE,
    {"xmm", "i386.sse", "vec128", "vector", VECTOR(x86_64.xmm[0]), .count = 8},
    {"mxcsr", "i386.sse", "i386_mxcsr", "vector", VECTOR(x86_64.mxcsr)},
    {"orig_eax", "i386.linux", "int32", "system", LOW_HALF(orig_rax), .needs = FEATURE_LINUX_X86},
    /* In "i386.segments", gdb would give it and orig_eax one number. */
    {"gs_base", "i386.linux", "int32", "system", "tp", LOW_HALF(gs_base), .needs = FEATURE_TPIDR},
    {"ymm", "i386.avx", "uint128", "vector", VECTOR(x86_64.ymmh[0]), .count = 8, .suffix = "h", .needs = FEATURE_AVX},
    {"k", "i386.avx512", "uint64", "vector", VECTOR(x86_64.k[0]), .count = 8, .needs = FEATURE_AVX512},
    {"zmm", "i386.avx512", "v2ui128", "vector", VECTOR(x86_64.zmmh[0]), .count = 8, .suffix = "h",
     .needs = FEATURE_AVX512},
    {"pkru", "i386.pkeys", "uint32", "system", VECTOR(x86_64.pkru), .needs = FEATURE_PKEYS},
    {0},
};

static void add_run(struct register_table *table, const struct register_run *run)
{
    unsigned count = run->count ? run->count : 1;
    table->registers = xrealloc(table->registers, table->count + count, sizeof *table->registers);
    for (unsigned i = 0; i < count; i++) {
        struct register_info *info = &table->registers[table->count++];
        *info = (struct register_info){
            .feature = run->feature,
            .type = run->type,
            .group = run->group,
            .role = run->role,
            .set = run->set,
            .offset = (uint16_t)(run->offset + i * run->size),
            .size = run->size,
        };
        if (run->count)
            snprintf(info->name, sizeof info->name, "%s%u%s", run->name, run->first + i,
                     run->suffix ? run->suffix : "");
        else
            copy_text(info->name, sizeof info->name, run->name);
    }
}

const struct register_table *register_table_of(const struct arch *arch, unsigned features)
{
    static const struct {
        const char *gdb_architecture;
        const struct register_run *runs;
    } cpus[CPU_COUNT] = {
        [CPU_ARM64] = {"aarch64", arm64_runs},
        [CPU_ARMV7] = {"arm", armv7_runs},
        [CPU_X86_64] = {"i386:x86-64", x86_64_runs},
        [CPU_I386] = {"i386", i386_runs},
    };
    static struct map tables;

    uint64_t key = (uint64_t)features * CPU_COUNT + arch->cpu;
    struct register_table *table = map_get(&tables, key);
    if (table)
        return table;
    table = xcalloc(1, sizeof *table);
    table->gdb_architecture = cpus[arch->cpu].gdb_architecture;
    for (const struct register_run *run = cpus[arch->cpu].runs; run->name; run++) {
        if ((run->needs & features) == run->needs)
            add_run(table, run);
    }
    map_put(&tables, key, table);
    return table;
}

int register_named(const struct register_table *table, const char *name)
{
    if (strcmp(name, "lr") == 0)
        name = "ra";
    for (size_t i = 0; i < table->count; i++) {
        const struct register_info *info = &table->registers[i];
        if (strcmp(info->name, name) == 0 || (info->role && strcmp(info->role, name) == 0))
            return (int)i;
    }
    return -1;
}
