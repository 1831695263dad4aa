"""Kernel calls that rspd makes for a false condition and for a step: system calls on Linux, Mach calls on the model.

Each figure is the difference between a long run and a short one, which leaves out starting and ending.
"""

import os

os.environ.setdefault("RSPD_TIMEOUT", "600")

from rig import demand, machine, tool

SHORT, LONG = 50, 250
NEVER = ";X3,220027"  # const8 0; end


def false_hits(client, _count):
    client.monitor("set patching off")
    client.breakpoint("tick", options=NEVER)
    client.run_to("done")


def steps(client, count):
    thread = client.run_to("tick").thread
    for _ in range(count):
        demand(client.step(thread).kind == "T", "a step went astray")


def calls(backend_name, work, count):
    with machine(backend_name) as backend:
        program, trace = backend.build("counter"), backend.folder / "trace"
        wrapper = () if backend.is_model else (tool("strace"), "-o", trace)
        hits = count if work is false_hits else LONG
        server = backend.start("127.0.0.1:0", "--", program, hits, wrapper=wrapper).listening()
        server.program = program
        client = backend.connect(server)
        work(client, count)
        client.monitor("exit")
        server.wait()
        if backend.is_model:
            return int(server.report.find(r"calls=(\d+) ")[1])
        return sum(not line.startswith("---") for line in trace.read_text().splitlines())


def main():
    print("| Backend | Calls for a false condition | Calls for a step |\n|---|---|---|")
    for name in ("linux", "model-arm64", "model-x86_64"):
        each = [(calls(name, work, LONG) - calls(name, work, SHORT)) / (LONG - SHORT) for work in (false_hits, steps)]
        print(f"| {name} | {each[0]:.1f} | {each[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
