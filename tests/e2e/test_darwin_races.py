"""Hits, signals and faults of several threads at once, with a client that acts at random.

XNU reports a fault twice, allows one signal exception at a time, and may deliver any exception late. The program
checks that each of its threads got exactly its own signals, and the test that no hit was lost or doubled.
"""

import random

import pytest
from harness import frame

pytestmark = [pytest.mark.backends("mach"), pytest.mark.seeds]

THREADS, ROUNDS = 4, 3
SIGINT, SIGTRAP = 2, 5


class Session:
    """Does what gdb does in all-stop: steps one thread past a breakpoint, and passes signals on at the next resume."""

    def __init__(self, backend):
        self.random = random.Random(backend.env.get("XNU_SEED"))
        self.service = backend.service("signal_storm", THREADS, ROUNDS)
        self.client = backend.connect(backend.attach(self.service))
        self.client.status()
        self.hit = self.client.breakpoint("hit")
        self.hits = 0
        self.owed = {}
        self.must_step = None
        self.service.send("")

    def note(self, stop):
        if stop.kind != "T":
            return
        if "swbreak" in stop.fields:
            self.hits += 1
            self.must_step = stop.thread
        elif stop.number not in (0, SIGINT, SIGTRAP):
            assert stop.thread not in self.owed
            self.owed[stop.thread] = stop.number

    def step_past_breakpoint(self):
        thread, self.must_step = self.must_step, None
        self.client.breakpoint(self.hit, insert=False)
        stop = self.client.step(thread)
        while stop.number == SIGINT and self.client.pc(thread) == self.hit:  # an interrupt that lost its own race
            stop = self.client.step(thread)
        self.client.breakpoint(self.hit)
        return stop

    def resume(self):
        """Sometimes leaves a thread at its signal, and then interrupts the others in case they are waiting for it."""
        kept = self.random.choice([None, *self.owed])
        actions = [f"C{self.owed.pop(thread):02x}:{thread}" for thread in list(self.owed) if thread != kept]
        if kept:
            actions += [f"c:{thread}" for thread in self.client.threads() if thread != kept]
        self.client.send("vCont;" + ";".join(actions if kept else [*actions, "c"]))
        return self.client.interrupt() if kept or self.random.random() < 0.2 else self.client.wait()

    def advance(self):
        stop = self.step_past_breakpoint() if self.must_step else self.resume()
        self.note(stop)
        return stop


def test_every_hit_signal_and_fault_arrives_once(backend):
    session = Session(backend)

    while (stop := session.advance()).kind != "W":
        assert stop.kind in "TN", stop

    assert (stop.number, session.hits) == (0, THREADS * ROUNDS)


def test_a_detach_at_any_moment_loses_no_signal(backend):
    session = Session(backend)
    stops = session.random.randrange(1, 2 * THREADS * ROUNDS)

    while stops > 0 or session.owed:
        stop = session.advance()
        if stop.kind == "W":
            break
        stops -= 1
        if stops <= 0 and list(session.owed) == [stop.thread]:
            break  # rspd passes on the signal that it has just reported
    if stop.kind != "W":
        session.client.detach()

    assert session.service.finish() == 0


@pytest.mark.backends("model-arm64", "model-x86_64")
def test_a_step_that_is_interrupted_is_at_most_one_instruction(backend):
    """The halt may come between the step and the kernel's report of it, and must not lead to a second one."""
    client, thread = backend.client("counter", dialect="lldb")
    nop, pc = (bytes.fromhex("1f2003d5"), "pc") if backend.cpu == "arm64" else (b"\x90", "rip")
    address = int(client.request("_M1000,rx"), 16)
    client.write_memory(address, nop * 200)
    client.ok(f"P{client.registers[pc]:x}={address.to_bytes(8, 'little').hex()};thread:{thread};")

    for _ in range(40):
        client.write(frame(f"vCont;s:{thread}") + b"\x03")
        has_stepped = client.wait().fields["reason"] == "trace"
        moved = client.pc(thread) - address
        assert moved == len(nop) if has_stepped else moved in (0, len(nop))
        address += moved
