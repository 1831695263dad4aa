"""`rspd check-unwind` beside `llvm-objdump -d` on glibc, and its growth on files ten times the size."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT, RSPD

RUNS = 1 if "--quick" in sys.argv else 5
# With libc6-dbg installed, llvm-objdump would turn to the debug file, which has no code, and print nothing.
OBJDUMP = ["llvm-objdump-19", "-d", "--debug-file-directory=/dev/null"]
GLIBC = {
    "x86-64": "/usr/lib/x86_64-linux-gnu/libc.so.6",
    "arm64": "/usr/aarch64-linux-gnu/lib/libc.so.6",
    "armhf": "/usr/arm-linux-gnueabihf/lib/libc.so.6",
}


def measure(*command):
    """A command's median CPU seconds, and its peak resident megabytes, which are never below this script's own."""
    times, peak = [], 0
    for _ in range(RUNS):
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        times.append(usage.ru_utime + usage.ru_stime)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in (0, 1):
            raise SystemExit(f"{command[0]} failed with status {process.returncode}")
        peak = max(peak, usage.ru_maxrss)
    return statistics.median(times), peak / 1024


def link(objects, output):
    subprocess.run(["ld.lld-19", "-shared", "--eh-frame-hdr", "-z", "muldefs", "-o", output, *objects], check=True)
    return output


def many_functions(folder, scale):
    subprocess.run(
        ["gcc", "-O2", "-fPIC", "-c", ROOT / "tests/binaries/verify/shapes.c", "-o", folder / "shapes.o"], check=True
    )
    return link([folder / "shapes.o"] * 1500 * scale, folder / "many.so")


def one_function(folder, scale):
    step = "test %edi, %edi; jz 1f; push %rax; .cfi_def_cfa_offset 16; call *%rsi; pop %rdi; .cfi_def_cfa_offset 8\n1:"
    (folder / "one.s").write_text(f".cfi_startproc\n.rept {5000 * scale}\n{step}\n.endr\nret\n.cfi_endproc\n")
    subprocess.run(["gcc", "-c", folder / "one.s", "-o", folder / "one.o"], check=True)
    return link([folder / "one.o"], folder / "one.so")


def main():
    print("| glibc | rspd check-unwind | llvm-objdump -d |\n|---|---|---|")
    for cpu, path in GLIBC.items():
        ours, theirs = measure(RSPD, "check-unwind", path), measure(*OBJDUMP, path)
        print(f"| {cpu} | {ours[0]:.2f} s, {ours[1]:.0f} MB | {theirs[0]:.2f} s, {theirs[1]:.0f} MB |")

    print("\n| File | Size | Time | Peak memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, build in (("many functions", many_functions), ("one function", one_function)):
            for scale in (1, 10):
                path = build(Path(scratch), scale)
                seconds, megabytes = measure(RSPD, "check-unwind", path)
                size = path.stat().st_size / 2**20
                print(f"| {name}, {scale}x | {size:.1f} MB | {seconds:.2f} s | {megabytes:.0f} MB |")


if __name__ == "__main__":
    main()
