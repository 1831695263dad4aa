"""A program that no one here built, and the newest debuggers."""

from pathlib import Path

import pytest
from harness import Program

PYTHON = Program(Path("/usr/bin/python3"))
CORE_FEATURES = {
    "x86_64": "org.gnu.gdb.i386.core",
    "arm64": "org.gnu.gdb.aarch64.core",
    "armv7": "org.gnu.gdb.arm.core",
}

THREADED = """
import sys, threading
threads = [threading.Thread(target=repr, args=(n + 0.5,)) for n in range(3)]
for thread in threads: thread.start()
for thread in threads: thread.join()
import _ctypes
sys.exit(9)
"""

SERVICE = """
import sys
print("ready", flush=True)
for line in sys.stdin: print("half", int(line) / 2, flush=True)
"""


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_python_threads_calls_a_late_library_and_the_exit_status(debugger):
    debugger.launch(PYTHON, "-ISc", THREADED, until="Py_RunMain")
    assert debugger.value("(long)PyLong_AsLong((void *)PyLong_FromLong(42))") == 42

    number = debugger.break_at("PyOS_double_to_string")
    debugger.break_at("PyInit__ctypes")
    while (stop := debugger.resume()).function == "PyOS_double_to_string":
        assert stop.thread != 1 and "_PyEval_EvalFrameDefault" in debugger.backtrace()

    assert (stop.function, debugger.hits(number)) == ("PyInit__ctypes", 3)
    assert "Py_BytesMain" in debugger.backtrace()
    caller = debugger.frames()[1].pc
    assert debugger.stepi().pc != stop.pc
    assert debugger.finish().pc == caller
    assert debugger.resume().status == 9


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_python_attach_interrupt_break_and_detach(debugger):
    service = debugger.attach(PYTHON, "-ISc", SERVICE)
    debugger.go()
    service.ask("1", "half 0.5\n")
    debugger.interrupt()
    assert "Py_BytesMain" in debugger.backtrace()

    debugger.break_at("PyOS_double_to_string")
    service.send("3")
    assert debugger.resume().function == "PyOS_double_to_string"
    debugger.detach()

    service.stdout.expect("half 1.5\n")
    assert service.finish() == 0


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_python_crash(debugger):
    debugger.launch(PYTHON, "-ISc", "import ctypes; ctypes.string_at(0x1234, 8)", until=None)

    assert debugger.resume().signal == "SIGSEGV"
    assert "ffi_call" in debugger.backtrace()


@pytest.mark.clients("gdb16", "gdb18", "lldb21")
@pytest.mark.heavy
class TestNewestDebuggers:
    def test_a_source_level_session(self, debugger):
        debugger.launch("calls", until="outer")

        assert debugger.step().function == "inner"
        assert debugger.backtrace() == ["inner", "outer", "main"]
        assert (debugger.value("n"), debugger.value("add(40, 2)")) == (6, 42)
        debugger.watch("result")
        assert debugger.resume().reason == "watchpoint"
        assert debugger.finish().function == "outer"
        assert (debugger.resume().reason, debugger.value("result")) == ("watchpoint", 17)
        assert debugger.resume().status == 42

    @pytest.mark.seeds
    def test_threads_interrupt_and_detach(self, debugger):
        service = debugger.attach("service", 3)
        debugger.go()
        service.ask("2", "answer 4\n")
        debugger.interrupt()
        assert len(debugger.threads()) == 3

        debugger.break_at("handle")
        service.send("3")
        assert debugger.resume().function == "handle"
        debugger.detach()

        service.stdout.expect("answer 9\n")
        assert service.finish() == 0

    def test_binary_reads_are_exact(self, debugger):
        debugger.launch("bytes", until="filled")

        assert debugger.read(debugger.address("every_byte"), 256) == bytes(range(256))
        assert debugger.read(debugger.address("texts") + 16, 1) == b"b"


@pytest.mark.clients("gdb16")
def test_a_new_gdb_takes_its_registers_from_the_target_description(backend, debugger):
    """conda-forge builds gdb 18 without XML, so Debian 13's gdb is the newest here that reads descriptions."""
    debugger.launch("calls", until="inner")
    described = debugger.command("maint print xml-tdesc")

    assert any(request.startswith(b"qXfer:features:read:target.xml") for request in debugger.wire().requests)
    assert "warning" not in debugger.console.replace("warning: File transfers", "")
    assert CORE_FEATURES[backend.cpu] in described
    assert debugger.value("scale(1.5, 4) * 10") == 60
    assert debugger.resume().status == 42
