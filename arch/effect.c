#include "arch/effect.h"

#include <string.h>

#include "arch/effect_build.h"

bool effect_decode(struct decoder *decoder, enum isa isa, const uint8_t *bytes, size_t available, uint64_t address,
                   uint8_t it, struct effect *effect)
{
    memset(effect, 0, offsetof(struct effect, operations));
    effect->condition = WHEN_ALWAYS;
    if (isa_is_x86(isa))
        return effect_of_x86(decoder, isa, bytes, available, address, effect);

    effect->size = isa == ISA_THUMB && available >= 2 ? thumb_length(bytes[0] | bytes[1] << 8) : 4;
    if (available < effect->size || address % (isa == ISA_THUMB ? 2 : 4))
        return false;
    if (isa == ISA_THUMB)
        return effect_of_thumb(decoder, bytes, address, it, effect);
    if (isa == ISA_ARM)
        return effect_of_arm(decoder, bytes, address, effect);
    return effect_of_arm64(decoder, bytes, address, effect);
}
