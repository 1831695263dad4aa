"""The link's cache gives the replies that rspd would, and saves the round trips that it should."""

import os
import random
import re
import signal
import time
import types

import pytest
from harness import SEEDS, TIMEOUT, Relay, Wire, scaled
from harness.linking import start_server, tcp_link
from harness.raw import is_error
from harness.wire import unescape

THREADS = 5


def watched_link(backend, server, *options):
    """A link, and the wire between it and the server."""
    cable = backend.own(Relay(server.port))
    link = tcp_link(backend, types.SimpleNamespace(port=cable.port, program=server.program), *options)
    return link, Wire(cable)


def is_whole(client, read):
    return len(client.request(read)) == 2 * int(read.partition(",")[2], 16)


def crosses(client, wire, packet):
    """Whether the server is asked, as opposed to the link reading ahead meanwhile."""
    with wire:
        client.request(packet)
    return any(re.search(rf"(^|:){packet}(;|$)".encode(), request) for request in wire.requests)


class Traffic:
    """Random packets of a client that is stopped in ready() of stacks.c. The same seed gives the same packets, as
    long as the replies are the same."""

    def __init__(self, client, seed, library):
        self.client, self.random = client, random.Random(seed)
        self.threads = client.threads()
        self.bulk = client.read_int(client.address("bulk"), 4 if client.trap_size == 2 else 8)
        sp = "rsp" if "rsp" in client.registers else "sp"
        self.places = [0, self.bulk, client.address("progress"), client.address("descend"), client.address("ready")]
        self.places += [client.register(sp, thread) for thread in self.threads]
        self.file = client.request(f"vFile:open:{os.fsencode(library).hex()},0,0")[1:]

    def thread(self):
        return self.random.choice([*self.threads, self.threads[0][:-1] + "fff"])

    def read(self):
        place = self.random.choice(self.places)
        address = max(0, place + self.random.choice([0, 0, 1, self.random.randrange(-3000, 3000), 1 << 20]))
        length = self.random.choice([1, 2, 3, 4, 8, 64, 512, 1025, 5000])
        return [f"{self.random.choice('mx')}{address:x},{length:x}"]

    def sweep(self):
        size = self.random.choice([512, 20000, 70000])
        packets = [f"x{self.bulk + index * size:x},{size:x}" for index in range(5)]
        overwrite = f"M{self.bulk + 4 * size:x},2:{self.random.randbytes(2).hex()}"
        return packets[:3] + [overwrite] * self.random.randrange(2) + packets[3:]

    def pull(self):
        start, size = self.random.randrange(3) * 1024, self.random.choice([1024, 3000])
        return [f"vFile:pread:{self.file},{size:x},{start + index * size:x}" for index in range(7)]

    def write(self):
        data = self.random.choice([b"OK", b"E01", b"E01;", b"+", b"}#$*", self.random.randbytes(8)])
        return [f"M{self.bulk:x},{len(data):x}:{data.hex()}", f"x{self.bulk:x},{len(data):x}"]

    def registers(self):
        return [self.random.choice(["g", "p0", "p1", "qC", f"p1;thread:{self.thread().rpartition('.')[2]};"])]

    def write_register(self):
        width = 4 if self.client.trap_size == 2 else 8
        return [f"Hg{self.random.choice(self.threads)}", "p1", f"P1={self.random.randbytes(width).hex()}", "p1", "g"]

    def select(self):
        return [self.random.choice([f"Hg{self.thread()}", f"T{self.thread()}", "Hg0", "?", "Hc-1"])]

    def region(self):
        return [f"qMemoryRegionInfo:{self.random.choice(self.places) + self.random.randrange(40000):x}"]

    def setting(self):
        return [
            self.random.choice(["QEnableErrorStrings", "QPassSignals:e;ff;", "QPassSignals:100;", "QPassSignals:x"])
        ]

    def breakpoint(self):
        address = self.client.address(self.random.choice(["descend", "worker", "main"]))
        return [f"{self.random.choice('Zz')}0,{address:x},{self.client.trap_size}"]

    def packets(self, count):
        weights = {self.read: 12, self.registers: 6, self.select: 6, self.breakpoint: 4, self.write: 1}
        weights |= {self.write_register: 0.5, self.sweep: 0.3, self.pull: 0.5, self.region: 2, self.setting: 0.3}
        for kind in self.random.choices(list(weights), weights.values(), k=count):
            yield from kind()


