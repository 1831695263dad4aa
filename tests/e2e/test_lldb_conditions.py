"""rspd's script for lldb, which has the device judge the conditions of `breakpoint set -c`."""

import pytest
from harness import ROOT, scaled

pytestmark = [pytest.mark.heavy, pytest.mark.clients("lldb", "lldb21")]

FLAGS = ["-fno-exceptions", "-fno-rtti"]

# The first number of tests/programs/orders.cpp for which each holds, worked out from that source.
FIRST_TRUE = {
    "number == 2000": 2000,
    "same->id == 900 && order.previous->previous == same": 900,
    "order.serial < -1500": 1501,
    "order.tag == 99 && order.fills[1 + 1] % 7 == 3": 2005,
    "order.skew < 0 && order.lot == 5": 1605,
    "order.side != 0": 2500,
    "(*same).venue > 200": 2010,
    "size >= 1234 ? true : false": 1234,
    "entered == 1777": 1778,
    "(unsigned short)(number - 2999) > 65000u && !(number & 1)": 2464,
}


def with_script(debugger, *args, **build):
    debugger.launch("orders", *args, flags=FLAGS, **build)
    debugger.command(f"command script import {ROOT / 'transport/link/rspd_lldb.py'}")
    return debugger.program


@pytest.mark.parametrize(
    ("opt", "compiler"),
    scaled([("-O0", None), ("-O2", "clang")], [(o, c) for o in ("-O0", "-O2") for c in (None, "clang")]),
)
def test_false_hits_stay_on_the_device(debugger, opt, compiler):
    program = with_script(debugger, opt=opt, compiler=compiler)
    last, next_hit = -1, 0

    for condition, first in sorted(FIRST_TRUE.items(), key=lambda case: case[1]):
        number = debugger.break_at(program.at("entering"), condition)
        with debugger.wire() as wire:
            debugger.resume()
            # lldb judges hits until it has found one false, and stops if that takes it over half a second.
            while not debugger.backend.machine.is_host and next_hit == debugger.value("number") < min(first, last + 4):
                next_hit += 1
                debugger.resume()
        assert debugger.value("number") == first, condition
        last, next_hit = first, first + 1
        assert len(wire.stop_replies) < 10, condition
        debugger.delete(number)


def test_a_changed_condition_takes_effect_at_once(debugger):
    program = with_script(debugger)
    number = debugger.break_at(program.at("entering"), "number % 1000 == 500")
    debugger.resume()

    debugger.command(f"breakpoint modify -c 'number == 600' {number}")
    debugger.resume()
    assert debugger.value("number") == 600

    debugger.command(f"breakpoint modify -c 'number > 0' {number}")
    debugger.resume()
    assert debugger.value("number") == 601

    debugger.command(f"breakpoint modify -c '' {number}")
    debugger.resume()
    assert debugger.value("number") == 602

    debugger.command(f"breakpoint modify -c 'number >= 2990' {number}")
    debugger.resume()
    assert debugger.value("number") == 2990

    debugger.delete(number)
    assert debugger.resume().status == 0


def test_two_breakpoints_at_one_place_both_stop(debugger):
    program = with_script(debugger)
    debugger.break_at(program.at("entering"), "number == 1000")
    debugger.break_at(program.at("entering"), "number == 300")

    assert [debugger.resume() and debugger.value("number") for _ in range(2)] == [300, 1000]


def test_a_local_is_found_in_a_frame_whose_size_varies(debugger):
    program = with_script(debugger, 20)
    debugger.break_at(program.at("scratching"), "kept == 13")

    debugger.resume()

    assert debugger.value("number") == 13


@pytest.mark.parametrize("condition", ["order.price > 3.2", "is_late(number)", "same + 1 != 0 && number == 7"])
def test_what_cannot_be_translated_is_left_to_lldb(debugger, condition):
    program = with_script(debugger, 20)
    debugger.break_at(program.at("entering"), condition)

    debugger.resume()

    assert debugger.value("number") == 7
    assert debugger.command("script print(len(rspd_lldb.OFFLOADERS[lldb.debugger.GetID()].explained))").strip() == "1"
