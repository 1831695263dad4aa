"""No hit and no signal is lost or doubled, whatever else the program and the client are doing."""

import pytest
from harness import frame, scaled

NEVER = 1 << 30


def count_hits(debugger):
    """Counts the hits of `hit` up to `done`. With an ignore count, each one still reaches the client."""
    number = debugger.break_at("hit", ignore=NEVER)
    debugger.run_to("done")
    return debugger.hits(number)


@pytest.mark.seeds
def test_eight_threads_hit_one_breakpoint(debugger):
    rounds = scaled(10, 2000)
    debugger.launch("threads", 8, rounds)

    assert count_hits(debugger) == 8 * rounds
    assert debugger.resume().status == 0


@pytest.mark.heavy
@pytest.mark.seeds
def test_hits_while_another_thread_makes_children(debugger):
    hits = scaled(30, 300)
    debugger.launch("spawner", hits)

    assert count_hits(debugger) == hits
    assert debugger.resume().status == 0


@pytest.mark.seeds
@pytest.mark.parametrize("dialect", ["gdb", "lldb"])
def test_an_interrupt_races_a_step(backend, dialect):
    client, thread = backend.client("counter", 5000, dialect=dialect)

    for _ in range(scaled(200, 1000)):
        client.send(f"vCont;s:{thread}")
        assert client.interrupt().kind == "T"
        assert client.request("qC").startswith("QC"), "a second stop came"

    stop = client.resume()
    if stop.kind == "T":  # The last interrupt came too late for its step.
        stop = client.resume()
    assert (stop.kind, stop.number) == ("W", 0)


def test_an_interrupt_that_crosses_a_hit_ends_a_loop_of_breakpoint_commands(backend):
    """gdb shows such a stop, for which it lists the threads, and then runs the `continue` among its commands."""
    client, thread = backend.client("counter", 5000)

    client.write(frame("qC") + b"\x03" + frame("qfThreadInfo") + frame("vCont;c"))

    assert thread in client.receive() and thread in client.receive()
    assert client.wait().text[:3] == "T02"


@pytest.mark.heavy
def test_a_debuggers_interrupt_races_its_step(debugger):
    debugger.launch("counter", 5000)

    for _ in range(scaled(30, 1000)):
        debugger.command("stepi &" if debugger.name == "gdb" else "thread step-inst")
        assert debugger.interrupt().reason in ("step", "signal")

    stop = debugger.resume()
    if stop.reason == "signal":
        stop = debugger.resume()
    while stop.reason == "step" and debugger.name != "gdb":  # lldb ends the steps that an interrupt had put off.
        stop = debugger.resume()
    assert stop.status == 0


@pytest.mark.heavy
@pytest.mark.seeds
@pytest.mark.travels(full=True)
def test_signals_arrive_while_stepping(backend, debugger):
    count = scaled(20, 200)
    debugger.launch("queued", count)
    debugger.pass_signal("SIGUSR1" if backend.is_mach else "SIG40" if debugger.name == "gdb" else "40")
    debugger.run_to("idle")
    stepping = debugger.address("stepping")

    for _ in range(count):
        assert debugger.stepi().thread == 1
    debugger.write(stepping, bytes(4))

    while (stop := debugger.resume()).reason == "step":  # lldb ends a step that a signal had put off.
        pass
    assert stop.status == 0
    debugger.server.stdout.expect(f"received {count}\n")


@pytest.mark.travels(full=True)
def test_a_fault_is_passed_on_to_a_handler_that_repairs_it(debugger):
    debugger.launch("repair")

    stops = []
    while (stop := debugger.resume()).reason != "exited" and len(stops) < 10:
        stops.append(stop.function)

    assert (stops, stop.status) == (["touch"] * 3, 0)


def test_a_signal_is_reported_and_then_delivered(debugger):
    debugger.launch("raiser")

    assert debugger.resume().signal == "SIGUSR1"
    assert debugger.run_to("on_signal").function == "on_signal"
    assert debugger.resume().signal == "SIGUSR1"
    assert debugger.resume().status == 2


def test_gdb_drops_a_signal(gdb):
    gdb.launch("raiser")
    gdb.resume()

    assert gdb.run("signal 0").signal == "SIGUSR1"
    assert gdb.resume().status == 1


def test_passed_signals_never_cross_the_link(gdb):
    gdb.launch("raiser")
    gdb.pass_signal("SIGUSR1")

    with gdb.wire() as wire:
        assert gdb.resume().status == 2

    assert len(wire.stop_replies) == 1


def test_a_fatal_signal_ends_the_program(debugger):
    debugger.launch("raiser", "abort")

    assert debugger.resume().signal == "SIGABRT"
    with debugger.wire() as wire:
        debugger.resume()

    assert wire.stop_replies[-1].startswith(b"X06")


def assert_no_ghosts(debugger):
    """Main and two breeders, each with up to three children; every one has registers."""
    threads = debugger.threads()
    assert 3 <= len(threads) == len({thread.tid for thread in threads})
    for thread in threads:
        debugger.select(thread.number)
        assert debugger.register("pc") != 0


@pytest.mark.heavy
@pytest.mark.seeds
def test_threads_come_and_go_during_interrupts(debugger):
    service = debugger.attach("churn")

    for _ in range(scaled(10, 300)):
        debugger.go()
        service.ask("", "alive\n")
        assert debugger.interrupt().reason == "signal"
        assert_no_ghosts(debugger)

    debugger.detach()
    assert service.finish() == 0


@pytest.mark.seeds
def test_threads_come_and_go_during_attaches(backend):
    service = backend.service("churn")
    client = backend.connect(backend.serve())

    for _ in range(30):
        assert client.resume(f"vAttach;{service.pid:x}").kind == "T"
        threads = client.threads()
        assert len(threads) >= 3 and all(client.pc(thread) for thread in threads)
        client.detach()
        service.ask("", "alive\n")

    assert service.finish() == 0
