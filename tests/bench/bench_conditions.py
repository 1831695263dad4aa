"""What a false condition, a tracepoint and a recording cost a hit, beside the same loop with no breakpoint.

The program times its own loop, so connecting is left out and compiling is not.
"""

import os
import re
import statistics
import sys

os.environ.setdefault("RSPD_TIMEOUT", "600")

from harness import ROOT
from rig import connect_command, demand, lay_cable, machine, run_script, serve

QUICK = "--quick" in sys.argv
AGENT = "/usr/lib/libinproctrace.so"
GDB_CONDITION = ["break hit if index < 0"]
LLDB_CONDITION = ["breakpoint set -n hit -c 'index < 0'"]
SCRIPT = [f"command script import {ROOT / 'transport/link/rspd_lldb.py'}"]
COLLECT = ["actions", "collect index", "end", "set circular-trace-buffer on", "tstart"]

# What is measured, the client, the server, the hits of each thread, and the debugger's commands.
CASES = [
    ("no breakpoint", "gdb", "rspd", 200_000_000, []),
    ("false condition", "gdb", "gdbserver", 3_000, GDB_CONDITION),
    ("false condition", "gdb", "rspd", 200_000_000, GDB_CONDITION),
    ("false condition, patching off", "gdb", "rspd", 5_000, ["monitor set patching off", *GDB_CONDITION]),
    ("false condition", "lldb", "lldb-server", 100, LLDB_CONDITION),
    ("false condition", "lldb", "rspd", 200_000_000, SCRIPT + LLDB_CONDITION),
    ("fast tracepoint, false condition", "gdb", "gdbserver", 5_000_000, ["ftrace hit if index < 0", *COLLECT]),
    ("fast tracepoint, false condition", "gdb", "rspd", 200_000_000, ["ftrace hit if index < 0", *COLLECT]),
    ("fast tracepoint", "gdb", "gdbserver", 200_000, ["ftrace hit", *COLLECT]),
    ("fast tracepoint", "gdb", "rspd", 500_000, ["ftrace hit", *COLLECT]),
    ("tracepoint", "gdb", "gdbserver", 3_000, ["trace hit", *COLLECT]),
    ("tracepoint", "gdb", "rspd", 5_000, ["trace hit", *COLLECT]),
    ("monitor record", "gdb", "rspd", 3_000_000, ["monitor record hit $arg1"]),
]

# The work and the client under rspd, the work that gdb does with gdbserver, and how many times as fast rspd aims to be.
AIMS = [
    ("false condition", "gdb", "false condition", 3000),
    ("false condition", "lldb", "false condition", 3000),
    ("false condition", "gdb", "fast tracepoint, false condition", 1),
    ("false condition", "lldb", "fast tracepoint, false condition", 1),
    ("fast tracepoint, false condition", "gdb", "fast tracepoint, false condition", 1),
    ("monitor record", "gdb", "tracepoint", 100),
]


def nanoseconds(client, server, hits, commands, threads):
    """Of wall time, for each hit of all the threads together."""
    with machine() as backend:
        needs_agent = server == "gdbserver" and any("ftrace" in line for line in commands)
        flags = ["-no-pie", "-Wl,--no-as-needed", AGENT] if needs_agent else []
        program = backend.build("hot_loop", opt="-O2", flags=flags)
        started = serve(backend, server, "--", program, threads, hits)
        cable, port = lay_cable(backend, server, started, 0)
        first = "break main" if client == "gdb" else "breakpoint set -n main --skip-prologue false"
        last = "break done" if client == "gdb" else "breakpoint set -n done"
        steps = [(None, [connect_command(client, port), first, "continue", last, *commands, "continue"])]
        steps.append(("result", ["print elapsed" if client == "gdb" else "target variable elapsed"]))
        elapsed = re.search(r" = (\d+)", run_script(backend, client, program, steps, cable)["result"].output)
        demand(elapsed and int(elapsed[1]), "it stopped short of done()")
        return int(elapsed[1]) / (hits * threads)


print("| Work | Client | Server | Nanoseconds a hit, one thread | Two threads |\n|---|---|---|---|---|")
results = {}
for work, client, server, hits, commands in CASES:
    cells = results[work, client, server] = [
        statistics.median(
            nanoseconds(client, server, hits // 10 if QUICK else hits, commands, threads)
            for _ in range(1 if QUICK else 3)
        )
        for threads in (1, 2)
    ]
    print(f"| {work} | {client} | {server} | {cells[0]:,.1f} | {cells[1]:,.1f} |", flush=True)

print("\n| rspd's | Client | Beside gdbserver's | Times the rate | With two threads | Aim |\n|---|---|---|---|---|---|")
for work, client, peers_work, aim in AIMS:
    ours, theirs = results[work, client, "rspd"], results[peers_work, "gdb", "gdbserver"]
    print(f"| {work} | {client} | {peers_work} | {theirs[0] / ours[0]:,.1f} | {theirs[1] / ours[1]:,.1f} | {aim:,} |")
