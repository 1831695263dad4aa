/* Each CPU's registers by name and number. The numbers and their order are gdb's built-in ones, so that a gdb which
 * cannot read a target description still agrees with us. */
#pragma once

#include "arch/arch.h"

enum register_set {
    SET_GENERAL, /* lives in union general_regs */
    SET_VECTOR,  /* lives in union vector_regs */
};

struct register_info {
    char name[12];
    const char *feature; /* gdb's name for the group that it is described in */
    const char *type;    /* in the words of gdb's target descriptions */
    const char *group;   /* "general", "float", "vector" or "system" */
    const char *role;    /* "pc", "sp", "fp", "ra", "flags", "tp" (the thread pointer) or null */
    enum register_set set;
    uint16_t offset, size; /* bytes */
};

struct register_table {
    const char *gdb_architecture;
    struct register_info *registers;
    size_t count;
};

/* `features` is a set of enum cpu_feature. The table lasts as long as the program. */
const struct register_table *register_table_of(const struct arch *arch, unsigned features);

/* The number of the register with this name or role, or -1. */
int register_named(const struct register_table *table, const char *name);
