"""Small address spaces for dyld_list.c: before and after dyld has run, in both pointer sizes."""

import struct
import sys
from pathlib import Path

BASE, ARRAY, PATH, PROGRAM, DYLD = 0x10000, 0x10100, 0x10180, 0x10200, 0x10400


def header(word, file_type):
    def command(kind, body):
        return struct.pack("<II", kind, 8 + len(body)) + body

    commands = [
        command(0x19 if word == "Q" else 1, struct.pack(f"<16s4{word}4I", b"__TEXT", 0, 0x200, 0, 0x200, 5, 5, 0, 0)),
        command(0x1B, bytes(range(16))),
        command(0xF, struct.pack("<I20s", 12, b"/usr/lib/dyld")),
        command(0x32, struct.pack("<4I", 1, 0xE0000, 0xE0000, 0)) if word == "Q" else command(0x25, bytes(8)),
    ]
    magic, cpu = (0xFEEDFACF, 0x100000C) if word == "Q" else (0xFEEDFACE, 12)
    fixed = struct.pack("<7I", magic, cpu, 0, file_type, len(commands), sum(map(len, commands)), 0)
    return fixed + bytes(4 * (word == "Q")) + b"".join(commands)


def space(word, started):
    slide = 0 if started else BASE
    pointers = [ARRAY * started, DYLD + 0x100 - slide, 0x100, DYLD - slide, *[0] * 8, BASE - slide, *[0] * 6]
    infos = struct.pack(f"<II19{word}16x{word}Q{word}", 17, started, *pointers, 0, 0, PATH - slide)
    parts = {
        BASE: infos,
        ARRAY: struct.pack(f"<3{word}", PROGRAM, PATH, 0),
        PATH: b"/usr/lib/dyld\0",
        PROGRAM: header(word, 2),
        DYLD: header(word, 7),
    }
    memory = bytearray(0x600)
    for address, part in parts.items():
        memory[address - BASE : address - BASE + len(part)] = part
    return bytes([word == "I"]) + memory


for word in "QI":
    for started in (0, 1):
        (Path(sys.argv[1]) / f"{word}{started}").write_bytes(space(word, started))
