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


def assert_memory_levels_off(backend):
    """Apple's malloc takes pages for each CPU's caches over the first hundreds of cycles, and as many as it likes."""
    service = backend.service("service", 3)
    server = backend.serve()
    sizes = []
    for number in range(max(CYCLES, 600)):
        cycle(backend, server, service, number)
        if number % 20 == 0:
            sizes.append(backend.machine.usage(server.pid).resident)
        if len(sizes) > 4 and sizes[-1] <= sizes[-5]:
            return
    pytest.fail(f"resident memory grows in every 80 cycles: {sizes}")


@pytest.mark.heavy
@pytest.mark.seeds
def test_nothing_grows(backend):
    brief = soak(backend, 30)

    long = soak(backend, 60 if backend.name == "darwin" else CYCLES)

    print(f"after 30 cycles {brief}, at the end {long}")
    if backend.name == "darwin":
        assert_memory_levels_off(backend)
    else:
        assert long["bytes"] <= brief["bytes"] + (16 if backend.is_model else 64) * 1024
    assert long["descriptors"] == brief["descriptors"]
    assert long["rights"] <= brief["rights"] + 6  # Each of three threads may or may not have an exception in flight.
