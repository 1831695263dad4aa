/* The length and parts of an x86 instruction, from the opcode maps in appendix A of Intel's manual. */
#include "arch/decoder.h"

/* What follows each opcode:
 *   .  nothing            m  ModRM                     x  no such opcode
 *   1  one byte           M  ModRM and one byte        g  ModRM; for test, one byte
 *   2, 3, 4  that many    Z  ModRM and z               G  ModRM; for test, z
 *   z  2 or 4 bytes, by operand size    v  2, 4 or 8 bytes, likewise    a  an address */
static const char one_byte_map[] = "mmmm1zxxmmmm1zxx"
                                   "mmmm1zxxmmmm1zxx"
                                   "mmmm1zxxmmmm1zxx"
                                   "mmmm1zxxmmmm1zxx"
                                   "xxxxxxxxxxxxxxxx"
                                   "................"
                                   "xxxmxxxxzZ1M...."
                                   "1111111111111111"
                                   "MZxMmmmmmmmmmmmm"
                                   "..........x....."
                                   "aaaa....1z......"
                                   "11111111vvvvvvvv"
                                   "MM2.xxMZ3.2..1x."
                                   "mmmmxxx.mmmmmmmm"
                                   "1111111144x1...."
                                   "x.xx..gG......mm";

/* Where 32-bit mode differs.   f  a segment and z */
static const char i386_forms[256] = {
    [0x06] = '.', [0x07] = '.', [0x0e] = '.', [0x16] = '.', [0x17] = '.', [0x1e] = '.', [0x1f] = '.', [0x27] = '.',
    [0x2f] = '.', [0x37] = '.', [0x3f] = '.', [0x60] = '.', [0x61] = '.', [0x62] = 'm', [0x82] = 'M', [0x9a] = 'f',
    [0xc4] = 'm', [0xc5] = 'm', [0xce] = '.', [0xd4] = '1', [0xd5] = '1', [0xd6] = '.', [0xea] = 'f',
};

static const char two_byte_map[] = "mmmmx.....x.xm.M"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmxxxxmmmmmmmm"
                                   "......x.xxxxxxxx"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmmmmmmmmmmmmm"
                                   "MMMMmmm.mmxxmmmm"
                                   "4444444444444444"
                                   "mmmmmmmmmmmmmmmm"
                                   "...mMmmm...mMmmm"
                                   "mmmmmmmmmmMmmmmm"
                                   "mmMmMMMm........"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmmmmmmmmmmmmm";

/* Reads from a padded copy, so that the length needs checking only once, at the end. */
struct reader {
    uint8_t bytes[48];
    unsigned at;
    bool is_i386, narrow_operand, narrow_address;
    uint8_t reg_high, rm_high;
};

static void read_prefixes(struct reader *reader, struct x86_layout *layout)
{
    uint8_t rex = 0;
    for (; reader->at < INSTRUCTION_MAX; reader->at++) {
        uint8_t byte = reader->bytes[reader->at];
        if ((byte & 0xf0) == 0x40 && !reader->is_i386) {
            rex = byte;
            continue;
        }
        if (byte == 0xf2 || byte == 0xf3)
            layout->prefix = byte;
        else if (byte == 0x66)
            reader->narrow_operand = true;
        else if (byte == 0x67)
            reader->narrow_address = true;
        else if ((byte & 0xe7) != 0x26 && byte != 0x64 && byte != 0x65 && byte != 0xf0)
            break;
        rex = 0; /* it counts only as the last prefix */
    }
    if (!layout->prefix && reader->narrow_operand)
        layout->prefix = 0x66;
    layout->wide = rex & 8;
    reader->reg_high = rex & 4 ? 8 : 0;
    reader->rm_high = rex & 1 ? 8 : 0;
}

/* The byte W vvvv L pp, which VEX, XOP and EVEX share. */
static void read_vector_fields(struct reader *reader, uint8_t byte, struct x86_layout *layout)
{
    static const uint8_t prefixes[] = {0, 0x66, 0xf3, 0xf2};
    layout->vvvv = ~byte >> 3 & 15;
    layout->prefix = prefixes[byte & 3];
    reader->narrow_operand = layout->prefix == 0x66;
}

static void read_escape(struct reader *reader, struct x86_layout *layout)
{
    const uint8_t *bytes = reader->bytes + reader->at;
    /* In 32-bit mode, VEX and EVEX are the forms of les, lds and bound that name a register. */
    if (reader->is_i386 && i386_forms[bytes[0]] && (bytes[0] == 0xd5 || bytes[1] < 0xc0))
        return;
    if (bytes[0] == 0x0f) {
        layout->map = bytes[1] == 0x38 ? 2 : bytes[1] == 0x3a ? 3 : 1;
        reader->at += layout->map == 1 ? 1 : 2;
    } else if (bytes[0] == 0xd5) {
        layout->encoding = X86_REX2;
        layout->map = bytes[1] >> 7;
        layout->wide = bytes[1] & 8;
        reader->reg_high = (bytes[1] & 4 ? 8 : 0) | (bytes[1] & 0x40 ? 16 : 0);
        reader->rm_high = (bytes[1] & 1 ? 8 : 0) | (bytes[1] & 0x10);
        reader->at += 2;
    } else if (bytes[0] == 0xc5) {
        layout->encoding = X86_VEX;
        layout->map = 1;
        reader->reg_high = bytes[1] & 0x80 ? 0 : 8;
        read_vector_fields(reader, bytes[1], layout);
        reader->at += 2;
    } else if (bytes[0] == 0xc4 || bytes[0] == 0x62 || (bytes[0] == 0x8f && (bytes[1] & 0x1f) >= 8)) {
        layout->encoding = bytes[0] == 0x62 ? X86_EVEX : X86_VEX;
        layout->map = bytes[1] & 0x1f;
        layout->wide = bytes[2] & 0x80;
        reader->reg_high = bytes[1] & 0x80 ? 0 : 8;
        reader->rm_high = bytes[1] & 0x20 ? 0 : 8;
        read_vector_fields(reader, bytes[2], layout);
        reader->at += 3;
        if (layout->encoding == X86_EVEX) {
            layout->map &= 7;
            reader->reg_high |= bytes[1] & 0x10 ? 0 : 16;
            reader->rm_high |= bytes[1] & 0x08 ? 16 : 0;
            layout->vvvv |= bytes[3] & 0x08 ? 0 : 16;
            reader->at++;
        }
    }
    if (reader->is_i386) {
        reader->reg_high = reader->rm_high = 0;
        layout->vvvv &= 7;
    }
}

