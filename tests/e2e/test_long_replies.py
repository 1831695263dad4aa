"""Long replies leave in parts, so that they need little memory."""

import random
import re

import pytest
from harness.wire import unescape

SIZE = 512 << 10


def peak(backend, server):
    return int(re.search(rb"VmHWM:\s+(\d+)", backend.machine.read(f"/proc/{server.pid}/status"))[1]) << 10


@pytest.mark.heavy
def test_runs_and_escapes_survive_wherever_a_reply_is_divided(backend):
    client, _ = backend.client("calls", dialect="lldb")
    address = int(client.request(f"_M{SIZE:x},rw"), 16)
    chance = random.Random(1)
    data = b"".join(bytes([chance.choice(b"\0}*#$E\xff")]) * chance.randrange(1, 200) for _ in range(1200))
    for offset in range(0, len(data), 0x8000):
        client.write_memory(address + offset, data[offset : offset + 0x8000])

    for length in (0x3FFF, 0x4000, 0x4001, 0x8000, len(data)):
        assert client.request(f"m{address:x},{length:x}") == data[:length].hex()
        assert unescape(client.request(f"x{address:x},{length:x}").encode("latin-1")) == data[:length]


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_a_dump_adds_less_than_its_size_to_the_peak(backend):
    server = backend.start("127.0.0.1:0", "--", program := backend.build("calls")).listening()
    server.program = program
    client = backend.connect(server)
    client.run_to("main")
    address = int(client.request(f"_M{SIZE:x},rw"), 16)
    client.request(f"m{address:x},10")
    before = peak(backend, server)

    assert client.request(f"m{address:x},{SIZE:x}") == "00" * SIZE

    assert peak(backend, server) - before < SIZE
