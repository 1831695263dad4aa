"""`rspd backtrace` and `monitor bt`, beside other unwinders."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import tool

PYTHON_THREADS = """
import os, sys, threading
never, _ = os.pipe()
arrived = threading.Barrier(4)
def descend(depth):
    if depth:
        return sorted([depth - 1], key=descend)
    arrived.wait()
    os.read(never, 1)
for depth in range(3):
    threading.Thread(target=descend, args=[depth * 3], daemon=True).start()
arrived.wait()
print("ready", flush=True)
sys.stdin.read()
"""


def backtrace(backend, target):
    server = backend.start("backtrace", "--json", target)
    return json.loads(server.stdout.expect(r"\{.*\}\n")[0])


def symbols(thread):
    return [frame["symbol"] for frame in thread["frames"]]


def pcs_by_thread(report):
    return {thread["tid"]: [int(frame["pc"], 16) for frame in thread["frames"]] for thread in report["threads"]}


def monitor_frames(text):
    return [(int(pc, 16), name) for pc, name in re.findall(r"^#\d+ +(0x[0-9a-f]+) (\S+)", text, re.MULTILINE)]


def wait_until_all_read(pid):
    """Linux has no event for this, but says which system call each thread sleeps in."""
    calls = list(Path(f"/proc/{pid}/task").glob("*/syscall"))
    while {path.read_text().split()[0] for path in calls} != {"0" if os.uname().machine == "x86_64" else "63"}:
        os.sched_yield()


@pytest.mark.seeds
def test_every_thread_is_walked_and_the_process_goes_on(backend):
    service = backend.service(backend.build("parked", opt="-O2"), 3, 5)
    report = backtrace(backend, service.pid)

    assert report["pid"] == service.pid
    main, *workers = report["threads"]
    assert "main" in symbols(main)
    assert len(workers) == 3
    for thread in workers:
        found = symbols(thread)
        assert found[found.index("park") : found.index("worker")] == ["park", *["descend"] * 5]
        assert (thread["name"], thread["end"]) == ("worker", "outermost frame")
        stack_pointers = [int(frame["sp"], 16) for frame in thread["frames"]]
        assert stack_pointers == sorted(stack_pointers)
    service.ask("still here", "still here\n")
    assert service.finish() == 0


@pytest.mark.heavy
@pytest.mark.seeds
def test_a_process_is_found_by_name_and_printed_as_text(backend):
    program = backend.build("parked").copy(backend.folder / f"parked-{backend.unique}")
    service = backend.service(program, 1, 2)
    server = backend.start("backtrace", program.path.name)
    out = server.stdout.expect(r"(?s)Process .*descend.*End: .*\n")[0]
    assert service.finish() == server.wait() == 0
    assert out.startswith(f"Process {service.pid}\n")
    assert len(re.findall(rf"^#\d+ +0x\w+ descend \+ \d+ \({program.path.name}\) \[[a-z]+\]$", out, re.MULTILINE)) == 2


@pytest.mark.backends("native", "model-arm64")
def test_a_missing_or_ambiguous_process_is_refused(backend):
    program = backend.build("parked").copy(backend.folder / f"twin-{backend.unique}")
    pids = [backend.service(program, 0).pid for _ in range(2)]
    server = backend.start("backtrace", program.path.name)
    assert (server.wait(), server.stdout.all()) == (1, "")
    assert all(str(pid) in server.stderr.all() for pid in pids)
    assert "no process is named nobody-here" in backend.run("backtrace", "nobody-here")[2]
    assert backend.run("backtrace")[0] == 2


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_python_agrees_with_eu_stack_and_gdb(backend):
    python = backend.spawn("/usr/bin/python3", "-c", PYTHON_THREADS)
    python.stdout.expect("ready\n")
    wait_until_all_read(python.pid)
    report = backtrace(backend, python.pid)
    ours = pcs_by_thread(report)
    assert len(ours) == 4

    wait_until_all_read(python.pid)
    listing = subprocess.check_output([tool("eu-stack"), "-n", "0", "-p", str(python.pid)], text=True)
    theirs = {int(tid): text for tid, text in re.findall(r"^TID (\d+):\n((?:#.*\n)+)", listing, re.MULTILINE)}
    for thread in report["threads"]:
        frames = re.findall(r"^#\d+ +(0x\w+) *([^@\n]*)", theirs[thread["tid"]], re.MULTILINE)
        assert ours[thread["tid"]] == [int(pc, 16) for pc, _ in frames]
        for symbol, (_, name) in zip(symbols(thread), frames, strict=True):
            # Debug symbols, if they are installed, name merged copies of a function NAME.lto_priv.N, with any N.
            assert str(symbol).split(".")[0] == name.split(".")[0] or not name.lstrip("_").startswith("Py")

    wait_until_all_read(python.pid)
    script = (
        "for thread in gdb.selected_inferior().threads():\n"
        "  thread.switch(); frame = gdb.newest_frame()\n"
        "  while frame:\n"
        "    if frame.type() == gdb.NORMAL_FRAME: print('frame', thread.ptid[1], frame.pc())\n"
        "    frame = frame.older()\n"
    )
    command = [
        "-nx",
        "-batch",
        "-p",
        str(python.pid),
        "-ex",
        "set backtrace past-main",
        "-ex",
        f"python exec({script!r})",
    ]
    listing = subprocess.run([tool("gdb"), *command], capture_output=True, text=True).stdout
    by_gdb = {}
    for tid, pc in re.findall(r"^frame (\d+) (\d+)$", listing, re.MULTILINE):
        by_gdb.setdefault(int(tid), []).append(int(pc))
    assert ours == by_gdb


@pytest.mark.backends("model")
@pytest.mark.seeds
def test_the_model_agrees_with_lldb(backend, lldb):
    """A process of the model lives inside one rspd, so two runs are compared, by symbol and offset."""
    program = backend.build("parked", opt="-O2")
    service = backend.service(program, 2, 4)
    report = backtrace(backend, service.pid)
    ours = [[[frame["symbol"], frame["offset"]] for frame in thread["frames"][1:7]] for thread in report["threads"][1:]]
    service.finish()

    lldb.launch(program, 2, 4)
    lldb.run_to("announce")
    place = "[f.symbol.name, f.pc - f.symbol.addr.GetLoadAddress(target)]"
    assert ours == lldb.script(f"[[{place} for f in t.frames[1:7] if not f.is_inlined] for t in process.threads[1:]]")
    by_lldb = lldb.script("[f.pc for t in process for f in t if not f.is_inlined]")
    assert [pc for pc, _ in monitor_frames(lldb.monitor("bt all"))] == by_lldb


@pytest.mark.backends("linux")
def test_a_stopped_process_stays_stopped(backend):
    service = backend.service("parked")
    backend.machine.kill(service.pid, signal.SIGSTOP)
    backend.machine.await_state(service.pid, "T")
    assert backend.start("backtrace", service.pid).wait() == 0
    while (state := backend.machine.state(service.pid)) == "R":
        os.sched_yield()
    backend.machine.kill(service.pid, signal.SIGCONT)
    assert state == "T"
    assert service.finish() == 0


@pytest.mark.backends("linux")
def test_deleted_files_and_the_vdso_are_read_from_memory(backend):
    source = backend.folder / "gone.c"
    source.write_text(
        "#include <time.h>\n#include <unistd.h>\n"
        "__attribute__((constructor)) void in_deleted_library(int argc, char **argv) {\n"
        "    unlink(argv[0]); unlink(argv[argc - 1]);\n"
        "    clock_gettime(CLOCK_MONOTONIC, (struct timespec *)8); write(1, argv, 0);\n}\n"
    )
    library = backend.build(source, opt="-O2", shared=True, flags=["-w"]).copy(backend.folder / "gone.so")
    program = backend.build("fault", flags=["-Wl,--no-as-needed", library]).copy(backend.folder / "program")
    report = json.loads(backend.run("crash", "--json", "--", program, library)[1])
    (thread,) = report["threads"]
    (frame,) = (frame for frame in thread["frames"] if frame["symbol"] == "in_deleted_library")
    assert frame["module"].startswith(str(library))
    assert "[vdso]" in [image["path"] for image in report["images"] if image["build_id"]]
    assert {frame["method"] for frame in thread["frames"][1:]} <= {"dwarf", "code"}
    assert thread["end"] == "outermost frame"


@pytest.mark.heavy
@pytest.mark.seeds
def test_monitor_bt_takes_one_round_trip_and_folds_nothing(debugger):
    debugger.launch("parked", 2, 600, until=None, opt="-O2")
    debugger.run_to("announce")
    with debugger.wire() as wire:
        everything = debugger.monitor("bt all")
    assert len([request for request in wire.requests if "qRcmd" in str(request)]) == 1
    assert [name for _, name in monitor_frames(everything)].count("descend") == 1200
    assert monitor_frames(debugger.monitor("bt"))[0] == (debugger.register("pc"), "announce")


@pytest.mark.heavy
def test_monitor_bt_sees_a_changed_return_address(backend, debugger):
    debugger.launch("calls", until="inner", flags=["-fno-omit-frame-pointer"])
    before = monitor_frames(debugger.monitor("bt"))
    assert [name for _, name in before[:3]] == ["inner", "outer", "main"]

    size = backend.pointer_size
    stack_start = debugger.register("sp")
    stack = debugger.read(stack_start, 256)
    thumb = backend.cpu == "armv7"
    slot = stack.index((before[2][0] + thumb).to_bytes(size, "little"))
    debugger.write(stack_start + slot, (before[1][0] + thumb).to_bytes(size, "little"))
    assert monitor_frames(debugger.monitor("bt"))[:3] == [before[0], before[1], before[1]]


@pytest.mark.backends("native")
@pytest.mark.needs("c++")
def test_cxx_names_are_demangled(backend):
    report = json.loads(backend.run("crash", "--json", "--", backend.build("throws"), "uncaught")[1])
    names = {frame.get("mangled"): frame["symbol"] for frame in report["threads"][0]["frames"]}
    assert names["_ZN3app5raiseIdEEvT_"] == "void app::raise<double>(double)"
