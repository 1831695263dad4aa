"""Whatever a program on Linux does, rspd answers, and its waits end as they would alone."""

import random

import pytest
from harness import is_error, scaled

pytestmark = pytest.mark.backends("linux")

GDB_SIGWINCH = 28
NOT_ALLOWED = 77


def run_to_lazy_memory(backend, source):
    """A client that is stopped where only the first page of the program's lazy memory is present, and its address."""
    (backend.folder / "mount").mkdir()
    client, _ = backend.client("linux_lazy", source, *[backend.folder / "mount"] * (source == "fuse"))
    client.breakpoint("mapped")
    if client.resume().text.startswith(f"W{NOT_ALLOWED:02x}"):
        pytest.skip(f"this user may not use {source}")
    client.breakpoint("mapped", insert=False)
    return client, client.read_int(client.address("lazy"), 8)


@pytest.mark.needs("host")
@pytest.mark.parametrize("source", ["uffd", "fuse"])
def test_memory_that_a_stopped_thread_would_supply_is_refused_until_it_has(backend, source):
    client, lazy = run_to_lazy_memory(backend, source)

    assert client.request(f"m{lazy:x},10000") == "07" * 4096
    assert is_error(client.request(f"m{lazy + 0x80000:x},8"))
    assert is_error(client.request(f"M{lazy + 0x80000:x},1:00"))

    client.run_to("filled")
    assert client.read(lazy + 0x80000, 8) == b"\7" * 8
    assert client.resume().text.startswith("W00")


@pytest.mark.needs("host")
def test_rspd_ends_while_a_read_waits_for_a_file_system(backend):
    client, lazy = run_to_lazy_memory(backend, "fuse")
    assert is_error(client.request(f"m{lazy + 0x80000:x},8"))

    assert client.server.stop() == 0


def test_timed_waits_end_neither_early_nor_never_under_ignored_signals(backend):
    client, _ = backend.client("linux_timeouts")
    client.ok(f"QPassSignals:{GDB_SIGWINCH:x}")

    assert client.resume().text.startswith("W00"), client.server.stdout.text


def test_attaching_while_another_thread_executes_a_program(backend):
    service = backend.service(backend.build("linux_restless", flags=["-static"]), "exec")
    client = backend.connect(backend.serve(), features="exec-events+;error-message+")
    client.ok("!")

    for _ in range(scaled(300, 10_000)):
        reply = client.request(f"vAttach;{service.pid:x}")
        assert reply.startswith("T"), reply
        client.ok(f"D;{service.pid:x}")

    assert service.finish() == 0


def test_an_exit_among_thread_births_is_reported(backend):
    program = backend.build("linux_restless", flags=["-static"])
    backend.machine.put(program)
    client = backend.connect(backend.serve())
    client.ok("!")
    delays = random.Random(1)

    for _ in range(scaled(100, 20_000)):
        words = [str(program), "exit", str(delays.randint(100, 1500))]
        assert client.request("vRun;" + ";".join(word.encode().hex() for word in words)).startswith("T")
        assert client.resume().text.startswith("W00")
