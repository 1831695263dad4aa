/* Decodes single instructions of any CPU with capstone 4 or 5. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <capstone/capstone.h>

#include "arch/arch.h"

enum isa {
    ISA_ARM64,
    ISA_ARM,
    ISA_THUMB,
    ISA_X86_64,
    ISA_I386,
    ISA_COUNT,
};

enum {
    INSTRUCTION_MAX = 15, /* bytes */
    INSTRUCTION_TEXT_MAX = 200,
};

static inline enum isa isa_of(enum cpu cpu, bool thumb)
{
    if (cpu == CPU_ARMV7)
        return thumb ? ISA_THUMB : ISA_ARM;
    return cpu == CPU_ARM64 ? ISA_ARM64 : cpu == CPU_I386 ? ISA_I386 : ISA_X86_64;
}

static inline bool isa_is_x86(enum isa isa)
{
    return isa == ISA_X86_64 || isa == ISA_I386;
}

/* Starts zeroed. Each instruction set's handle is opened on first use, since that is slow and costs memory. */
struct decoder {
    csh handles[ISA_COUNT];
    cs_insn *instructions[ISA_COUNT];
};

void decoder_close(struct decoder *decoder);

/* The instruction at `bytes`, with details, valid until the next call; NULL if capstone does not know it.
 * No IT state carries from one call to the next: an instruction in an IT block decodes as if it stood alone. */
const cs_insn *decoder_decode(struct decoder *decoder, enum isa isa, const uint8_t *bytes, size_t available,
                              uint64_t address);

/* Assembly for a message, or the bytes in hex where capstone fails. Returns `text`. */
const char *decoder_text(struct decoder *decoder, enum isa isa, const uint8_t *bytes, size_t size, uint64_t address,
                         char text[INSTRUCTION_TEXT_MAX]);

/* 2 or 4, from an instruction's first halfword. */
static inline unsigned thumb_length(uint16_t first)
{
    return first >= 0xe800 ? 4 : 2;
}

enum x86_encoding {
    X86_LEGACY,
    X86_REX2,
    X86_VEX, /* and AMD's XOP */
    X86_EVEX,
};

/* The parts of an x86 instruction. Offsets count from its first byte. */
struct x86_layout {
    enum x86_encoding encoding;
    uint8_t length;
    uint8_t map;           /* 0 one-byte, 1 after 0F, 2 after 0F 38, 3 after 0F 3A; VEX and EVEX may name others */
    uint8_t opcode;        /* within the map */
    uint8_t opcode_offset; /* of that byte; ModRM, if any, is next */
    uint8_t prefix;        /* the one that selects the operation, also when VEX implies it: 0, 0x66, 0xf2 or 0xf3 */
    bool wide;             /* REX.W or its equivalent */
    bool has_modrm;
    bool is_rip_relative;
    uint8_t mod;
    uint8_t reg, rm, vvvv; /* in hardware numbering, with their extension bits; rm is a register only if mod is 3 */
    uint8_t displacement_offset, displacement_size;
};

/* Splits an instruction without knowing what it does, so it also serves for those that capstone lacks.
 * Fails if the bytes run out or the opcode does not exist in that mode. */
bool x86_layout(enum isa isa, const uint8_t *bytes, size_t available, struct x86_layout *layout);
