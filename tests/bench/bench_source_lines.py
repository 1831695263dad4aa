"""How often `rspd backtrace --source` agrees with gdb, on optimised programs that are stopped at random moments.

Frames are paired by thread, depth and pc. Those that gdb makes up for tail calls are left out. A frame agrees if it has
the same calls, each with the same file, line and last part of its name: the two spell scopes and templates differently.

Arguments choose programs by the start of their titles, and -v prints each difference. The redis-server and postgres in
PATH are measured if they have debug information.
"""

import contextlib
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
from harness.settings import tool

SAMPLES = 3 if "--quick" in sys.argv else 15
GDBS = ["gdb18", "gdb"]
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
REDIS = """
(until redis-cli -s socket ping; do sleep 0.1; done
 exec redis-benchmark -s socket -l -P 64 -n 5000 -r 999 >/dev/null) &
exec redis-server --port 0 --unixsocket socket --save "" >/dev/null
"""
POSTGRES = """
set -e
if [ $(id -u) = 0 ]; then user="unshare --map-user=1000"; fi # postgres refuses root
$user initdb --no-sync data >/dev/null
yes "select relkind, count(*), max(attname::text || attnum) \
from pg_class join pg_attribute on attrelid = oid group by 1" | head -n 20000 >queries
echo ready
exec $user postgres --single -D data postgres <queries >/dev/null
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
    for name, run in [
        ("python3.11", ["python3.11", "-c", PYTHON]),
        ("redis-server", ["sh", "-c", REDIS]),
        ("postgres", ["sh", "-c", POSTGRES]),
    ]:
        if shutil.which(name) and has_lines(shutil.which(name)):
            yield name, ["true"], run


def has_lines(path):
    said = subprocess.run(["gdb", "-nx", "-batch", "-ex=info line main", path], capture_output=True, text=True)
    return said.stdout.startswith("Line ")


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


def compare(ours, theirs, judge, third):
    """For each of gdb's frames that has a line, whether ours agrees, and whether it does or has elfutils' lines."""
    for thread in ours["threads"]:
        frames = dict(enumerate(thread["frames"]))
        for depth, (pc, calls) in enumerate(theirs[str(thread["tid"])]):
            frame = frames.get(depth)
            found = plain(call.values() for call in frame["source"]) if frame and int(frame["pc"], 16) == pc else []
            if expected := plain(calls):
                if found != expected and "-v" in sys.argv:
                    print(f"#{depth} {pc:#x}\n  {judge}: {expected}\n  rspd: {found} {thread['end']}", file=sys.stderr)
                lines = [call[1:] for call in found]
                is_backed = bool(lines) and third.get((thread["tid"], pc), [])[: len(lines)] == lines
                yield found == expected, found == expected or is_backed


def stacks_in(gdb, pid):
    print(f"attach {pid}\npython sample()\ndetach\necho done\\n", file=gdb.stdin, flush=True)
    lines = list(itertools.takewhile(lambda line: line != "done\n", gdb.stdout))
    (stacks,) = (line.partition("stacks ")[2] for line in lines if "stacks {" in line)
    return json.loads(stacks)


def measure(command, folder):
    """For each gdb, whether each frame agrees."""
    Path(f"{folder}/sample.py").write_text(IN_GDB)
    piped = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    settings = [
        "auto-load off",
        "backtrace past-main on",
        "prompt",
        "confirm off",
        "debug-file-directory /usr/lib/debug",
    ]
    options = ["-nx", "-q", *(f"-iex=set {line}" for line in settings), f"-ix={folder}/sample.py"]
    results = {name: [] for name in GDBS}
    with contextlib.ExitStack() as stack:
        gdbs = {name: stack.enter_context(subprocess.Popen([tool(name), *options], **piped)) for name in GDBS}
        program = stack.enter_context(subprocess.Popen(command, cwd=folder, process_group=0, **piped))
        stack.callback(os.killpg, program.pid, signal.SIGKILL)
        program.stdout.readline()
        for _ in range(SAMPLES):
            time.sleep(0.05)
            program.send_signal(signal.SIGSTOP)
            for tid in os.listdir(f"/proc/{program.pid}/task"):
                HOST.await_state(int(tid), "T")
            ours = subprocess.check_output(
                [RSPD, "backtrace", "--json", "--source", str(program.pid)], stderr=subprocess.DEVNULL
            )
            third = lines_by_elfutils(program.pid)
            for name, gdb in gdbs.items():
                results[name] += compare(json.loads(ours), stacks_in(gdb, program.pid), name, third)
            program.send_signal(signal.SIGCONT)
    return results.values()


if __name__ == "__main__":
    wanted = [word for word in sys.argv[1:] if not word.startswith("-")]
    print("| Program | Frames | As gdb 18 | As the system's gdb | As that or eu-stack |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for title, build, run in programs(scratch):
            if shutil.which(build[0]) and title.startswith(tuple(wanted) or ""):
                subprocess.run(build, check=True)
                new, old = measure(run, scratch)
                columns = [[agrees for agrees, _ in new], *zip(*old, strict=True)]
                shares = " | ".join(f"{sum(column) / len(column):.1%}" for column in columns)
                print(f"| {title} | {len(old):,} | {shares} |", flush=True)
