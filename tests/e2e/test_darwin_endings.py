"""Why a program on Darwin ended, where the signal does not say."""

import pytest

pytestmark = [pytest.mark.backends("mach"), pytest.mark.heavy]


def test_a_kill_for_memory_is_named_to_the_debugger(debugger):
    debugger.launch("outgrows")

    debugger.resume()

    assert "for its use of memory" in (debugger.console if debugger.name == "gdb" else debugger.output("memory"))


def test_a_kill_for_memory_is_named_by_the_crash_watcher(backend):
    status, _, errors = backend.run("crash", "--", backend.build("outgrows"))

    assert status == 128 + 9 and "for its use of memory" in errors
