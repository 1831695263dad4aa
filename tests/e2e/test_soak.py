"""Cycles of connect, attach, break and detach leave rspd's memory, descriptors and port rights flat."""

import pytest
from harness import scaled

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


def soak(backend, cycles):
    """What rspd holds after so many cycles. The model counts rspd's own heap, apart from the emulator's."""
    service = backend.service("service", 3)
    server = backend.serve()
    for number in range(cycles):
        cycle(backend, server, service, number)

    backend.connect(server)
    usage = backend.machine.usage(server.pid)
    held = {"bytes": usage.resident, "descriptors": usage.descriptors, "rights": 0}
    assert service.finish() == 0
    server.stop()
    if backend.is_model:
        peaks = server.report.find(r"peak-rights=(\d+) .*peak-heap=(\d+)\n")
        held.update(rights=int(peaks[1]), bytes=int(peaks[2]))
    return held


@pytest.mark.heavy
@pytest.mark.seeds
def test_nothing_grows(backend):
    brief = soak(backend, 30)

    long = soak(backend, CYCLES)

    print(f"after 30 cycles {brief}, after {CYCLES} {long}")
    assert long["bytes"] <= brief["bytes"] + 16 * 1024
    assert long["descriptors"] == brief["descriptors"]
    assert long["rights"] <= brief["rights"] + 6  # Each of three threads may or may not have an exception in flight.
