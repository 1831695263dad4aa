"""A sample of `make shadow`, and the machine frames that only an emulator can run."""

import sys

import pytest
from binaries.shadow.runs import APPLE_LD, RUNS, Library, call, score
from harness import ROOT, downloaded

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Debian's cross compilers")

SAMPLE = {
    "ELF-x86_64-gcc-O2-fomit-frame-pointer": 30_000,
    "ELF-x86_64-clang-O0-fno-omit-frame-pointer": 30_000,
    "ELF-arm64-gcc-Os-fomit-frame-pointer": 30_000,
    "Mach-O-arm64-clang-O2-mbranch-protection=standard": 30_000,
    "ELF-armv7-gcc-O2-fomit-frame-pointer-mthumb": 30_000,
    "ELF-armv7-clang-Os-fno-omit-frame-pointer-marm": 30_000,
    "Mach-O-arm64-clang-O2-fomit-frame-pointer": 30_000,
    "Mach-O-x86_64-clang-O2-fomit-frame-pointer": 30_000,
    "Mach-O-armv7-clang-O2-fno-omit-frame-pointer-mthumb": 30_000,
    "PE-arm64-clang-O2-fomit-frame-pointer": 30_000,
    "PE-arm64-clang-O0-fno-omit-frame-pointer": 30_000,
    "ELF-armv7-glibc": 200_000,
    "ELF-x86_64-glibc": 100_000,
    "Mach-O-arm64-libsqlite3": 150_000,
    "Mach-O-x86_64-libzstd": 100_000,
    "PE-arm64-watcher": 60_000,
}

# The runs that are known to fall short: instructions, and how many of them had a wrong stack and a wrong register when
# measured. The emulator is deterministic, so the margin is only for a new build of Debian's libraries.
SHORT = {
    "ELF-armv7-glibc": (2_800_000, 1_805, 1_070_683),
    "ELF-arm64-glibc": (2_400_000, 439, 3_039),
    "ELF-armv7-rollup": (200_000, 1, 146),
    "Mach-O-armv7-NativeScript": (200_000, 188, 739),
    "Mach-O-arm64-NativeScript": (200_000, 6, 3_533),
    "Mach-O-x86_64-watcher": (200_000, 4, 4),
    # Outlined code changes its caller's registers, so their values at the call are no truth to compare with.
    "ELF-arm64-clang-Oz": (30_000, 0, 6_021),
    "Mach-O-arm64-clang-Oz": (30_000, 0, 5_711),
}
MARGIN = 1.1


def measure(name, instructions):
    (run,) = (run for run in RUNS if str(run) == name)
    if isinstance(run, Library):
        downloaded(run.path)
    if name.startswith("Mach-O-armv7"):
        downloaded(APPLE_LD)
    counts, misses = score(run, instructions)
    assert counts["instructions"] >= 0.99 * instructions
    assert counts["by_frame_pointer"] < counts["exact"]
    return counts, misses


@pytest.mark.parametrize("name", SAMPLE)
def test_the_whole_stack_is_exact(name):
    counts, misses = measure(name, SAMPLE[name])

    assert counts["exact"] >= 0.999 * counts["instructions"], misses
    assert counts["with_registers"] >= 0.99 * counts["instructions"]


@pytest.mark.parametrize("name", SHORT)
def test_what_falls_short_gets_no_worse(name):
    instructions, wrong_stacks, wrong_registers = SHORT[name]

    counts, misses = measure(name, instructions)

    assert counts["instructions"] - counts["exact"] <= wrong_stacks * MARGIN, misses
    assert counts["instructions"] - counts["with_registers"] <= wrong_registers * MARGIN


def test_one_wrong_byte_beside_a_machine_frame_loses_a_frame(tmp_path):
    call("sh", ROOT / "tests/unwind-faults/build.sh", tmp_path)

    def walk(stub):
        return call(ROOT / "build/shadow", "arm64", 1000, "divert", tmp_path / "arm64-pe.dll", "teak", stub, "poplar")

    assert walk("rowan").stdout == "poplar rowan willow walnut teak +0\n"
    assert walk("spruce").stdout == "poplar spruce willow teak +0\n"
