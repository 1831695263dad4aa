import struct
import sys
from pathlib import Path

from small_images import images, sections

folder = Path(sys.argv[1])


def write(name, contents, pc, choice, first=()):
    """Every other register points into a stack whose words lead back into the code."""
    stack = struct.pack("<2Q", len(contents) + 128, pc) * 48
    registers = [*first, *[len(contents) + 64] * (32 - len(first)), pc, *[0] * 8]
    (folder / name).write_bytes(contents + stack + struct.pack("<41HB", *registers, choice))


for name, contents in images().items():
    found = sections(contents)
    _, code = found.get(".text") or found["__text"]
    for offset in range(4, min(len(code), 96), 20):
        write(f"{name}-{offset}", contents, contents.index(code) + offset, ("dylib" in name) + 2 * ("elf" in name))

# Signal trampolines in no image, and the type information of a pointer to a class with two bases.
for choice, code in [(0, "681180d2010000d4"), (8, "ad70a0e3000000ef"), (16, "48c7c00f0000000f05")]:
    write(f"trampoline-{choice}", bytes(16) + bytes.fromhex(code).ljust(48, b"\0"), 16, choice)
names = [b"__si_class_type_info", b"__vmi_class_type_info", b"__pointer_type_info", b"1A", b"1B", b"1C", b"P1A", b"P1C"]
words = [0] * 4
for kind in range(3):  # at 32, 56 and 80: a type_info for the kind, then its vtable's pointer to that
    words += [0, 512 + 32 * kind, 32 + 24 * kind]
words += [0, 608, 56, 640, 104, 80, 672, 2 << 32, 120, 3, 104, 3]  # A at 104, B at 120, C at 144
words += [104, 704, 1, 104, 104, 736, 0, 144]  # const A * at 200, C * at 232
types = struct.pack(f"<{len(words)}Q", *words).ljust(512, b"\0") + b"".join(name.ljust(32, b"\0") for name in names)
write("types", types + b"\1++CCUNG", 16, 0, first=[232, 200, 232, 768])
