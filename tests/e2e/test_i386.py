"""What is particular to i386 programs under the x86-64 rspd. RSPD_MACHINE=i386 runs any other test on them."""

import inspect
import re

import pytest
import test_cores
import test_fork_and_exec
import test_hits_and_signals
import test_linux
import test_linux_guards
import test_registers_and_memory
import test_report_frames
import test_source_level
import test_stepping
import test_watchpoints
from harness.machines import machine_named
from harness.reports import crash_report, symbols
from harness.toolchain import NATIVE

pytestmark = [pytest.mark.backends("linux"), pytest.mark.needs("x86_64", "host")]

I386 = machine_named("i386").toolchain
GDB_SIGWINCH = 28


@pytest.fixture(autouse=True)
def programs_are_for_i386(backend):
    backend.toolchain = I386


def build_for(toolchain, backend, name):
    backend.toolchain = toolchain
    return backend.build(name)


# Other files' tests, which between them reach all that the backend does differently.
SHARED = [
    test_source_level.test_calls_in_expressions_leave_the_program_as_it_was,
    test_stepping.test_a_swallowed_hit_on_every_instruction_changes_nothing,
    test_stepping.test_steps_over_saving_the_flags_leave_no_trap_behind,
    test_linux.test_blocking_calls_survive_a_call_in_each_thread,
    test_linux.test_a_clone_that_shares_memory_is_debugged_as_a_thread,
    test_linux.test_allocating_memory_leaves_a_signal_in_hand,
    test_linux_guards.test_the_child_of_an_undumpable_program_is_rid_of_breakpoints,
    test_hits_and_signals.test_signals_arrive_while_stepping,
    test_watchpoints.test_an_unaligned_range_is_watched_to_the_byte,
    test_registers_and_memory.test_each_thread_has_its_own_thread_local_variable,
    test_fork_and_exec.test_a_system_call_is_caught_on_entry_and_return,
    test_report_frames.test_a_fibres_stack_ends_cleanly,
    test_cores.test_debuggers_show_the_locals_of_a_stripped_program_from_its_core,
]


def cases_of(test):
    for client in ["gdb", "lldb"] if "debugger" in inspect.signature(test).parameters else ["gdb"]:
        yield pytest.param(test, client, id=f"{test.__name__.removeprefix('test_')}-{client}")


@pytest.mark.parametrize("test, client", [case for test in SHARED for case in cases_of(test)])
def test_as_for_other_programs(request, backend, test, client):
    fixed = {"opt": "-O2", "breakpoints": True}
    names = [client if name == "debugger" else name for name in inspect.signature(test).parameters]
    test(*(fixed[name] if name in fixed else request.getfixturevalue(name) for name in names))


@pytest.mark.parametrize("first, second", [(NATIVE, I386), (I386, NATIVE)], ids=["narrowing", "widening"])
def test_an_exec_into_the_other_word_size_is_followed(backend, debugger, first, second):
    debugger.launch(build_for(first, backend, "become"), build_for(second, backend, "calls"))
    debugger.break_at("inner")

    if debugger.resume().reason == "exec":
        debugger.resume()

    assert debugger.backtrace() == ["inner", "outer", "main"]
    assert debugger.value("sizeof(void *)") == (4 if second is I386 else 8)
    assert (debugger.value("n"), debugger.value("add(40, 2)")) == (6, 42)
    assert debugger.resume().status == 42


def test_the_return_from_such_an_exec_has_the_new_programs_number(backend, gdb):
    gdb.launch(build_for(NATIVE, backend, "become"), build_for(I386, backend, "calls"))
    gdb.command("catch syscall")

    assert gdb.resume().reason == "syscall-entry"
    with gdb.wire() as wire:
        assert gdb.resume().reason == "syscall-return"

    assert "syscall_return:b;" in str(wire.stop_replies[-1])  # __NR_execve of <asm/unistd_32.h>


def test_registers_are_written_and_survive_a_step(debugger):
    debugger.launch("calls")
    names = ["eax", "ecx", "edx", "ebx", "esi", "edi"]
    before = {name: debugger.register(name) for name in names}

    for number, name in enumerate(names):
        debugger.set_register(name, 0x71234560 + number)
    shown = [debugger.register(name) for name in names]
    for name in names:
        debugger.set_register(name, before[name])

    assert shown == [0x71234560 + number for number in range(len(names))]
    assert debugger.resume().status == 42


def test_gdb_without_a_description_agrees_on_the_registers(backend):
    client = backend.connect(backend.launch("calls"), dialect=None)
    client.request("qSupported:multiprocess+")
    client.status()

    # Sixteen words, the x87's eight registers and eight words, eight of SSE and mxcsr, and orig_eax.
    assert len(client.request("g")) == 2 * (16 * 4 + 8 * 10 + 8 * 4 + 8 * 16 + 4 + 4)


def test_siginfo_has_the_programs_layout(gdb):
    gdb.launch("fault")

    assert gdb.resume().signal == "SIGSEGV"
    assert gdb.value("(long)$_siginfo._sifields._sigfault.si_addr") == 0x1234
    gdb.command("set var $_siginfo._sifields._sigfault.si_addr = 0x4321")
    assert gdb.value("(long)$_siginfo._sifields._sigfault.si_addr") == 0x4321


def test_waits_in_every_form_of_system_call_go_on_through_ignored_signals(backend):
    client, _ = backend.client("linux_i386_waits")
    client.ok(f"QPassSignals:{GDB_SIGWINCH:x}")

    assert client.resume().text.startswith("W00"), client.server.stdout.text


def test_a_monitor_condition_reads_an_argument_from_the_stack(debugger):
    debugger.launch("counter")
    debugger.break_at("tick")

    debugger.monitor("condition tick *(int *)($ebp + 8) == 900")

    assert (debugger.resume().function, debugger.value("i")) == ("tick", 900)


@pytest.mark.parametrize(
    "flags", [[], ["-fomit-frame-pointer", "-fno-asynchronous-unwind-tables", "-g0"]], ids=["tables", "code"]
)
def test_every_instruction_has_the_callers_that_were_there_on_the_way_in(backend, flags):
    client, thread = backend.client(backend.build("calls", flags=flags), until="outer")
    seen = set()

    while (names := re.findall(r"#\d+ +0x\w+ (\w*)", client.monitor("bt")[1]))[0] != "main":
        seen.add(names[0])
        assert names[names.index("main") - 1] == "outer" and names[-1] == "_start", client.output
        client.step(thread)

    assert {"outer", "inner"} <= seen


def test_a_crash_is_reported_with_the_registers_of_i386(backend):
    report = crash_report(backend, backend.build("fault"))

    assert symbols(report["threads"][0])[:2] == ["fault", "main"]
    assert set(report["registers"]) == {"eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi", "eip", "eflags"}
    assert report["registers"]["eip"] == report["threads"][0]["frames"][0]["pc"]


def test_a_stack_goes_on_past_a_signal_handler(gdb):
    gdb.launch("signalled_leaf")
    gdb.pass_signal("SIGSEGV")
    gdb.break_at("in_handler")
    gdb.resume()

    ours = gdb.monitor("bt")

    assert all(f"{frame.pc:x}" in ours for frame in gdb.frames()), ours
