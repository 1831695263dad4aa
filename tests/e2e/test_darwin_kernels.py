"""What XNU does on several CPUs, and what only some of its releases do. On the model, each test picks its release."""

import time
from pathlib import Path

import pytest
from harness import scaled, until

pytestmark = pytest.mark.backends("mach")

SIGNALS = [1, 14, 30, 31]


def attach(client, service):
    stop = client.resume(f"vAttach;{service.pid:x}")
    assert stop.kind == "T", stop
    return stop.thread


@pytest.mark.seeds
@pytest.mark.parametrize("passer", ["server", "client"])
def test_signals_that_reach_several_threads_at_once_each_arrive_once(backend, passer):
    service = backend.service("mixed_signals", 5)
    client = backend.connect(backend.attach(service))
    client.status()
    if passer == "server":
        client.ok("QPassSignals:" + ";".join(f"{number:x}" for number in SIGNALS))
        client.send("vCont;c")

    action = "vCont;c"
    for _ in range(scaled(3, 200)):
        service.send("")
        for _ in range(5 * len(SIGNALS) if passer == "client" else 0):
            stop = client.resume(action)
            assert stop.number in SIGNALS, stop
            action = f"vCont;C{stop.number:02x}:{stop.thread};c"
        if passer == "client":
            client.send(action)
        assert service.stdout.expect("(right|wrong)\n")[1] == "right"
        if passer == "client":
            assert client.interrupt().number not in SIGNALS
            action = "vCont;c"


@pytest.mark.seeds
@pytest.mark.parametrize("stop", ["breakpoint", "interrupt"])
def test_no_detach_leaves_the_program_frozen(backend, stop):
    service = backend.service("service", 2)
    client = backend.connect(backend.serve(), "lldb")
    client.program = service.program

    for _ in range(scaled(30, 2000)):
        attach(client, service)
        if stop == "breakpoint":
            client.breakpoint("handle")
        client.send("vCont;c")
        service.send("3")
        assert (client.wait() if stop == "breakpoint" else client.interrupt()).kind == "T"
        client.detach()
        service.stdout.expect("answer 9\n")

    assert service.finish() == 0


@pytest.mark.seeds
def test_every_step_advances_by_one_instruction(backend):
    backend.env["XNU_KERNEL"] = 8019
    client, thread = backend.client("counter", dialect="lldb")
    nop = bytes.fromhex({"arm64": "1f2003d5", "armv7": "00bf", "x86_64": "90"}[backend.cpu])
    steps = scaled(100, 1000)
    start = int(client.request("_M4000,rx"), 16)
    client.write_memory(start, nop * (steps + 1))
    pc = client.registers["rip" if backend.cpu == "x86_64" else "pc"]
    client.ok(f"P{pc:x}={start.to_bytes(backend.pointer_size, 'little').hex()};thread:{thread};")

    for done in range(1, steps + 1):
        client.step(thread)
        assert client.pc(thread) == start + done * len(nop)


@pytest.mark.seeds
def test_a_watchpoint_added_beside_another_is_hit(backend):
    backend.env["XNU_KERNEL"] = 8019
    rounds = scaled(20, 200)
    client, _ = backend.client("counter", 2 * rounds, dialect="lldb")
    client.ok(f"Z2,{int(client.request('_M1000,rw'), 16):x},4")
    ticks = client.address("ticks")

    for _ in range(rounds):
        client.run_to("tick")
        before = client.read_int(ticks)
        client.ok(f"Z2,{ticks:x},4")
        assert client.resume().fields["reason"] == "watchpoint"
        assert client.read_int(ticks) == before + (backend.cpu == "x86_64")
        client.ok(f"z2,{ticks:x},4")


def test_next_over_a_watched_store_is_a_hit(backend, gdb):
    backend.env["XNU_KERNEL"] = 7195
    gdb.launch("counter", 3, until="tick")
    gdb.watch("ticks")

    assert gdb.next().reason == "watchpoint"


def test_a_step_onto_a_watched_store_is_a_hit(backend):
    backend.env["XNU_KERNEL"] = 7195
    client, thread = backend.client("counter", dialect="lldb", until="tick")
    client.ok(f"Z2,{client.address('ticks'):x},4")

    while (stop := client.step(thread)).fields["reason"] == "trace":
        assert client.read_int(client.address("ticks")) == 0

    assert stop.fields["reason"] == "watchpoint"


@pytest.mark.backends("model")
@pytest.mark.parametrize("state", ["listening", "stopped", "running"])
def test_an_idle_server_sleeps(backend, state):
    backend.env["XNU_KERNEL"] = 7195
    service = backend.service("service", 2)
    server = backend.serve()
    if state != "listening":
        client = backend.connect(server)
        attach(client, service)
    if state == "running":
        client.send("vCont;c")
        service.ask("3", "answer 9\n")

    status = Path(f"/proc/{server.pid}/status")  # it counts each sleep and each preemption

    def sleeps_for_a_while():
        before = status.read_text()
        time.sleep(0.2)
        return status.read_text() == before and "State:\tS" in before

    until(sleeps_for_a_while, "rspd keeps waking")
