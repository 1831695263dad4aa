"""Watchpoints and hardware breakpoints."""

import pytest
from harness import is_error


def stops_until_exit(debugger, describe):
    stops = []
    while (stop := debugger.resume()).reason == "watchpoint" and len(stops) < 10:
        stops.append(describe(stop))
    assert (stop.reason, stop.status) == ("exited", 0), stops
    return stops


@pytest.mark.seeds
@pytest.mark.travels
def test_adjacent_words_are_told_apart(debugger):
    debugger.launch("watched")
    names = {debugger.watch(name): name for name in ("pair.first", "pair.second")}

    stops = stops_until_exit(debugger, lambda stop: (names[stop.number], debugger.value(names[stop.number])))

    assert stops == [("pair.second", 1), ("pair.first", 2), ("pair.first", 3), ("pair.second", 4)]


@pytest.mark.parametrize(
    ("kind", "functions"),
    [("write", ["write_source"]), ("read", ["read_source"]), ("access", ["read_source", "write_source"])],
)
@pytest.mark.seeds
def test_each_kind_stops_at_its_own_accesses(debugger, kind, functions):
    debugger.launch("watched")
    debugger.watch("source", kind)

    assert stops_until_exit(debugger, lambda stop: stop.function) == functions


@pytest.mark.seeds
@pytest.mark.travels(full=True)
def test_an_unaligned_range_is_watched_to_the_byte(debugger):
    debugger.launch("watched")
    debugger.watch("odd.straddling")

    assert stops_until_exit(debugger, lambda _: debugger.value("offset")) == [6, 9]


@pytest.mark.seeds
@pytest.mark.travels(full=True)
def test_a_thread_created_later_is_watched(debugger):
    debugger.launch("watched")
    debugger.watch("shared")

    assert stops_until_exit(debugger, lambda stop: (stop.function, debugger.value("shared"))) == [("late_thread", 77)]


@pytest.mark.seeds
def test_a_deleted_watchpoint_is_silent(debugger):
    debugger.launch("watched")
    number = debugger.watch("pair.second")
    debugger.resume()

    debugger.unwatch(number)

    assert debugger.resume().status == 0


@pytest.mark.seeds
def test_running_out_of_slots_is_a_clear_error_that_spoils_nothing(backend):
    client, _ = backend.client("watched", dialect="lldb")
    client.ok(f"Z2,{client.address('shared'):x},4")

    replies = [client.request(f"Z2,{client.address('many') + 8 * index:x},4") for index in range(16)]

    assert replies[0] == "OK" and is_error(replies[-1])
    assert "watchpoint" in bytes.fromhex(replies[-1][4:]).decode()
    assert client.resume().kind == "T"


@pytest.mark.travels(full=True)
def test_a_hardware_breakpoint_is_hit_each_time_and_leaves_code_alone(debugger):
    debugger.launch("counter", 3)

    with debugger.wire() as wire:
        debugger.break_at("tick", hardware=True)
        seen = [(debugger.resume().function, debugger.value("i")) for _ in range(3)]

    assert seen == [("tick", 0), ("tick", 1), ("tick", 2)]
    assert any(request.startswith(b"Z1,") for request in wire.requests)
    assert debugger.resume().status == 0
