"""Whole sessions through rspd-link: they get the replies of a direct one, in few round trips."""

import os
import random
import re
import types

import pytest
from harness import Relay, Wire, scaled
from harness.linking import start_server, tcp_link
from harness.raw import is_error, pairs


class Session:
    """A random session with counter.c. The same seed gives the same packets, as long as the replies are the same."""

    def __init__(self, client, seed, folder):
        self.client, self.random, self.log = client, random.Random(seed), []
        self.thread = client.run_to("tick").thread
        self.files = [folder / "small", folder / "large", folder / "absent", folder]
        self.sp_name = "rsp" if "rsp" in client.registers else "sp"
        self.places = [client.address(name) for name in ("tick", "main", "ticks")]
        self.breakpoints = set()
        # What start-up has left below the stack pointer differs from run to run.
        self.sp = client.register(self.sp_name, self.thread)
        client.write_memory(self.sp - 3000, bytes(3000))
        # On Mach the first breakpoint in a page changes its mapping for good.
        client.breakpoint("main")
        client.breakpoint("main", insert=False)

    def without_ids(self, text):
        pid, _, tid = self.thread.lstrip("p").rpartition(".")
        for number in {int(each, 16) for each in (pid, tid) if each}:
            text = re.sub(rf"(?<![0-9a-f])({number:x}|{number})\b", "ID", text)
        return re.sub(r'core="\d+"', "", text)

    def ask(self, packet):
        reply = self.client.request(packet)
        self.log.append((self.without_ids(packet), self.without_ids(reply)))
        return reply

    def step(self):
        for _ in range(self.random.randrange(1, 4)):
            self.ask(f"vCont;s:{self.thread}")

    def run(self):
        pc, point = self.client.pc(self.thread), f"0,{self.places[0]:x},{self.client.trap_size}"
        if pc in self.breakpoints:
            self.ask(f"z0,{pc:x},{self.client.trap_size}")
            self.breakpoints.remove(pc)
        self.step()
        self.ask(f"Z{point}")
        self.breakpoints.add(self.places[0])
        self.ask("vCont;c")

    def breakpoint(self):
        address = self.random.choice([*self.places[:2], 16])
        verb = self.random.choice("Zz")
        if self.ask(f"{verb}0,{address:x},{self.client.trap_size}") == "OK":
            (self.breakpoints.add if verb == "Z" else self.breakpoints.discard)(address)

    def read(self):
        address, length = self.random.choice([*self.places, self.sp - 600, 0]), self.random.choice([1, 4, 64, 512])
        self.ask(f"{self.random.choice('mx')}{address:x},{length if address != self.places[2] else 4:x}")

    def write(self):
        self.ask(f"M{self.random.choice([self.places[2], self.sp - 600]):x},2:{self.random.randbytes(2).hex()}")

    def registers(self):
        number = self.client.registers[self.random.choice([self.sp_name, "rip" if self.sp_name == "rsp" else "pc"])]
        self.ask(f"p{number:x}" + self.random.choice(["", f";thread:{self.thread};"]))

    def query(self):
        queries = ["?", "qfThreadInfo", "qsThreadInfo", "jThreadsInfo", "qC", f"T{self.thread}", "qAttached", "Hg0"]
        queries += ["qOffsets", "qSymbol::", "qShlibInfoAddr", "qTStatus", "QNonStop:0", "QEnableErrorStrings"]
        self.ask(self.random.choice(queries))

    def piece(self):
        name = self.random.choice(["features:read:target.xml", "features:read:absent", "libraries-svr4:read:"])
        offset, length = self.random.choice([0, 0, 100, 0x1000, 0x100000]), self.random.choice([1, 0x1000, 0xFFFFF])
        self.ask(f"qXfer:{name}:{offset:x},{length:x}")

    def mappings(self):
        address = self.random.choice([0, self.places[0]])
        for _ in range(self.random.randrange(8)):
            region = pairs(self.ask(f"qMemoryRegionInfo:{address:x}"))
            address = (int(region["start"], 16) + int(region["size"], 16)) % (1 << 64)

    def file(self):
        self.ask("vFile:setfs:0")
        file = self.ask(f"vFile:open:{os.fsencode(self.random.choice(self.files)).hex()},0,0")[1:]
        file = "7" if file.startswith("-") else file
        for _ in range(self.random.randrange(5)):
            count, offset = self.random.choice([1, 700, 5000]), self.random.choice([0, 700, 2999, 32000, 400000])
            self.ask(f"vFile:pread:{file},{count:x},{offset:x}")
        for _ in range(self.random.randrange(3)):
            self.ask(f"vFile:close:{file}")

    def play(self, count):
        weights = {self.step: 2, self.run: 2, self.breakpoint: 3, self.read: 8, self.write: 1, self.registers: 3}
        weights |= {self.query: 6, self.piece: 2, self.mappings: 1, self.file: 1}
        for action in self.random.choices(list(weights), weights.values(), k=count):
            action()
        return self.log


