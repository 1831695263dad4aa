/* What the decoders of effect.h share. */
#pragma once

#include "arch/effect.h"

static inline uint32_t bits(uint32_t word, unsigned high, unsigned low)
{
    return word >> low & (UINT32_MAX >> (31 - high + low));
}

static inline bool bit(uint32_t word, unsigned number)
{
    return word >> number & 1;
}

static inline struct operation *emit(struct effect *effect, enum operation_kind kind, unsigned reg, unsigned a,
                                     int64_t constant)
{
    struct operation *operation = &effect->operations[effect->count++];
    *operation = (struct operation){.kind = kind, .reg = reg, .a = a, .b = EFFECT_NONE, .constant = constant};
    return operation;
}

static inline struct operation *emit_access(struct effect *effect, bool is_load, unsigned reg, unsigned base,
                                            int64_t offset, unsigned size)
{
    struct operation *operation = emit(effect, is_load ? OP_LOAD : OP_STORE, reg, base, offset);
    operation->size = size;
    return operation;
}

static inline uint64_t register_bit(unsigned reg)
{
    return reg == EFFECT_NONE ? 0 : UINT64_C(1) << reg;
}

static inline void clobber(struct effect *effect, unsigned reg)
{
    effect->clobbered |= register_bit(reg);
}

static inline unsigned double_register(unsigned number)
{
    return number >= 8 && number <= 15 ? EFFECT_D8 + number - 8 : EFFECT_NONE;
}

static inline void branch(struct effect *effect, enum control control, uint64_t target)
{
    effect->control = control;
    effect->target = target;
}

bool effect_of_arm64(struct decoder *decoder, const uint8_t *bytes, uint64_t address, struct effect *effect);
bool effect_of_arm(struct decoder *decoder, const uint8_t *bytes, uint64_t address, struct effect *effect);
bool effect_of_thumb(struct decoder *decoder, const uint8_t *bytes, uint64_t address, uint8_t it,
                     struct effect *effect);
bool effect_of_x86(struct decoder *decoder, enum isa isa, const uint8_t *bytes, size_t available, uint64_t address,
                   struct effect *effect);

/* Each of these describes a load or store and returns true, or leaves any other instruction alone.
 * `pc` is what reading that register gives. */
bool arm64_memory_effect(uint32_t word, uint64_t pc, struct effect *effect);
bool arm_memory_effect(uint32_t word, uint32_t pc, struct effect *effect);
bool thumb16_memory_effect(uint32_t half, uint32_t pc, struct effect *effect);
bool thumb32_memory_effect(uint32_t word, uint32_t pc, struct effect *effect);

static inline uint32_t instruction_word(const uint8_t *bytes)
{
    return bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* arm64's register 31 is sp as a base, and zero as an operand. */
static inline unsigned arm64_or_zero(unsigned number)
{
    return number == 31 ? EFFECT_NONE : number;
}
