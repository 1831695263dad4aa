"""A sample of `make shadow`, and the machine frames that only an emulator can run."""

import sys

import pytest
from binaries.shadow.runs import APPLE_LD, RUNS, Library, call, score
from harness import ROOT, TOOLS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Debian's cross compilers")

SAMPLE = {
    "ELF-x86_64-gcc-O2-fomit-frame-pointer": 30_000,
    "ELF-x86_64-clang-O0-fno-omit-frame-pointer": 30_000,
    "ELF-arm64-gcc-Os-fomit-frame-pointer": 30_000,
    "ELF-arm64-clang-Oz": 30_000,
    "Mach-O-arm64-clang-O2-mbranch-protection=standard": 30_000,
    "ELF-armv7-gcc-O2-fomit-frame-pointer-mthumb": 30_000,
    "ELF-armv7-clang-Os-fno-omit-frame-pointer-marm": 30_000,
    "Mach-O-arm64-clang-O2-fomit-frame-pointer": 30_000,
    "Mach-O-arm64-clang-Oz": 30_000,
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


@pytest.mark.parametrize("name", SAMPLE)
def test_the_whole_stack_is_exact(name):
    (run,) = (run for run in RUNS if str(run) == name)
    if isinstance(run, Library) and not (TOOLS / run.path).exists():
        pytest.skip(f"{run.path} is missing; `make test` fetches it")
    if name.startswith("Mach-O-armv7") and not APPLE_LD.exists():
        pytest.skip("Apple's linker is missing; `make test` fetches it")
    counts, misses = score(run, SAMPLE[name])
    assert counts["instructions"] >= 0.99 * SAMPLE[name]
    assert counts["exact"] >= 0.999 * counts["instructions"], misses
    assert counts["by_frame_pointer"] < counts["exact"]
    # Outlined code changes its caller's registers, so their values at the call are no truth to compare with.
    assert counts["with_registers"] >= 0.99 * counts["instructions"] or "-Oz" in name


def test_one_wrong_byte_beside_a_machine_frame_loses_a_frame(tmp_path):
    call("sh", ROOT / "tests/unwind-faults/build.sh", tmp_path)

    def walk(stub):
        return call(ROOT / "build/shadow", "arm64", 1000, "divert", tmp_path / "arm64-pe.dll", "teak", stub, "poplar")

    assert walk("rowan").stdout == "poplar rowan willow walnut teak +0\n"
    assert walk("spruce").stdout == "poplar spruce willow teak +0\n"
