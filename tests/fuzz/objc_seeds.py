import struct
import sys
import tempfile
from pathlib import Path

from harness import ROOT
from small_images import link_mach_o, run

LOADED_AT = 0x7000000
RELATIVE_LIST, DIRECT_LIST = struct.pack("<I", 0x8000000C), struct.pack("<I", 0xC000000C)


def cache_header(size):
    """It lists the image as the runtime, and has its own options too."""
    header = bytearray(b"dyld_v1   arm64".ljust(1024, b"\0"))
    struct.pack_into("<I", header, 16, size)
    struct.pack_into("<IIQQ", header, 448, 600, 1, 0, 700)
    struct.pack_into("<QQQI", header, 600, LOADED_AT, 0, 0, 800)
    struct.pack_into("<Q", header, 748, 1024)
    struct.pack_into("32s", header, 800, b"/usr/lib/libobjc.A.dylib")
    return bytes(header)


def link(folder, cpu, *flags):
    """A program that needs no slide at LOADED_AT."""
    source = ROOT / "tests/programs/objc_kit.m"
    run("clang-19", f"--target={cpu}-apple-macos12", "-O1", "-c", source, "-o", f"{folder}/kit.o")
    program = ["-x", "-e", "__mh_execute_header", "-pagezero_size", hex(LOADED_AT)]
    link_mach_o(cpu, *program, *flags, f"{folder}/kit.o", "-o", f"{folder}/kit")
    return Path(f"{folder}/kit").read_bytes()


with tempfile.TemporaryDirectory() as scratch:
    relative = link(scratch, "arm64", "-no_fixup_chains", "-objc_relative_method_lists")
    seeds = {
        "classic": cache_header(552) + link(scratch, "x86_64", "-no_fixup_chains"),
        "chained": cache_header(552) + link(scratch, "x86_64", "-fixup_chains"),
        "relative": cache_header(552) + relative,
        "direct": cache_header(552) + relative.replace(RELATIVE_LIST, DIRECT_LIST),
        "direct-older": cache_header(456) + relative.replace(RELATIVE_LIST, DIRECT_LIST),
    }
for name, contents in seeds.items():
    (Path(sys.argv[1]) / name).write_bytes(contents)
