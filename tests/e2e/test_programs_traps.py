"""A trap that is compiled into the program, as gdb's manual has it reported."""

import pytest

pytestmark = [pytest.mark.backends("linux"), pytest.mark.needs("x86_64")]


def test_it_is_a_swbreak_with_pc_on_the_trap(backend):
    client, _ = backend.client(backend.build("oddities", compiler="clang"), "debugtrap")

    stop = client.resume()

    assert "swbreak" in stop.fields and client.read(client.pc(stop.thread), 1) == b"\xcc"


def test_gdb_shows_a_signal_past_the_trap_and_goes_on(gdb):
    gdb.launch("oddities", "debugtrap", compiler="clang")

    stop = gdb.resume()

    assert (stop.signal, gdb.read(stop.pc - 1, 1)) == ("SIGTRAP", b"\xcc")
    assert gdb.resume().status == 6


def test_a_raised_sigtrap_is_no_swbreak(backend):
    client, _ = backend.client("oddities", "own-sigtrap")

    stop = client.resume()

    assert (stop.number, "swbreak" in stop.fields) == (5, False)
