"""Seeded chaos: whenever and however a session ends, an attached program goes on to the right result."""

import contextlib
import random
import select
import signal
import socket
import struct

import pytest
from harness import BUILD, SEEDS, frame, scaled

FALSE = ";X3,220027"
SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP]


class Meddler:
    """A client that keeps breakpoints, watchpoints and steps going, as its seed decides."""

    def __init__(self, client, rng):
        self.client, self.rng = client, rng
        self.thread = client.status().thread
        kind = client.trap_size
        mix, checksum, latest = map(client.address, ("mix", "checksum", "latest"))
        self.points = [f"0,{mix:x},{kind}", f"0,{checksum:x},{kind}", f"1,{checksum:x},{kind}", f"2,{latest:x},4"]
        self.inserted = {}

    def toggle(self):
        point = self.rng.choice(self.points)
        if self.inserted.pop(point, None) is not None:
            self.client.ok(f"z{point}")
        else:
            self.inserted[point] = FALSE if point[0] == "0" and self.rng.random() < 0.4 else ""
            self.client.ok(f"Z{point}{self.inserted[point]}")

    def resumption(self):
        return self.rng.choice(["vCont;c", f"vCont;s:{self.thread};c", f"vCont;s:{self.thread}"])

    def run(self):
        """A thread may be blocked for good, so a stop is certain only if a point would report or ^C follows."""
        packet = self.resumption()
        self.client.send(packet)
        certain = packet.endswith(";c") and "" in self.inserted.values()
        stop = self.client.wait() if certain and self.rng.random() < 0.8 else self.client.interrupt()
        assert stop.kind == "T", stop
        self.thread = stop.thread

    def meddle(self):
        self.toggle()
        for _ in range(self.rng.randrange(16)):
            self.rng.choice([self.toggle, self.run, self.run])()

    def begin_something(self):
        """Leaves a request under way, or half sent."""
        packet = frame(self.rng.choice([self.resumption(), self.resumption(), f"Z{self.rng.choice(self.points)}"]))
        self.client.write(self.rng.choice([b"", packet[:5], packet, packet, packet, packet + b"\x03"]))


@pytest.mark.parametrize("seed", range(max(SEEDS, scaled(8, 1000))))
@pytest.mark.heavy
@pytest.mark.seeds
def test_a_session_that_ends_at_random(backend, seed):
    rng = random.Random(seed)
    backend.env["XNU_SEED"] = seed + 1
    service = backend.service(backend.build("selfcheck", opt=rng.choice(["-O0", "-O2"])))
    ending = rng.choice(["close", "reset", "signal"])
    lingers = ending != "signal" and rng.random() < 0.5
    server = backend.attach(service, options=[] if lingers else ["--linger", "0"])
    client = backend.connect(server, rng.choice(["gdb", "lldb"]))
    meddler = Meddler(client, rng)

    meddler.meddle()
    meddler.begin_something()
    if ending == "signal":
        server.signal(rng.choice(SIGNALS))
    else:
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", ending == "reset", 0))
        client.close()
    if lingers:
        successor = backend.connect(server, rng.choice(["gdb", "lldb"]))
        assert successor.status().kind == "T"
        successor.detach()

    service.ask("", "right\n")
    assert service.finish() == 0


@pytest.mark.parametrize("seed", range(max(SEEDS, scaled(1, 50))))
@pytest.mark.heavy
@pytest.mark.seeds
def test_a_real_debugger_that_is_killed_at_random(backend, debugger, seed):
    rng = random.Random(seed)
    backend.env["XNU_SEED"] = seed + 1
    service = debugger.attach("selfcheck", options=["--linger", "0"])
    debugger.run_to("checksum")
    debugger.watch("latest")
    debugger.break_at("mix", "i == 7")
    for _ in range(rng.randrange(4)):
        debugger.resume()

    packets = len(debugger.wire().packets)
    debugger.go()
    debugger.relay.await_request(rb"vCont|[cs]", start=packets)
    debugger.crash()

    service.ask("", "right\n")
    assert service.finish() == 0


@pytest.mark.parametrize("seed", range(max(SEEDS, scaled(2, 100))))
@pytest.mark.heavy
@pytest.mark.seeds
def test_the_link_drops_amid_gdbs_own_displaced_steps(backend, gdb, seed):
    """In non-stop mode gdb gets past a breakpoint by copying the instruction elsewhere and moving pc there."""
    backend.env["XNU_SEED"] = seed + 1
    gdb.command("set non-stop on")
    service = gdb.attach("selfcheck", options=["--linger", "0"])
    gdb.break_at("mix", ignore=1 << 30)

    gdb.relay.cut_after(60 + random.Random(seed).randrange(100))
    with contextlib.suppress(AssertionError):
        gdb.mi("-exec-continue --all")

    gdb.server.stderr.find("detached from process")
    service.ask("", "right\n")
    assert service.finish() == 0


@pytest.mark.parametrize("seed", range(max(SEEDS, scaled(8, 1000))))
@pytest.mark.heavy
@pytest.mark.seeds
def test_rspd_crashes_or_quits_while_its_program_forks_and_execs(backend, seed):
    rng = random.Random(seed)
    backend.env["XNU_SEED"] = seed + 1
    if backend.is_model:
        backend.rspd = BUILD / "rspd-model-faulty"  # whose model outlives a SIGABRT
    service = backend.service(backend.build("family", opt=rng.choice(["-O0", "-O2"])), "restless")
    server = backend.attach(service, options=["--linger", "0"], cwd=backend.folder)
    client = backend.connect(server, rng.choice(["gdb", "lldb"]))
    meddler = Meddler(client, rng)

    meddler.meddle()
    if execs := rng.random() < 0.3:
        service.send("exec")
    meddler.begin_something()
    if rng.random() < 0.5:
        select.select([client.socket], [], [], rng.random() / 50)
    ending = rng.choice([signal.SIGABRT, signal.SIGABRT if backend.is_model else signal.SIGSEGV, signal.SIGTERM, None])
    server.may_crash = ending in (signal.SIGABRT, signal.SIGSEGV)
    server.signal(ending) if ending else client.close()

    if execs:
        service.stdout.expect("ready\n")
    service.ask("", "right\n")
    server.stderr.find("fatal signal" if server.may_crash else "detached from process")
    service.ask("", "right\n")
    assert service.finish() == 0
