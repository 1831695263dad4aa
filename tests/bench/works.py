"""The work that each server is given. Every function checks the debugger's output, and returns samples."""

import functools
import hashlib
import re
import shutil
import struct
import time
from dataclasses import dataclass, replace

from rig import (
    PEERS,
    connect_command,
    demand,
    lay_cable,
    machine,
    monitor_command,
    run_script,
    serve,
    status_number,
    tool,
)

NEXTS = 4
DEPTH = 40


@dataclass(frozen=True)
class Sample:
    work: str
    client: str
    server: str
    delay: int
    metric: str  # seconds, trips, bytes, or a name of the work's own
    value: float


def samples_of(work, client, server, delay, counts, per=1):
    return [Sample(work, client, server, delay, name, getattr(counts, name) / per) for name in vars(counts)]


@functools.cache
def noise(megabytes):
    """What stacks.c puts in `bulk`."""
    words, state = [], 1
    for _ in range(megabytes << 17):
        state = (state * 6364136223846793005 + 1442695040888963407) & (1 << 64) - 1
        words.append(state ^ state >> 32)
    return struct.pack(f"<{len(words)}Q", *words)


def run_to(client, function):
    return [f"break {function}" if client == "gdb" else f"breakpoint set -n {function}", "continue"]


def session(client, server, delay, threads, megabytes):
    """Connecting, stacks, stepping and a dump, in one session."""
    with machine() as backend:
        program = backend.build("stacks", compiler="clang")
        started = serve(backend, server, "--", program, threads, DEPTH, megabytes)
        cable, port = lay_cable(backend, server, started, delay)
        dump, size, is_gdb = backend.folder / "dump", megabytes << 20, client == "gdb"
        read = f"dump binary memory {dump} bulk (char*)bulk+{size}"
        if not is_gdb:
            read = f"memory read --force --binary --outfile {dump} --count {size} bulk"
        steps = [
            ("connect and reach a breakpoint", [connect_command(client, port), *run_to(client, "main")]),
            (None, run_to(client, "ready")),
            (f"stacks of {threads} threads", ["thread apply all bt" if is_gdb else "bt all"]),
            ("next", ["next"] * NEXTS),
            (None, ["print progress" if is_gdb else "target variable progress", "print bulk"]),
            (f"read {megabytes} MiB", [read]),
        ]
        if server not in PEERS.values():
            steps.append((f"monitor bt all, {threads} threads", [monitor_command(client, "bt all")]))
        resident = []
        results = run_script(
            backend, client, program, steps, cable, lambda _: resident.append(status_number(started.pid, "VmHWM"))
        )
        whole = (backend.folder / "output").read_text()
        demand(re.search(rf"(\$1|progress) = {NEXTS}\b", whole), "next ended in the wrong place")
        demand(dump.read_bytes() == noise(megabytes), "the dump differs")
        samples = [Sample("peak resident memory", client, server, delay, "MB", resident[3] / 1000)]
        if server not in PEERS.values():
            samples.append(Sample("the same after monitor bt all", client, server, delay, "MB", resident[4] / 1000))
        for name, result in results.items():
            if "threads" in name:
                demand(result.output.count("descend") == threads * DEPTH, f"{name}: frames are missing")
            samples += samples_of(name, client, server, delay, result.counts, NEXTS if name == "next" else 1)
        return samples


def session_on_the_model(client, server):
    """Round trips only: the model's times mean nothing."""
    with machine("model-arm64") as backend:
        program = backend.build("stacks")
        cable, port = lay_cable(backend, server, serve(backend, server, "--", program, 4, DEPTH), 0)
        connecting, stepping = "connect and reach a breakpoint, on the model", "next, on the model"
        steps = [
            (connecting, [connect_command(client, port), *run_to(client, "main")]),
            (None, run_to(client, "ready")),
            (stepping, ["next"] * NEXTS),
        ]
        results = run_script(backend, client, program if client == "lldb" else None, steps, cable)
        demand("progress = 5" in results[stepping].output, "next ended in the wrong place")
        trips = {connecting: results[connecting].counts.trips, stepping: results[stepping].counts.trips / NEXTS}
        return [Sample(work, client, server, 0, "trips", count) for work, count in trips.items()]


