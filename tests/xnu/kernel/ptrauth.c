/* Signed thread states, after osfmk/arm64/status.c. A signature is a keyed hash in the bits above the address. */
#include "proc.h"

#include <ptrauth.h>

enum {
    NO_PTRAUTH = 1,
    IB_SIGNED_LR = 2,
    KERNEL_SIGNED_PC = 4,
    KERNEL_SIGNED_LR = 8
};
enum {
    FOR_PC = 0x7481,
    FOR_LR = 0x77d3,
    FOR_SP = 0xcbed,
    FOR_FP = 0x4517
};
#define ADDRESS_BITS ((UINT64_C(1) << 47) - 1)
#define SIGNATURE_BITS (~ADDRESS_BITS & ~(UINT64_C(1) << 55))
#define POISON (UINT64_C(1) << 61)

uint64_t debugger_key(void)
{
    return settings.arm64e_debugger ? 1 : 0;
}

/* Signing what is not a plain address gives something that will not authenticate, as on hardware. */
static uint64_t sign(uint64_t pointer, uint64_t owner, int key, uint64_t discriminator)
{
    uint64_t address = pointer & ADDRESS_BITS;
    uint64_t hash = scramble(address ^ scramble(discriminator ^ scramble(owner * 4 + (unsigned)key)));
    return (address | (hash & SIGNATURE_BITS) | UINT64_C(1) << 48) ^ (pointer == address ? 0 : UINT64_C(1) << 62);
}

static uint64_t authenticate(uint64_t pointer, uint64_t owner, int key, uint64_t discriminator)
{
    uint64_t address = pointer & ADDRESS_BITS;
    return sign(address, owner, key, discriminator) == pointer ? address : address | POISON;
}

static void convert(arm_thread_state64_t *state, uint64_t owner,
                    uint64_t (*operation)(uint64_t, uint64_t, int, uint64_t))
{
    if (state->__pc)
        state->__pc = operation(state->__pc, owner, ptrauth_key_asia, FOR_PC);
    if (state->__lr && !(state->__pad & IB_SIGNED_LR))
        state->__lr = operation(state->__lr, owner, ptrauth_key_asia, FOR_LR);
    if (state->__sp)
        state->__sp = operation(state->__sp, owner, ptrauth_key_asda, FOR_SP);
    if (state->__fp)
        state->__fp = operation(state->__fp, owner, ptrauth_key_asda, FOR_FP);
}

/* machine_thread_state_convert_to_user */
void state_to_user(uint64_t key, arm_thread_state64_t *state, bool preserve_flags)
{
    uint32_t signed_by_kernel = KERNEL_SIGNED_PC | KERNEL_SIGNED_LR;
    if (!debugger_key() || !key) {
        state->__pad = NO_PTRAUTH;
        return;
    }
    state->__pad = preserve_flags ? state->__pad & signed_by_kernel : signed_by_kernel;
    if (state->__lr & ~ADDRESS_BITS)
        state->__pad |= IB_SIGNED_LR;
    convert(state, key, sign);
}

/* machine_thread_state_convert_from_user */
kern_return_t state_from_user(uint64_t key, arm_thread_state64_t *state)
{
    if (!debugger_key())
        return key ? KERN_PROTECTION_FAILURE : KERN_SUCCESS;
    if (state->__pad & NO_PTRAUTH && !key)
        return KERN_SUCCESS;
    if (!(state->__lr & ~ADDRESS_BITS))
        state->__pad &= ~(uint32_t)IB_SIGNED_LR;
    convert(state, key, authenticate);
    return KERN_SUCCESS;
}

uint64_t xnu_ptrauth_sign(uint64_t pointer, int key, uint64_t discriminator)
{
    return debugger_key() ? sign(pointer, debugger_key(), key, discriminator) : pointer;
}

uint64_t xnu_ptrauth_strip(uint64_t pointer)
{
    return debugger_key() ? pointer & ADDRESS_BITS : pointer;
}

uint64_t xnu_ptrauth_discriminator(const char *text)
{
    return !strcmp(text, "pc")   ? FOR_PC
           : !strcmp(text, "lr") ? FOR_LR
           : !strcmp(text, "sp") ? FOR_SP
           : !strcmp(text, "fp") ? FOR_FP
                                 : 1;
}
