"""`monitor record`: where an object was made, in the run in which it went wrong."""

import re

import pytest
from harness import CommandError


def found(text):
    """Each hit's number, with the functions of its stack as far as main."""
    hits = re.split(r"^Hit (\d+),.*\n", text, flags=re.MULTILINE)[1:]
    names = [re.findall(r"^#\d+ +0x\w+ (\w+).* \[[a-z -]+\]$", stack, re.MULTILINE) for stack in hits[1::2]]
    return [(int(number), stack[: stack.index("main") + 1]) for number, stack in zip(hits[::2], names, strict=True)]


@pytest.mark.parametrize("opt", ["-O0", "-O2"])
def test_the_births_of_a_bad_object_are_found_at_the_crash(debugger, opt):
    debugger.launch("births", opt=opt)
    debugger.monitor("record construct $arg1")

    with debugger.wire() as wire:
        assert debugger.resume().signal == "SIGABRT"

    assert len(wire.stop_replies) == 1
    births = [(950, ["construct", "make_common", "main"]), (700, ["construct", "make_rare", "main"])]
    assert found(debugger.monitor(f"record find {debugger.value('(unsigned long)bad'):#x}")) == births
    assert found(debugger.monitor("record find bad")) == births
    assert "No hit" in debugger.monitor("record find 1")
    assert "(1000 hits)" in debugger.monitor("record")


@pytest.mark.heavy
def test_a_recording_is_cleared_and_its_mistakes_are_named(gdb):
    gdb.launch("births")
    gdb.monitor("record construct *(int *)8")
    gdb.run_to("make_rare")

    assert "At 99 of them it could not be evaluated: cannot read 4 bytes at 0x8" in gdb.monitor("record list")
    for command, cause in [("record construct", "usage"), ("record clear main", "nothing"), ("record find 1 +", "col")]:
        with pytest.raises(CommandError):
            gdb.monitor(command)
        assert cause in gdb.monitor("error")
    assert "Cleared 1" in gdb.monitor("record clear construct")
    assert "Nothing is being recorded" in gdb.monitor("record")