def next_with_gdb16(server):
    """It resumes once for all the rows that a line has in the line table, where gdb 13 does for each."""
    with machine() as backend:
        program = backend.build("stacks", compiler="clang")
        cable, port = lay_cable(backend, server, serve(backend, server, "--", program, 4, DEPTH), 0)
        work = "next, with gdb 16"
        steps = [(None, [connect_command("gdb", port), *run_to("gdb", "ready")]), (work, ["next"] * NEXTS)]
        result = run_script(backend, "gdb", program, steps, cable, release="gdb16")[work]
        demand("progress = 5" in result.output, "next ended in the wrong place")
        return [Sample(work, "gdb", server, 0, "trips", result.counts.trips / NEXTS)]


def on_system(samples, backend):
    """The model's times mean nothing."""
    if not backend.is_model:
        return samples
    return [replace(sample, work=f"{sample.work}, on the model") for sample in samples if sample.metric == "trips"]


def stacks_without_frame_pointers(server, threads, system="linux"):
    with machine(system) as backend:
        program = backend.build("stacks", compiler="clang", flags=["-fomit-frame-pointer"])
        cable, port = lay_cable(backend, server, serve(backend, server, "--", program, threads, DEPTH), 0)
        work = f"stacks of {threads} threads, with no frame pointers"
        steps = [(None, [connect_command("lldb", port), *run_to("lldb", "ready")]), (work, ["bt all"])]
        result = run_script(backend, "lldb", program, steps, cable)[work]
        demand(result.output.count("descend") == threads * DEPTH, "frames are missing")
        return on_system(samples_of(work, "lldb", server, 0, result.counts), backend)


def list_mappings(server, delay, count, system="linux"):
    """As a front end with a memory map does after every step."""
    with machine(system) as backend:
        program = backend.build("mappings")
        cable, port = lay_cable(backend, server, serve(backend, server, "--", program, count), delay)
        work = f"step and list {count:,} mappings"
        listing = ["stepi", "script print('regions:', lldb.process.GetMemoryRegions().GetSize())"]
        steps = [(None, [connect_command("lldb", port), *run_to("lldb", "ready"), "stepi"]), (work, listing)]
        result = run_script(backend, "lldb", program, steps, cable)[work]
        demand(int(re.search(r"regions: (\d+)", result.output)[1]) > count, "mappings are missing")
        return on_system(samples_of(work, "lldb", server, delay, result.counts), backend)


def large_program(client, server, delay):
    """gdb itself, waiting for input, with the libraries of QEMU and lldb loaded into it too."""
    with machine() as backend:
        program, others = tool("gdb-multiarch"), [tool("qemu-system-arm"), tool("lldb")]
        libraries = set(re.findall(r"=> (/\S+)", backend.spawn("ldd", program, *others).stdout.all()))
        preloaded = " ".join(sorted(path for path in libraries if "liblldb" not in path))
        target = backend.spawn(program, "-nx", "-q", env={"LD_PRELOAD": preloaded})
        target.stdout.expect(r"\(gdb\)")
        started = serve(backend, server, "--attach", target.pid)
        cable, port = lay_cable(backend, server, started, delay)
        work, resident = f"connect to a program with {len(libraries)} libraries, and show its stack", []
        steps = [(work, [connect_command(client, port), "bt"])]
        result = run_script(
            backend, client, program, steps, cable, lambda _: resident.append(status_number(started.pid, "VmHWM"))
        )[work]
        demand("poll" in result.output, "the stack is wrong")
        memory = Sample("peak resident memory, with that program", client, server, delay, "MB", resident[-1] / 1000)
        return [*samples_of(work, client, server, delay, result.counts), memory]


