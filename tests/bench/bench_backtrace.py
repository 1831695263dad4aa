"""`rspd backtrace` beside `eu-stack` and `gcore`."""

import contextlib
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import ROOT, RSPD

THREADS, FRAMES, ROUNDS = 64, 40, 21
PATIENCE = 60  # seconds
MAPPING = """
#include <fcntl.h>
#include <sys/mman.h>
__attribute__((constructor)) static void map(void) { mmap(0, 1 << 30, PROT_READ, MAP_PRIVATE, open("clean", 0), 0); }
"""


def timed(command):
    start = time.perf_counter()
    output = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=PATIENCE)
    return time.perf_counter() - start, len(re.findall(r"^#\d", output, re.MULTILINE))


def calls_while_held(command):
    """rspd's system calls from its first ptrace to its last. Unlike a time, that does not vary with the load."""
    trace = subprocess.run(["strace", *command], capture_output=True, text=True).stderr.splitlines()
    held = [index for index, line in enumerate(trace) if line.startswith("ptrace(")]
    return held[-1] - held[0]


@contextlib.contextmanager
def parked(folder):
    """The pid of a program with many threads, and a gigabyte of a file mapped and untouched."""
    program, library = f"{folder}/parked", f"{folder}/mapping.so"
    Path(f"{folder}/mapping.c").write_text(MAPPING)
    subprocess.check_call(["cc", "-shared", "-fPIC", f"{folder}/mapping.c", "-o", library])
    subprocess.check_call(
        ["cc", "-O2", "-g", "-pthread", "-D_GNU_SOURCE", ROOT / "tests/programs/parked.c", "-o", program]
    )
    with open(f"{folder}/clean", "wb") as clean:
        clean.truncate(1 << 30)
    # Five of a thread's frames are not the recursion's.
    command = ["env", f"LD_PRELOAD={library}", program, str(THREADS), str(FRAMES - 5)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder) as process:
        process.stdout.readline()
        try:
            yield str(process.pid)
        finally:
            process.kill()


def live_stacks(pid):
    tools = [[RSPD, "backtrace"], ["eu-stack", "-p"], [RSPD, "backtrace", "--source"], ["eu-stack", "-i", "-s", "-p"]]
    rounds = [[timed([*tool, pid]) for tool in tools] for _ in range(ROUNDS)]
    print(f"| {THREADS} threads of {FRAMES} frames | Frames | Median ms | System calls while held |\n|---|--:|--:|--:|")
    for tool, samples in zip(tools, zip(*rounds, strict=True), strict=True):
        name = " ".join([Path(tool[0]).name, *tool[1:]]).removesuffix(" -p")
        median = 1000 * statistics.median(seconds for seconds, _ in samples)
        held = f"{calls_while_held([*tool, pid]):,}" if tool[0] == RSPD else ""
        print(f"| {name} | {samples[-1][1]:,} | {median:.1f} | {held} |")


def cores(pid, folder):
    core = Path(folder) / "core"
    connect = f"target remote | gdbserver --attach - {pid}"
    tools = {
        "rspd backtrace --core": [RSPD, "backtrace", "--core", core, pid],
        "gcore over gdbserver": [
            "gdb",
            "-nx",
            "-batch",
            "-ex=set sysroot /",
            "-ex",
            connect,
            f"-ex=gcore {core}",
            "-ex=detach",
        ],
    }
    print(f"| Core of {THREADS} threads and 1 GB of clean mappings | Seconds | MB |\n|---|--:|--:|")
    for name, command in tools.items():
        try:
            seconds = f"{timed(command)[0]:.3f}"
        except subprocess.TimeoutExpired:
            seconds = f"unfinished after {PATIENCE}"
        print(f"| {name} | {seconds} | {core.stat().st_size / 1e6:,.1f} |")
        core.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, parked(scratch) as process:
        live_stacks(process)
        print()
        cores(process, scratch)
