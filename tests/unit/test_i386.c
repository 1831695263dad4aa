/* Splitting i386 instructions, beside capstone. */
#include <stdio.h>

#include "arch/decoder.h"
#include "tests/unit/check.h"

TEST(lengths_are_capstones)
{
    static const uint8_t leads[] = {0x66, 0x67, 0x0f, 0xc4, 0xc5, 0x65};
    struct decoder decoder = {0};
    uint64_t seed = 1;
    size_t compared = 0;
    for (int round = 0; round < 100000; round++) {
        uint8_t bytes[16];
        store_le(bytes, 8, check_random(&seed));
        store_le(bytes + 8, 8, check_random(&seed));
        if (round % 2)
            bytes[0] = leads[round / 2 % COUNT(leads)];
        const cs_insn *theirs = decoder_decode(&decoder, ISA_I386, bytes, sizeof bytes, 0);
        struct x86_layout ours;
        if (!theirs || !x86_layout(ISA_I386, bytes, sizeof bytes, &ours))
            continue;
        /* These always fault: ud0, ud1, and moves of control and debug registers. */
        if (ours.map == 1 && (ours.opcode == 0xff || ours.opcode == 0xb9 || (ours.opcode & 0xfc) == 0x20))
            continue;
        /* capstone 4 loses sight of a size prefix before these. */
        if (round % 2 && (ours.encoding == X86_EVEX || ours.prefix >= 0xf2))
            continue;
        char label[256];
        snprintf(label, sizeof label, "%s %s (%08x)", theirs->mnemonic, theirs->op_str,
                 __builtin_bswap32(load_u32(bytes)));
        CHECK_EQUAL(label, ours.length, theirs->size);
        CHECK(!ours.is_rip_relative);
        compared++;
    }
    CHECK(compared > 70000);
    decoder_close(&decoder);
}
