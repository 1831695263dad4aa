#include "tests/harness/emulator.h"

#include <stdio.h>
#include <stdlib.h>

struct emulator emulator_open(enum cpu cpu)
{
    struct emulator emulator = {.abi = unwind_abi(cpu)};
    uc_arch arch = cpu == CPU_ARM64 ? UC_ARCH_ARM64 : cpu == CPU_ARMV7 ? UC_ARCH_ARM : UC_ARCH_X86;
    uc_err status = uc_open(arch, cpu == CPU_X86_64 ? UC_MODE_64 : UC_MODE_ARM, &emulator.engine);
    if (status != UC_ERR_OK) {
        fprintf(stderr, "cannot start Unicorn: %s\n", uc_strerror(status));
        exit(2);
    }
    if (cpu == CPU_ARM64)
        uc_ctl_set_cpu_model(emulator.engine, UC_CPU_ARM64_MAX);
    uint64_t full_access = 0xf00000, enabled = 0x40000000;
    if (cpu == CPU_ARM64)
        uc_reg_write(emulator.engine, UC_ARM64_REG_CPACR_EL1, &full_access);
    if (cpu == CPU_ARMV7) {
        uc_reg_write(emulator.engine, UC_ARM_REG_C1_C0_2, &full_access);
        uc_reg_write(emulator.engine, UC_ARM_REG_FPEXC, &enabled);
    }
    return emulator;
}

void emulator_close(struct emulator *emulator)
{
    uc_close(emulator->engine);
}

int emulator_register(enum cpu cpu, unsigned column)
{
    static const int x86[] = {UC_X86_REG_RAX, UC_X86_REG_RDX, UC_X86_REG_RCX, UC_X86_REG_RBX,
                              UC_X86_REG_RSI, UC_X86_REG_RDI, UC_X86_REG_RBP, UC_X86_REG_RSP};
    static const int arm64[] = {UC_ARM64_REG_X29, UC_ARM64_REG_X30, UC_ARM64_REG_SP, UC_ARM64_REG_PC};
    int number = (int)column;
    if (cpu == CPU_X86_64)
        return column == UNWIND_PC ? UC_X86_REG_RIP : column < 8 ? x86[column] : UC_X86_REG_R8 + number - 8;
    if (column >= UNWIND_D8)
        return (cpu == CPU_ARM64 ? UC_ARM64_REG_D8 : UC_ARM_REG_D8) + number - UNWIND_D8;
    if (cpu == CPU_ARM64)
        return column < 29 ? UC_ARM64_REG_X0 + number : arm64[column - 29];
    return column < 13    ? UC_ARM_REG_R0 + number
           : column == 13 ? UC_ARM_REG_SP
           : column == 14 ? UC_ARM_REG_LR
                          : UC_ARM_REG_PC;
}

uint64_t emulator_get(const struct emulator *emulator, unsigned column)
{
    uint64_t value = 0;
    uc_reg_read(emulator->engine, emulator_register(emulator->abi->cpu, column), &value);
    return value;
}

void emulator_set(const struct emulator *emulator, unsigned column, uint64_t value)
{
    uc_reg_write(emulator->engine, emulator_register(emulator->abi->cpu, column), &value);
}

void emulator_get_all(const struct emulator *emulator, uint64_t values[UNWIND_COLUMNS])
{
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
        values[column] = emulator->abi->columns & COLUMN_BIT(column) ? emulator_get(emulator, column) : 0;
}
