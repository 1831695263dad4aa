"""How often `rspd backtrace --source` agrees with gdb, on optimised programs that are stopped at random moments.

Frames are paired by thread, depth and pc. Those that gdb makes up for tail calls are left out. A frame agrees if it has
the same calls, each with the same file, line and last part of its name: the two spell scopes and templates differently.
"""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import ROOT, RSPD
from harness.machines import HOST

SAMPLES = 15
BUSY = Path(__file__).parent / "busy"
PYTHON = """
import json, re, sys, threading
def work():
    while True:
        json.loads(json.dumps(sorted({re.sub("1", "x", str(i)): i for i in range(200)}.items())))
threading.Thread(target=work, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
"""
IN_GDB = """
import itertools, json
def calls(frame):
    found = []
    while frame:
        place = frame.find_sal()
        if frame.type() != gdb.TAILCALL_FRAME:
            found.append([frame.name(), place.symtab and place.symtab.filename, place.line])
        if frame.type() != gdb.INLINE_FRAME:
            if frame.type() != gdb.TAILCALL_FRAME:
                yield frame.pc(), found
            found = []
        try:
            frame = frame.older()
        except gdb.error:
            return
def sample():
    stacks = {}
    for thread in gdb.selected_inferior().threads():
        thread.switch()
        stacks[thread.ptid[1]] = list(itertools.islice(calls(gdb.newest_frame()), 256))
    print("stacks", json.dumps(stacks))
"""


def programs(folder):
    """Name, the command that builds it, and the one that runs it."""
    out = f"{folder}/program"
    parked = [ROOT / "tests/programs/parked.c", "-D_GNU_SOURCE"]
    yield "C, gcc -O2", ["cc", "-O2", "-g", "-pthread", *parked, "-o", out], [out, "4", "5"]
    yield "C++, gcc -O2", ["c++", "-O2", "-g", "-pthread", BUSY / "busy.cpp", "-o", out], [out]
    yield "Rust, -O", ["rustc", "-O", "-g", BUSY / "busy.rs", "-o", out], [out]
    yield "Go", ["go", "build", "-o", out, BUSY / "busy.go"], [out]
    if shutil.which("python3.11d"):  # its package has the debug files of the usual interpreter too
        yield "Debian's python3.11, with its debug files", ["true"], ["/usr/bin/python3.11", "-c", PYTHON]


def last_name(name):
    name = re.sub(r"operator ?(\(\)|[^\w(]+|new|delete)", "operator", name or "")
    name = re.sub(r"\{+closure.*?\}+|\{lambda.*?\}", "closure", name.replace("->", ""))
    name = re.sub(r"\{+(shim:|vtable\.shim).*?\}+", "", name)
    for _ in range(12):
        name = re.sub(r"<[^<>]*>|\([^()]*\)|\[[^][]*\]", "", name)
    return (
        re.findall(r"\w+", re.sub(r" const| &+|\.abi0$", "", name) + " " * bool(name) or "?_")[-1]
        .removeprefix("__GI_")
        .lstrip("_")
    )


def plain(calls):
    return [(last_name(name), os.path.basename(file), line) for name, file, line in calls if file]


def lines_by_elfutils(pid):
    """The line of each call, by thread and pc."""
    text = subprocess.run(["eu-stack", "-i", "-s", "-n", "256", "-p", str(pid)], capture_output=True, text=True).stdout
    found = {}
    for tid, stack in re.findall(r"^TID (\d+):\n((?:[# ].*\n)+)", text, re.MULTILINE):
        for pc, calls in itertools.groupby(
            re.findall(r"^#\d+ +(\w+).*\n +(\S+?):(\d+)", stack, re.MULTILINE), lambda call: call[0]
        ):
            found[int(tid), int(pc, 16)] = [(os.path.basename(file), int(line)) for _, file, line in calls]
    return found


def compare(ours, theirs, third):
    """For each of gdb's frames that has a line: whether the names and lines agree, whether the lines do, and whether
    they agree with gdb or else with elfutils."""
    for thread in ours["threads"]:
        frames = dict(enumerate(thread["frames"]))
        for depth, (pc, calls) in enumerate(theirs[str(thread["tid"])]):
            frame = frames.get(depth, {"pc": "0"})
            found = [call.values() for call in frame["source"]] if int(frame["pc"], 16) == pc else []
            expected, found = plain(calls), plain(found)
            lines = [call[1:] for call in found]
            same_lines = lines == [call[1:] for call in expected]
            is_backed = bool(lines) and third.get((thread["tid"], pc), [])[: len(lines)] == lines
            if expected and found != expected and (same_lines or not is_backed) and "-v" in sys.argv:
                print(f"#{depth} {pc:#x}\n  gdb:  {expected}\n  rspd: {found} {thread['end']}", file=sys.stderr)
            if expected:
                yield found == expected, same_lines, same_lines or is_backed


def measure(command, folder):
    Path(f"{folder}/sample.py").write_text(IN_GDB)
    piped = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    settings = [
        "set auto-load off",
        "set backtrace past-main on",
        "set prompt",
        "set confirm off",
        f"source {folder}/sample.py",
    ]
    results = []
    with (
        subprocess.Popen(command, **piped) as program,
        subprocess.Popen(["gdb", "-nx", "-q", *(f"-iex={line}" for line in settings), command[0]], **piped) as gdb,
    ):
        program.stdout.readline()
        for _ in range(SAMPLES):
            time.sleep(0.02)
            program.send_signal(signal.SIGSTOP)
            for tid in os.listdir(f"/proc/{program.pid}/task"):
                HOST.await_state(int(tid), "T")
            ours = subprocess.check_output(
                [RSPD, "backtrace", "--json", "--source", str(program.pid)], stderr=subprocess.DEVNULL
            )
            print(f"attach {program.pid}\npython sample()\ndetach\necho done\\n", file=gdb.stdin, flush=True)
            lines = list(iter(gdb.stdout.readline, "done\n"))
            (theirs,) = (line.partition("stacks ")[2] for line in lines if "stacks {" in line)
            results += compare(json.loads(ours), json.loads(theirs), lines_by_elfutils(program.pid))
            program.send_signal(signal.SIGCONT)
    return results


if __name__ == "__main__":
    wanted = [word for word in sys.argv[1:] if word != "-v"]
    print("| Program | Frames | As gdb | Lines as gdb | Lines as gdb or eu-stack |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for title, build, run in programs(scratch):
            if shutil.which(build[0]) and title.startswith(tuple(wanted) or ""):
                subprocess.run(build, check=True)
                frames = measure(run, scratch)
                shares = " | ".join(f"{sum(column) / len(frames):.1%}" for column in zip(*frames, strict=True))
                print(f"| {title} | {len(frames):,} | {shares} |", flush=True)
