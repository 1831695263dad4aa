#include "arch/decoder.h"

#include <stdio.h>

static bool open_handle(struct decoder *decoder, enum isa isa)
{
    static const struct {
        cs_arch arch;
        cs_mode mode;
    } modes[ISA_COUNT] = {
        [ISA_ARM64] = {CS_ARCH_ARM64, CS_MODE_ARM}, [ISA_ARM] = {CS_ARCH_ARM, CS_MODE_ARM},
        [ISA_THUMB] = {CS_ARCH_ARM, CS_MODE_THUMB}, [ISA_X86_64] = {CS_ARCH_X86, CS_MODE_64},
        [ISA_I386] = {CS_ARCH_X86, CS_MODE_32},
    };
    csh *handle = &decoder->handles[isa];
    if (cs_open(modes[isa].arch, modes[isa].mode, handle) != CS_ERR_OK)
        return false;
    cs_option(*handle, CS_OPT_DETAIL, CS_OPT_ON);
    decoder->instructions[isa] = cs_malloc(*handle);
    if (!decoder->instructions[isa])
        cs_close(handle);
    return decoder->instructions[isa] != NULL;
}

void decoder_close(struct decoder *decoder)
{
    for (int isa = 0; isa < ISA_COUNT; isa++) {
        if (decoder->instructions[isa]) {
            cs_free(decoder->instructions[isa], 1);
            cs_close(&decoder->handles[isa]);
        }
    }
    *decoder = (struct decoder){0};
}

/* A handle remembers an IT instruction and applies it to whatever it is given next. Four no-ops use that up. */
static void forget_it_block(csh handle)
{
    static const uint8_t nops[] = {0x00, 0xbf, 0x00, 0xbf, 0x00, 0xbf, 0x00, 0xbf};
    cs_insn *instructions;
    size_t count = cs_disasm(handle, nops, sizeof nops, 0, 0, &instructions);
    if (count)
        cs_free(instructions, count);
}

const cs_insn *decoder_decode(struct decoder *decoder, enum isa isa, const uint8_t *bytes, size_t available,
                              uint64_t address)
{
    if (!decoder->instructions[isa] && !open_handle(decoder, isa))
        return NULL;
    cs_insn *instruction = decoder->instructions[isa];
    if (available > INSTRUCTION_MAX)
        available = INSTRUCTION_MAX;
    if (!cs_disasm_iter(decoder->handles[isa], &bytes, &available, &address, instruction))
        return NULL;
    if (isa == ISA_THUMB && instruction->id == ARM_INS_IT)
        forget_it_block(decoder->handles[isa]);
    return instruction;
}

/* capstone 4 shows these as numbered hints or not at all, and findings often point at them. */
static const char *newer_arm64_name(const uint8_t *bytes)
{
    switch (bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (uint32_t)bytes[3] << 24) {
    case 0xd503233f:
        return "paciasp";
    case 0xd503237f:
        return "pacibsp";
    case 0xd50323bf:
        return "autiasp";
    case 0xd50323ff:
        return "autibsp";
    case 0xd503245f:
        return "bti c";
    case 0xd65f0bff:
        return "retaa";
    case 0xd65f0fff:
        return "retab";
    default:
        return NULL;
    }
}

const char *decoder_text(struct decoder *decoder, enum isa isa, const uint8_t *bytes, size_t size, uint64_t address,
                         char text[INSTRUCTION_TEXT_MAX])
{
    const char *name = isa == ISA_ARM64 && size >= 4 ? newer_arm64_name(bytes) : NULL;
    if (name) {
        snprintf(text, INSTRUCTION_TEXT_MAX, "%s", name);
        return text;
    }
    const cs_insn *instruction = decoder_decode(decoder, isa, bytes, size, address);
    if (instruction) {
        snprintf(text, INSTRUCTION_TEXT_MAX, "%s%s%s", instruction->mnemonic, instruction->op_str[0] ? " " : "",
                 instruction->op_str);
        return text;
    }
    int length = snprintf(text, INSTRUCTION_TEXT_MAX, ".byte");
    for (size_t i = 0; i < size && i < INSTRUCTION_MAX; i++)
        length += snprintf(text + length, INSTRUCTION_TEXT_MAX - length, "%s 0x%02x", i ? "," : "", bytes[i]);
    return text;
}