/* APX's map 4 repeats the legacy arithmetic, always with a ModRM. */
static char promoted_form(uint8_t opcode)
{
    char form = one_byte_map[opcode];
    if (opcode == 0x24 || opcode == 0x2c)
        return 'M';
    if (form == 'M' || form == 'Z' || form == 'g' || form == 'G')
        return form;
    return 'm';
}

static char operand_form(const struct reader *reader, const struct x86_layout *layout)
{
    bool is_vector = layout->encoding >= X86_VEX;
    if (reader->is_i386 && layout->map == 0 && !is_vector && (layout->opcode & 0xf0) == 0x40) /* inc, dec */
        return '.';
    if (reader->is_i386 && layout->map == 0 && !is_vector && i386_forms[layout->opcode])
        return i386_forms[layout->opcode];
    switch (layout->map) {
    case 0:
        return is_vector ? 'x' : one_byte_map[layout->opcode];
    case 1:
        if (is_vector && layout->opcode != 0x77)
            return two_byte_map[layout->opcode] == 'M' ? 'M' : 'm';
        return two_byte_map[layout->opcode];
    case 2:
    case 5:
    case 6:
    case 9:
        return 'm';
    case 3:
    case 8:
        return 'M';
    case 4:
        return promoted_form(layout->opcode);
    case 10:
        return 'Z';
    default:
        return 'x';
    }
}

static void read_modrm(struct reader *reader, struct x86_layout *layout)
{
    uint8_t modrm = reader->bytes[reader->at++];
    unsigned base = modrm & 7;
    layout->has_modrm = true;
    layout->mod = modrm >> 6;
    layout->reg = (modrm >> 3 & 7) | reader->reg_high;
    layout->rm = base | reader->rm_high;
    if (layout->mod == 3)
        return;
    bool is_16_bit = reader->is_i386 && reader->narrow_address;
    layout->is_rip_relative = layout->mod == 0 && base == 5 && !reader->is_i386;
    if (base == 4 && !is_16_bit)
        base = reader->bytes[reader->at++] & 7;
    layout->displacement_offset = reader->at;
    bool is_full = layout->mod == 2 || base == (is_16_bit ? 6 : 5);
    layout->displacement_size = layout->mod == 1 ? 1 : !is_full ? 0 : is_16_bit ? 2 : 4;
    reader->at += layout->displacement_size;
}

static unsigned immediate_size(char form, const struct reader *reader, const struct x86_layout *layout)
{
    unsigned full = reader->narrow_operand && !layout->wide ? 2 : 4;
    bool is_test = (layout->reg & 7) < 2;
    switch (form) {
    case '1':
    case '2':
    case '3':
        return form - '0';
    case '4': /* a branch's */
        return reader->is_i386 ? full : 4;
    case 'f':
        return full + 2;
    case 'M':
        return 1;
    case 'z':
    case 'Z':
        return full;
    case 'v':
        return layout->wide ? 8 : full;
    case 'a':
        return (reader->is_i386 ? 4 : 8) >> reader->narrow_address;
    case 'g':
        return is_test ? 1 : 0;
    case 'G':
        return is_test ? full : 0;
    default:
        return 0;
    }
}

bool x86_layout(enum isa isa, const uint8_t *bytes, size_t available, struct x86_layout *layout)
{
    struct reader reader = {.is_i386 = isa == ISA_I386};
    if (available > INSTRUCTION_MAX)
        available = INSTRUCTION_MAX;
    for (size_t i = 0; i < available; i++)
        reader.bytes[i] = bytes[i];

    *layout = (struct x86_layout){0};
    read_prefixes(&reader, layout);
    read_escape(&reader, layout);
    layout->opcode_offset = reader.at;
    layout->opcode = reader.bytes[reader.at++];
    char form = operand_form(&reader, layout);
    if (form == 'x')
        return false;
    if (form == 'm' || form == 'M' || form == 'Z' || form == 'g' || form == 'G')
        read_modrm(&reader, layout);
    else
        layout->rm = (layout->opcode & 7) | reader.rm_high; /* push, pop and the like name it in the opcode */
    layout->length = reader.at + immediate_size(form, &reader, layout);
    return layout->length <= available;
}