@pytest.mark.heavy
@pytest.mark.parametrize("dialect", ["gdb", "lldb"])
@pytest.mark.parametrize("seed", range(max(SEEDS, scaled(1, 25))))
@pytest.mark.seeds
def test_random_traffic_gets_the_same_replies_with_and_without_the_cache(backend, dialect, seed):
    backend.env["XNU_SEED"] = seed + 1
    server = start_server(backend, "stacks", THREADS - 1, 20, 1)
    client = backend.connect(server, dialect)
    client.run_to("ready")
    bulk = client.read_int(client.address("bulk"), backend.pointer_size)
    memory = client.read(bulk, 400_000)
    registers = {thread: client.ok(f"Hg{thread}") or client.request("p1") for thread in client.threads()}
    client.close()

    def replay(*options):
        """Each time the same stopped process is put back as it was."""
        link, wire = watched_link(backend, server, *options)
        client = backend.connect(link, dialect)
        client.write_memory(bulk, memory)
        # On Mach the first breakpoint in a page changes its mapping for good.
        for function in ("descend", "worker", "main"):
            client.breakpoint(function)
            client.breakpoint(function, insert=False)
        for thread, value in registers.items():
            client.ok(f"Hg{thread}")
            client.ok(f"P1={value}")
        packets = Traffic(client, seed, server.program.path).packets(scaled(400, 2000))
        # The link reads ahead. Linux counts an untouched page as dirty once anyone has read it, and XNU cuts a mapping
        # where a large read or write begins and ends.
        unsteady = "(dirty-pages|start|size):[^;]*;" if backend.name == "darwin" else "dirty-pages:[^;]*;"
        exchanges = [(packet, re.sub(unsteady, "", client.request(packet))) for packet in packets]
        first_time = len(wire.requests)
        # A read that ends at a hole is left to rspd.
        reads = [packet for packet, _ in exchanges if packet[0] == "m"][:60]
        crossed = [packet for packet in reads if is_whole(client, packet) and crosses(client, wire, packet)]
        client.close()
        return exchanges, first_time, crossed

    plain, plain_requests, plain_repeats = replay("--no-cache")
    cached, cached_requests, cached_repeats = replay()
    for number, (expected, actual) in enumerate(zip(plain, cached, strict=True)):
        assert actual == expected, f"after {[packet[:40] for packet, _ in cached[max(0, number - 10) : number]]}"
    # Random traffic seldom repeats itself and often writes, so at first only a fifth to a quarter of it is saved.
    assert cached_requests < plain_requests * 0.85
    assert len(plain_repeats) > 20 and cached_repeats == []


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(scaled(1, 25)))
def test_random_runs_and_steps_see_the_same_program_with_and_without_the_cache(backend, seed):
    def replay(*options):
        client = backend.connect(tcp_link(backend, start_server(backend, "counter"), *options))
        thread, choices = client.run_to("tick").thread, random.Random(seed)
        ticks, tick, seen = client.address("ticks"), client.address("tick"), []
        for _ in range(150):
            action = choices.choice(["step", "run", "write", "read", "read"])
            if action in ("step", "run"):
                client.step(thread)
            if action == "run" and client.pc(thread) != tick:
                client.run_to("tick")
            if action == "write":
                client.write_memory(ticks, choices.randbytes(4))
            seen.append((client.pc(thread) - tick, client.read_int(ticks)))
        return seen

    assert replay() == replay("--no-cache")


def sharing(backend, features=""):
    page = backend.folder / "page"
    page.write_bytes(bytes(16384))
    client = backend.connect(tcp_link(backend, start_server(backend, "sharing", page)), features=features)
    client.run_to("lap")
    return client, page


@pytest.mark.backends("native")
@pytest.mark.needs("host")
def test_shared_memory_is_read_afresh(backend):
    client, page = sharing(backend)
    address = client.read_int(client.address("shared"), backend.pointer_size)
    with page.open("r+b", buffering=0) as file:
        for value in range(5):
            os.pwrite(file.fileno(), bytes([value]), 7)
            assert client.read_int(address + 7, 1) == value


@pytest.mark.backends("native")
def test_non_stop_mode_is_read_afresh(backend):
    client, _ = sharing(backend)
    counter = client.address("counter")
    client.ok("QNonStop:1")
    client.ok("vCont;c")
    first, deadline = client.read_int(counter), time.monotonic() + min(TIMEOUT, 30)
    while client.read_int(counter) == first:
        assert time.monotonic() < deadline


@pytest.mark.backends("linux")
def test_nothing_is_kept_while_there_is_a_second_process(backend):
    link, wire = watched_link(backend, start_server(backend, "calls"))
    client = backend.connect(link)
    client.ok("!")
    client.resume("vRun;")
    address = client.address("seed")
    with wire:
        assert [client.read_int(address) for _ in range(5)] == [5] * 5
    assert len(wire.requests) == 5


