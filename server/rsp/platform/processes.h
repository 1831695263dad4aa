/* The machine around the debugged processes. */
#pragma once

#include "arch/arch.h"
#include "base/cursor.h"
#include "target/target.h"

/* Appends the triple of this system with that CPU: bare, and as lldb's "triple:<hex>;". */
void platform_triple(struct buf *out, enum cpu cpu);
void platform_put_triple(struct buf *out, enum cpu cpu);

struct owner {
    bool is_group;
    uint32_t id;
    char name[256]; /* empty if it has none */
};

struct owner find_owner(bool is_group, uint32_t id);

/* As many of them as a list shows, each followed by a zero byte. */
struct cursor process_shown_arguments(const struct process_entry *entry);
