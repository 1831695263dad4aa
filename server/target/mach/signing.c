/* Thread state between two arm64e processes. The kernel hands out pc, lr, sp and fp signed with the target's keys, and
 * silently corrupts any that come back signed otherwise (machine_thread_state_convert_from_user). */
#include "target/mach/state.h"

#include <dlfcn.h>
#include <ptrauth.h>

enum {
    CONVERT_TO_OUR_KEYS = 1,
    CONVERT_TO_THEIR_KEYS = 2,
};

/* The key and the name must be constants. */
#define SIGN(value, key, name)                                                                                         \
    ((uint64_t)(uintptr_t)ptrauth_sign_unauthenticated((void *)(uintptr_t)(value), key,                                \
                                                       ptrauth_string_discriminator(name)))

void state_probe_signing(struct mach_process *process, const struct mach_thread *thread)
{
    thread_t port = thread->port.name;
    struct arm64_general_state state;
    process->signs_state = process->refuses_general = false;
    if (process->info.cpu != CPU_ARM64 || !target_host()->address_bits ||
        state_get(port, FLAVOR_ARM64_GENERAL, &state, sizeof state) != KERN_SUCCESS)
        return;
    /* A kernel for a CPU without pointer authentication leaves the flags unset. */
    if (target_host()->mach_cpu_subtype != CPU_SUBTYPE_ARM64E)
        return;
    if (state.flags & STATE_IS_UNSIGNED)
        process->refuses_general = thread->hold.kind != HOLD_NONE && state_set(port, FLAVOR_ARM64_GENERAL, &state,
                                                                               sizeof state) == KERN_PROTECTION_FAILURE;
    else
        process->signs_state = true;
}

/* The program's own signature on lr stays: without it, a restored lr would fail the function's check on return. */
void state_strip(const struct mach_process *process, struct arm64_general_state *state)
{
    if (!process->signs_state)
        return;
    uint64_t mask = process->info.address_mask;
    state->pc &= mask;
    state->sp &= mask;
    state->fp &= mask;
    if (!(state->flags & STATE_PROGRAM_SIGNED_LR))
        state->lr &= mask;
}

static kern_return_t convert(thread_t port, int direction, struct arm64_general_state *state)
{
    static kern_return_t (*convert_state)(thread_t, int, thread_state_flavor_t, thread_state_t, mach_msg_type_number_t,
                                          thread_state_t, mach_msg_type_number_t *);
    if (!convert_state)
        convert_state = (__typeof__(convert_state))dlsym(RTLD_DEFAULT, "thread_convert_thread_state");
    if (!convert_state)
        return KERN_SUCCESS; /* before that call existed, all processes shared these keys */

    struct arm64_general_state in = *state;
    mach_msg_type_number_t count = state_count(sizeof in);
    return convert_state(port, direction, FLAVOR_ARM64_GENERAL, (thread_state_t)&in, count, (thread_state_t)state,
                         &count);
}

static void sign_changes(const struct mach_process *process, const struct arm64_general_state *old,
                         const struct arm64_general_state *wanted, struct arm64_general_state *state)
{
    uint64_t mask = process->info.address_mask;
    if (wanted->pc != old->pc) {
        state->pc = wanted->pc ? SIGN(wanted->pc & mask, ptrauth_key_asia, "pc") : 0;
        state->flags &= ~(uint32_t)STATE_KERNEL_SIGNED_PC;
    }
    if (wanted->lr != old->lr) {
        state->flags &= ~(uint32_t)(STATE_KERNEL_SIGNED_LR | STATE_PROGRAM_SIGNED_LR);
        state->lr = wanted->lr;
        if (wanted->lr & ~mask)
            state->flags |= STATE_PROGRAM_SIGNED_LR;
        else if (wanted->lr)
            state->lr = SIGN(wanted->lr, ptrauth_key_asia, "lr");
    }
    if (wanted->sp != old->sp)
        state->sp = wanted->sp ? SIGN(wanted->sp & mask, ptrauth_key_asda, "sp") : 0;
    if (wanted->fp != old->fp)
        state->fp = wanted->fp ? SIGN(wanted->fp & mask, ptrauth_key_asda, "fp") : 0;
}

kern_return_t state_set_signed(const struct mach_process *process, thread_t port,
                               const struct arm64_general_state *wanted)
{
    struct arm64_general_state state;
    kern_return_t result = state_get(port, FLAVOR_ARM64_GENERAL, &state, sizeof state);
    if (result != KERN_SUCCESS)
        return result;
    struct arm64_general_state old = state;
    state_strip(process, &old);

    result = convert(port, CONVERT_TO_OUR_KEYS, &state);
    if (result != KERN_SUCCESS)
        return result;
    memcpy(state.x, wanted->x, sizeof state.x);
    state.cpsr = wanted->cpsr;
    sign_changes(process, &old, wanted, &state);
    result = convert(port, CONVERT_TO_THEIR_KEYS, &state);
    return result == KERN_SUCCESS ? state_set(port, FLAVOR_ARM64_GENERAL, &state, sizeof state) : result;
}