@pytest.mark.backends("native")
@pytest.mark.needs("host")
def test_a_file_is_read_afresh_after_it_is_written_or_opened_again(backend):
    path = backend.folder / "file"
    path.write_bytes(b"a" * 20000)
    client = backend.connect(tcp_link(backend, start_server(backend, "calls")))

    def read_block(file, index):
        return unescape(client.request(f"vFile:pread:{file},400,{index * 0x400:x}").encode())[5:6]

    file = client.request(f"vFile:open:{os.fsencode(path).hex()},2,0")[1:]
    assert [read_block(file, index) for index in range(4)] == [b"a"] * 4
    assert client.request(f"vFile:pwrite:{file},1000,b") == "F1"
    assert [read_block(file, index) for index in range(4, 8)] == [b"b", b"a", b"a", b"a"]
    client.request(f"vFile:close:{file}")
    path.write_bytes(b"c" * 20000)
    assert client.request(f"vFile:open:{os.fsencode(path).hex()},0,0")[1:] == file
    assert read_block(file, 8) == b"c"


@pytest.mark.backends("native")
def test_a_file_read_in_small_pieces_crosses_in_large_ones(backend):
    path, contents = backend.folder / "file", random.Random(1).randbytes(1 << 20)
    path.write_bytes(contents)
    link, wire = watched_link(backend, start_server(backend, "calls"))
    client = backend.connect(link, "lldb")
    file, copy = client.request(f"vFile:open:{os.fsencode(path).hex()},0,0")[1:], b""
    with wire:
        while piece := client.request(f"vFile:pread:{file},400,{len(copy):x}").partition(";")[2]:
            copy += unescape(piece.encode("latin-1"))
    assert copy == contents and len(wire.requests) < 50


@pytest.mark.backends("native")
def test_a_client_that_does_not_wait_gets_its_replies_in_order(backend):
    client = backend.connect(tcp_link(backend, start_server(backend, "calls")))
    client.run_to("inner")
    seed = client.address("seed")
    client.read_int(seed)
    for packet in ("qEcho:1", f"m{seed:x},1", f"M{seed:x},1:07", f"m{seed:x},1", "m0,1"):
        client.send(packet)
    assert [client.receive() for _ in range(4)] == ["qEcho:1", "05", "OK", "07"] and is_error(client.receive())


@pytest.mark.backends("linux")
def test_a_process_that_is_killed_under_a_deferred_breakpoint_is_reported(backend):
    client = backend.connect(tcp_link(backend, start_server(backend, "counter")))
    thread = client.run_to("tick").thread
    client.breakpoint("tick")
    backend.machine.kill(int(thread[1:].partition(".")[0], 16), signal.SIGKILL)
    assert client.resume().text.startswith("X09")


@pytest.mark.backends("native", "model-arm64")
@pytest.mark.seeds
def test_all_stacks_take_a_few_round_trips(backend, debugger):
    threads = 16
    link, wire = watched_link(backend, start_server(backend, "stacks", threads, 40))
    debugger.connect(link)
    debugger.run_to("ready")
    with wire:
        text = debugger.command("thread apply all bt" if debugger.name == "gdb" else "thread backtrace all")
    assert text.count("descend") == threads * 40
    assert len(wire.requests) <= 10, wire.requests


@pytest.mark.backends("native")
@pytest.mark.parametrize(
    "items",
    ["x", ";", ";z", ";c5:g", ";d1:k", ";q1:c", ";ca:vRspdFetch", ";m1", ";n1,2", ";t" * 5000],
    ids=lambda items: items[:14],
)
def test_a_malformed_fetch_is_refused_whole(backend, items):
    client = backend.connect(start_server(backend, "calls"))
    assert is_error(client.request("vRspdFetch;c1:k" + items))
    assert client.status().kind == "T"


@pytest.mark.backends("native", "model-arm64")
@pytest.mark.seeds
def test_a_greedy_fetch_is_cut_short(backend):
    client = backend.connect(start_server(backend, "stacks", 1, 1, 12))
    client.run_to("ready")
    bulk = client.read_int(client.address("bulk"), backend.pointer_size)
    client.send(f"vRspdFetch;mffffffffffffff00,ffff;m0,ffffffffffffffff;m{bulk:x},ffffffffffffffff;s;g")
    received = bytearray()
    while not received.endswith(b"$OK#9a"):
        received += client.socket.recv(1 << 20)
    assert 4 << 20 < len(received) < 9 << 20
