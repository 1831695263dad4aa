"""Conditions judged on the device: gdb's bytecode, and `monitor condition` for either client."""

import re

import pytest
from harness import CommandError, scaled

FIRST_ARGUMENT = {"x86_64": "$rdi", "arm64": "$x0", "armv7": "$r0"}
FALSE_HITS = scaled(2_000, 100_000)


def resume_once(debugger):
    """Resumes, and checks that one stop reply crossed the link."""
    with debugger.wire() as wire:
        stop = debugger.resume()
    assert len(wire.stop_replies) == 1
    return stop


def break_at_entry(debugger, function):
    """Where argument registers are still whole."""
    address = debugger.address(function) & ~(debugger.backend.cpu == "armv7")
    debugger.break_at(address)
    return address


def monitor_reply(debugger, text):
    try:
        return debugger.monitor(text)
    except CommandError as error:
        return str(error)


def test_gdbs_false_conditions_never_reach_it(gdb):
    gdb.launch("counter", FALSE_HITS + 1)
    gdb.break_at("tick", f"i == {FALSE_HITS}")

    assert (resume_once(gdb).function, gdb.value("i")) == ("tick", FALSE_HITS)
    assert gdb.resume().status == 0


def test_lldbs_false_conditions_never_reach_it(lldb):
    lldb.launch("counter", FALSE_HITS + 1)
    lldb.monitor(f"condition {break_at_entry(lldb, 'tick'):#x} (int)$arg1 == {FALSE_HITS}")

    assert (resume_once(lldb).function, lldb.value("ticks")) == ("tick", FALSE_HITS)
    assert lldb.resume().status == 0


def test_a_condition_on_a_local_that_clang_built(debugger):
    debugger.launch("counter", 200, compiler="clang")
    debugger.break_at("tick", "i == 170")

    stop = resume_once(debugger) if debugger.name == "gdb" else debugger.resume()

    assert (stop.function, debugger.value("i")) == ("tick", 170)
    assert debugger.resume().status == 0


@pytest.mark.seeds
@pytest.mark.travels(full=True)
def test_the_server_counts_every_hit_of_eight_threads(backend):
    rounds = scaled(200, 2000)
    client, _ = backend.client("threads", 8, rounds)
    assert client.monitor(f"condition hit $hits >= {8 * rounds}")[0] == "OK"

    assert client.pc(client.resume().thread) == client.address("hit")
    client.monitor("condition clear")
    assert client.resume().text.startswith("W00")


def test_a_condition_that_cannot_be_evaluated_stops_and_says_why(gdb):
    gdb.launch("counter")
    gdb.break_at("tick", "*(int *)0x1234 == 1")

    assert (gdb.resume().function, gdb.value("i")) == ("tick", 0)
    assert "0x1234" in gdb.console


def test_dprintf_prints_on_the_device_without_a_stop(gdb):
    gdb.launch("counter", 3)
    gdb.command("set dprintf-style agent")
    gdb.command(r'dprintf tick,"tick %d\n", i')

    assert resume_once(gdb).status == 0
    assert "tick 0\ntick 1\ntick 2\n" in gdb.console + gdb.server.stdout.all()


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("expression", "ticks"),
    [
        ("$hits == 41", 40),
        ("(int)ARGUMENT * 2 + 1 == 0x0F", 7),
        ("ticks > 10 && *(int *)&ticks == ticks && (int)$arg1 % 8 == 0", 16),
        ("*(uint8_t *)&ticks == 255", 255),
        ("  $pc == &tick\t&& $sp != 0 && $tid != 0 && !($arg1 & 3) && (int)$arg1 >= 0X1A ", 28),
        ("(int)$arg1 - 5 > -1 || 0", 5),
    ],
)
def test_monitor_condition_expressions(backend, expression, ticks):
    client, _ = backend.client("counter", dialect="lldb")

    assert client.monitor("condition tick " + expression.replace("ARGUMENT", FIRST_ARGUMENT[backend.cpu]))[0] == "OK"

    assert client.pc(client.resume().thread) == client.address("tick")
    assert client.read_int(client.address("ticks")) == ticks


def test_monitor_condition_plants_lists_and_clears(debugger):
    debugger.launch("counter")

    debugger.monitor("condition tick $hits % 100 == 0")
    assert "$hits % 100 == 0" in debugger.monitor("condition list")
    for ticks in (99, 199):
        assert (debugger.resume().function, debugger.value("ticks")) == ("tick", ticks)

    debugger.monitor("condition clear")
    assert "$hits" not in debugger.monitor("condition")
    assert debugger.resume().status == 0


@pytest.mark.heavy
def test_a_condition_that_cannot_be_parsed_is_refused_at_the_place(debugger):
    debugger.launch("counter")

    for text, cause in [
        ("tick $nonsense == 1", "nonsense"),
        ("tick no_such_symbol > 1", "no_such_symbol"),
        ("no_such_function 1", "no_such_function"),
        ("tick 1 + @ 2", r"\^|column|@"),
        ("tick (1 + 2", r"\)"),
        ("tick $hits = 3", "=="),
    ]:
        assert re.search(cause, monitor_reply(debugger, f"condition {text}")), text

    assert debugger.resume().status == 0


@pytest.mark.heavy
def test_a_monitor_condition_that_faults_stops_and_says_why(backend):
    client, _ = backend.client("counter", dialect="lldb")
    client.monitor("condition tick *(int *)0x1234 == 1")
    client.output = ""

    stop = client.resume()

    assert client.pc(stop.thread) == client.address("tick")
    assert "0x1234" in client.output + bytes.fromhex(stop.fields.get("description", "")).decode()
