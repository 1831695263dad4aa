"""Small binaries of every format and CPU, from which the image, table and walk fuzzers start."""

import re
import struct
import subprocess
import tempfile
from pathlib import Path

from harness import ROOT

CXX = """
struct A { virtual ~A() {} }; struct B : virtual A {}; struct C : B {};
void g(void *);
void f(int n) { try { g(__builtin_alloca(n)); } catch (C &) { throw B(); } catch (A *const *) { g(0); } }
"""


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def link_mach_o(cpu, *words):
    run(
        "ld64.lld-19",
        "-arch",
        cpu,
        "-platform_version",
        "macos",
        "12.0",
        "12.0",
        "-undefined",
        "dynamic_lookup",
        *words,
    )


def images():
    """{name: contents}"""
    with tempfile.TemporaryDirectory() as folder:
        run("sh", ROOT / "tests/unwind-faults/build.sh", folder)
        for triple in ["x86_64-linux-gnu", "aarch64-linux-gnu", "armv7-linux-gnueabihf"]:
            link = ["-nostdlib", "-shared", "-fuse-ld=lld", "-Wl,-N,--build-id,--hash-style=gnu"]
            run(
                "clang-19",
                f"--target={triple}",
                "-O1",
                "-fPIC",
                *link,
                "-xc++",
                "-",
                "-o",
                f"{folder}/{triple}.so",
                input=CXX,
            )
        run("clang-19", "--target=arm64-apple-macos12", "-O1", "-xc++", "-c", "-", "-o", f"{folder}/cxx.o", input=CXX)
        link_mach_o("arm64", "-dylib", f"{folder}/cxx.o", "-o", f"{folder}/cxx.dylib")
        found = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    thin = found["x86_64-macho.dylib"]
    found["fat"] = struct.pack(">7I", 0xCAFEBABE, 1, 0x01000007, 3, 28, len(thin), 0) + thin
    return found


def sections(contents):
    """{name: (address, contents)}"""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(contents)
        listing = run("llvm-objdump-19", "-s", file.name)
    found = {}
    for name, lines in re.findall(r"Contents of section (?:\w+,)?(\S+):\n((?: .*\n)+)", listing):
        rows = re.findall(r"^ (\w+) (.{35})", lines, re.MULTILINE)
        found[name] = (int(rows[0][0], 16), bytes.fromhex("".join(digits for _, digits in rows)))
    return found