def pull(server, delay, megabytes):
    """gdb fetches the start of a real library."""
    with machine() as backend:
        libraries = backend.spawn("ldd", tool("lldb")).stdout.all()
        source, copy = backend.folder / "library", backend.folder / "copy"
        with open(re.search(r"/\S*libLLVM\S*", libraries)[0], "rb") as library:
            source.write_bytes(library.read(megabytes * 10**6))
        program = backend.build("calls")
        cable, port = lay_cable(backend, server, serve(backend, server, "--", program), delay)
        work = f"pull a library of {megabytes} MB"
        steps = [(None, [connect_command("gdb", port)]), (work, [f"remote get {source} {copy}"])]
        result = run_script(backend, "gdb", program, steps, cable)[work]
        demand(len({hashlib.sha256(path.read_bytes()).digest() for path in (source, copy)}) == 1, "the copy differs")
        return samples_of(work, "gdb", server, delay, result.counts)


def false_conditions(client, server, threads, hits):
    """lldb-server's conditions are judged by lldb, so slowly that it gets a twentieth of the hits."""
    hits //= 20 * threads if server == "lldb-server" else threads
    with machine() as backend:
        program = backend.build("threads", compiler="gcc")
        cable, port = lay_cable(backend, server, serve(backend, server, "--", program, threads, hits), 0)
        if client == "gdb":
            prepare = ["break all_started", "continue", "break done", "break hit if index < 0"]
        else:
            prepare = ["breakpoint set -n all_started", "continue", "breakpoint set -n done"]
            if server == "lldb-server":
                prepare.append("breakpoint set -n hit -c 'index < 0'")
            else:
                place = "lldb.target.breakpoint[-1].location[0].GetLoadAddress()"
                command = monitor_command(client, "condition %#x $rdi == 5000")
                prepare += [
                    "breakpoint set -K false -n hit",
                    f"script lldb.debugger.HandleCommand('{command}' % {place})",
                ]
        work = f"false conditions, {threads} thread{'s' * (threads > 1)}"
        steps = [(None, [connect_command(client, port), *prepare]), (work, ["continue"])]
        result = run_script(backend, client, program, steps, cable)[work]
        demand(re.search(r"\bdone\b", result.output), "it stopped short of done()")
        return [Sample(work, client, server, 0, "a second", hits * threads / result.counts.seconds)]


def attach(server, threads):
    """From starting the server until it has listed the threads to a raw client; then its wake-ups while idle."""
    with machine() as backend:
        service = backend.service("service", threads)
        start = time.perf_counter()
        started = serve(backend, server, "--attach", service.pid)
        client = backend.connect(started, None)
        client.status()
        demand(len(client.threads()) == threads, "threads are missing")
        seconds = time.perf_counter() - start

        time.sleep(0.5)  # past the one timer with which rspd bounds an attach
        before = status_number(started.pid, "voluntary_ctxt_switches")
        time.sleep(1)
        wake_ups = status_number(started.pid, "voluntary_ctxt_switches") - before
        return [
            Sample(f"attach to {threads} threads", "raw", server, 0, "seconds", seconds),
            Sample("idle", "raw", server, 0, "wake-ups a second", wake_ups),
        ]


def images_without_copies(server, count):
    """On the model, lldb reaches a breakpoint among libraries that it must read from the process's memory."""
    with machine("model-arm64") as backend:
        folder = backend.folder / "device"
        folder.mkdir()
        original = backend.build("relay", shared=True).path.read_bytes()
        uuid = original.index(struct.pack("<II", 0x1B, 24)) + 8
        libraries = [folder / f"system{number}.dylib" for number in range(count)]
        for number, library in enumerate(libraries):
            library.write_bytes(original[:uuid] + struct.pack("<I", number) + original[uuid + 4 :])
        program = backend.build("many_libraries")

        started = serve(backend, server, "--", program, *libraries)
        started.program = program
        loader = backend.connect(started, "lldb")
        loader.run_to("all_loaded")
        loader.close()
        shutil.rmtree(folder)

        cable, port = lay_cable(backend, server, started, 0)
        work = f"first breakpoint among {count} images"
        steps = [(work, [connect_command("lldb", port), "breakpoint set -n called_back", "continue", "bt"])]
        result = run_script(backend, "lldb", program, steps, cable)[work]
        demand(f"system{count - 1}.dylib`relay" in result.output, "a library's symbols are missing")
        return [Sample(work, "lldb", server, 0, "trips", result.counts.trips)]
