"""The cost of a warm walk on saved stacks, and `rspd backtrace` beside `eu-stack`."""

import re
import statistics
import subprocess
import tempfile
import time

from binaries.shadow import runs
from harness import ROOT, RSPD

THREADS, FRAMES, ROUNDS = 64, 40, 21


SAVED_STACKS = [
    "Mach-O-arm64-clang-O2-fomit-frame-pointer",
    "Mach-O-armv7-clang-O2-fomit-frame-pointer-mthumb",
    "ELF-x86_64-gcc-O2-fomit-frame-pointer",
    "ELF-armv7-gcc-O2-fomit-frame-pointer-mthumb",
    "PE-arm64-clang-O2-fomit-frame-pointer",
    "Mach-O-arm64-libsqlite3",
    "ELF-arm64-glibc",
]


def warm_walks():
    print("| Saved stacks | Frames | ns a frame |\n|---|--:|--:|")
    for run in runs.RUNS:
        if str(run) in SAVED_STACKS:
            counts, _ = runs.score(run, 400_000, ["--time"])
            print(f"| {run} | {counts['frames']:,} | {counts['nanoseconds_per_frame']:.0f} |")


def timed(command):
    start = time.perf_counter()
    output = subprocess.check_output(command, text=True)
    return time.perf_counter() - start, len(re.findall(r"^#\d", output, re.MULTILINE))


def live_process(folder):
    program = f"{folder}/parked"
    runs.call("cc", "-O2", "-pthread", "-D_GNU_SOURCE", ROOT / "tests/programs/parked.c", "-o", program)
    # Five of a thread's frames are not the recursion's.
    command = [program, str(THREADS), str(FRAMES - 5)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        tools = {"rspd backtrace": [RSPD, "backtrace"], "eu-stack": ["eu-stack", "-p"]}
        results = {name: [] for name in tools}
        for _ in range(ROUNDS):
            for name, tool in tools.items():
                results[name].append(timed([*tool, str(process.pid)]))
    print(f"| {THREADS} threads of {FRAMES} frames | Frames | Median ms |\n|---|--:|--:|")
    for name, samples in results.items():
        print(f"| {name} | {samples[-1][1]:,} | {1000 * statistics.median(seconds for seconds, _ in samples):.1f} |")


if __name__ == "__main__":
    warm_walks()
    print()
    with tempfile.TemporaryDirectory() as scratch:
        live_process(scratch)
