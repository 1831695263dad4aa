"""`monitor catch`. The programs print the line of each handler that runs, and the stops must be at those."""

import re

import pytest

GCC, CLANG = {"opt": "-O0"}, {"opt": "-O1", "compiler": "clang"}
LIBCXX = CLANG | {"flags": ["-stdlib=libc++"]}  # the runtime that Darwin has


def catch_all(debugger):
    """Runs to the end: (the stops at handlers, the last stop)."""
    assert "Catch is on" in debugger.monitor("catch on")
    stops = []
    while (stop := debugger.resume()).reason != "exited" and stop.signal != "SIGABRT":
        stops.append(stop)
    return stops, stop


def handlers_that_ran(debugger, count):
    return [int(debugger.server.stdout.expect(r"caught at line (\d+)\n")[1]) for _ in range(count)]


@pytest.mark.backends("native")
@pytest.mark.parametrize("build", [GCC, CLANG, LIBCXX], ids=["gcc", "clang", "libc++"])
@pytest.mark.parametrize(("how", "count"), [("types", 12), ("again", 7)])
@pytest.mark.needs("c++")
def test_it_stops_in_the_handler_that_the_runtime_picks(debugger, build, how, count):
    debugger.launch("throws", how, until=None, **build)  # libstdc++ is not loaded yet
    stops, last = catch_all(debugger)
    assert [stop.line for stop in stops] == handlers_that_ran(debugger, count)
    assert last.status == 0


@pytest.mark.backends("native")
@pytest.mark.needs("c++")
def test_two_threads_throw_at_once(debugger):
    debugger.launch("throws", "threads")
    stops, last = catch_all(debugger)
    assert {stop.line for stop in stops} == set(handlers_that_ran(debugger, 10))
    assert 5 <= len(stops) <= 10  # lldb shows two threads that stop together as one stop
    assert len({(stop.thread, stop.line) for stop in stops}) == 2
    assert last.status == 0


@pytest.mark.backends("native")
@pytest.mark.needs("c++")
def test_stepping_over_a_throwing_call_ends_in_the_handler(debugger):
    debugger.launch("throws", "again", until="rethrows")
    debugger.monitor("catch on")
    stop = debugger.next()
    assert stop.function.startswith("rethrows")
    assert "catch (Left &)" in debugger.program.source.read_text().splitlines()[stop.line - 1]
    assert "Catch is off" in debugger.monitor("catch off")
    assert debugger.resume().status == 0


@pytest.mark.backends("native")
@pytest.mark.parametrize(
    ("build", "how", "why"),
    [
        (GCC, "uncaught", "no function on the stack"),
        (GCC, "noexcept", "must not throw"),
        (CLANG, "noexcept", "must not throw"),
    ],
)
@pytest.mark.needs("c++")
def test_it_says_when_nothing_will_catch(debugger, build, how, why):
    debugger.launch("throws", how, **build)
    with debugger.wire() as wire:
        stops, last = catch_all(debugger)
    assert (stops, last.signal) == ([], "SIGABRT")
    assert re.search(f"uncaught exception of type double: .*{why}", console_output(wire))


def console_output(wire):
    packets = (re.fullmatch(rb"O((?:[0-9a-f]{2})+)", reply) for reply in wire.replies)
    return "".join(bytes.fromhex(packet[1].decode()).decode() for packet in packets if packet)


@pytest.mark.backends("model-arm64", "model-x86_64")
def test_the_handler_is_found_from_mach_o_tables(debugger):
    debugger.launch("throws_bare", until=None, flags=["-w"])
    with debugger.wire() as wire:
        stops, last = catch_all(debugger)
    assert [stop.line for stop in stops] == handlers_that_ran(debugger, 3)
    assert last.signal == "SIGABRT"
    assert "uncaught exception of type Stray" in console_output(wire)


OBJC = {"flags": ["-w", "-xobjective-c++"]}


@pytest.mark.backends("model-arm64", "model-x86_64")
def test_an_objective_c_handler_is_chosen_by_class(debugger):
    debugger.launch("throws_bare", until=None, **OBJC)
    with debugger.wire() as wire:
        stops, last = catch_all(debugger)
    assert [stop.line for stop in stops] == handlers_that_ran(debugger, 3)
    assert len({stop.line for stop in stops}) == 3 and last.signal == "SIGABRT"
    assert "uncaught exception of type Fault" in console_output(wire)


@pytest.mark.backends("model-arm64")
def test_it_stops_at_the_throw_too_if_asked(debugger):
    debugger.launch("throws_bare", **OBJC)
    assert "thrown or caught" in debugger.monitor("catch throw")
    debugger.resume()
    assert debugger.program.line("throw") in [frame.line for frame in debugger.frames()[1:3]]
    assert "attempt" in debugger.resume().function
    debugger.monitor("catch on")
    assert "survive" in debugger.resume().function


@pytest.mark.backends("model-armv7")
def test_setjmp_exceptions_are_refused(backend):
    client, _ = backend.client("calls")
    assert "setjmp" in "".join(client.monitor("catch on"))
