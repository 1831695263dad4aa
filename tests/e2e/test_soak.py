"""Cycles of connect, attach, break and detach leave rspd's memory, descriptors and port rights flat."""

import psutil
import pytest
from harness import scaled

WARM_UP = 30
CYCLES = scaled(200, 10_000)


def cycle(backend, server, service, number):
    client = backend.connect(server, ["gdb", "lldb"][number % 2])
    client.program = service.program
    assert client.resume(f"vAttach;{service.pid:x}").kind == "T"
    address = client.breakpoint("handle")
    service.send(str(number))
    assert client.pc(client.resume().thread) == address
    client.detach()
    backend.disown(client)
    service.stdout.expect(f"answer {number * number}\n")


def resident(process, backend):
    """On the model, without the buffer into which the emulator translates the guest's code again after each patch."""
    if not backend.is_model:
        return process.memory_info().rss
    return sum(mapping.rss for mapping in process.memory_maps(grouped=False) if not mapping.perms.startswith("rwx"))


def soak(backend, cycles):
    """(the growth of resident memory, that of descriptors, the model's most port rights)"""
    service = backend.service("service", 3)
    server = backend.serve()
    process = psutil.Process(server.pid)

    def measure():
        client = backend.connect(server)
        figures = resident(process, backend), process.num_fds()
        backend.disown(client)
        return figures

    for number in range(WARM_UP):
        cycle(backend, server, service, number)
    before = measure()
    for number in range(cycles):
        cycle(backend, server, service, number)
    after = measure()

    assert service.finish() == 0
    server.stop()
    rights = int(server.report.find(r"peak-rights=(\d+) ")[1]) if backend.is_model else 0
    return after[0] - before[0], after[1] - before[1], rights


@pytest.mark.heavy
def test_nothing_grows(backend):
    rights_when_brief = soak(backend, 0)[2]

    memory, descriptors, rights = soak(backend, CYCLES)

    print(f"{CYCLES} cycles: {memory} bytes, {descriptors} descriptors, {rights - rights_when_brief} rights more")
    assert memory <= 256 * 1024
    assert descriptors == 0
    assert rights <= rights_when_brief + 6  # Each of three threads may or may not have an exception in flight.