def without_scratch_registers(reply):
    """Those that the program has not used hold what start-up left, which differs from run to run."""
    return re.sub(r'(?<=;)[0-9a-f]{2}:[0-9a-f]+(?=;)|"\d+":"[0-9a-f]+"', "", reply)


@pytest.mark.heavy
@pytest.mark.parametrize("dialect", ["gdb", "lldb"])
@pytest.mark.parametrize("seed", range(scaled(2, 50)))
def test_a_random_session_gets_the_same_replies_directly_and_through_the_link(backend, dialect, seed):
    for name, size in (("small", 3000), ("large", 400_500)):
        (backend.folder / name).write_bytes(random.Random(size).randbytes(size))

    def play(through_link):
        server = start_server(backend, "counter", 1_000_000)
        client = backend.connect(tcp_link(backend, server) if through_link else server, dialect)
        log = Session(client, seed, backend.folder).play(scaled(200, 1000))
        return [(packet, without_scratch_registers(reply)) for packet, reply in log]

    direct, linked = play(False), play(True)

    for number, expected in enumerate(direct):
        assert linked[number] == expected, f"after {[packet for packet, _ in direct[max(0, number - 12) : number]]}"


@pytest.mark.backends("native")
def test_a_deferred_packet_that_fails_stops_the_resume_but_not_the_others(backend):
    client, _ = backend.client("calls")
    removal = f"z0,{client.breakpoint('inner'):x},{client.trap_size}"

    assert is_error(client.request(f"vRspdFetch;d7:Z0,10,4;d{len(removal):x}:{removal};c7:vCont;c"))

    assert client.resume().text.startswith("W2a")


@pytest.mark.backends("native")
def test_a_reply_that_is_asked_for_again_is_the_one_that_the_link_gave(backend):
    client = backend.connect(tcp_link(backend, start_server(backend, "calls")), None)
    client.acks = False

    for packet in ("qSupported", "vMustReplyEmpty"):
        reply = client.request(packet)
        client.write(b"-")
        assert client.receive() == reply


def watched_link(backend, server):
    cable = backend.own(Relay(server.port))
    return tcp_link(backend, types.SimpleNamespace(port=cable.port, program=server.program)), Wire(cable)


@pytest.mark.backends("native", "model-arm64")
@pytest.mark.needs("host")
def test_a_step_crosses_only_to_resume(backend, debugger):
    link, wire = watched_link(backend, start_server(backend, "stacks", 0))
    debugger.connect(link)
    debugger.run_to("ready")
    debugger.next()

    with wire, debugger.wire() as asked:
        debugger.next()

    assert len(wire.requests) == len(asked.stop_replies), wire.requests


@pytest.mark.backends("linux")
def test_two_thousand_mappings_are_listed_in_three_round_trips(backend):
    link, wire = watched_link(backend, start_server(backend, "mappings", 2000))
    client = backend.connect(link, "lldb")
    client.step(client.run_to("ready").thread)
    address, starts = 0, []

    with wire:
        while address < 1 << 63:
            region = pairs(client.request(f"qMemoryRegionInfo:{address:x}"))
            starts += [address] * ("permissions" in region)
            address += int(region["size"], 16)

    maps = backend.machine.read(f"/proc/{int(pairs(client.request('qProcessInfo'))['pid'], 16)}/maps").splitlines()
    expected = [start for line in maps if (start := int(line.split(b"-")[0], 16)) < 1 << 63]
    assert starts == expected and len(starts) > 2000
    assert len(wire.requests) <= 3
