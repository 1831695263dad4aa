"""Why a program on Darwin ended, where the signal does not say."""

import json
import os
import sys

import pytest

pytestmark = [pytest.mark.backends("mach"), pytest.mark.heavy]

sets_a_limit = pytest.mark.skipif(sys.platform == "darwin" and os.geteuid() != 0, reason="only root may set one")


@sets_a_limit
def test_a_kill_for_memory_is_named_to_the_debugger(debugger):
    debugger.launch("outgrows")

    debugger.resume()

    assert "for its use of memory" in (debugger.console if debugger.name == "gdb" else debugger.output("memory"))


@sets_a_limit
def test_a_kill_for_memory_is_named_by_the_crash_watcher(backend):
    status, _, errors = backend.run("crash", "--", backend.build("outgrows"))

    assert status == 128 + 9 and "for its use of memory" in errors


def test_a_crash_report_has_the_programs_own_message_and_keeps_it(backend):
    program, stored = backend.build("last_words"), backend.folder / "report.json"
    lines = ["Fatal error: Index out of range", "abort() called \033[2J"]

    _, document, _ = backend.run("crash", "--json", "--", program)
    stored.write_text(document)
    _, text, _ = backend.run("symbolicate", stored)

    (image,) = (image for image in json.loads(document)["images"] if image["path"].endswith("/last_words"))
    assert image["message"].splitlines() == lines
    assert f"Message from last_words: {lines[0]}\nMessage from last_words: abort() called" in text
    assert "\033" not in text


def test_a_message_that_is_wild_or_endless_does_not_spoil_the_report(backend):
    _, document, _ = backend.run("crash", "--json", "--", backend.build("last_words"), "wild")

    (image,) = (image for image in json.loads(document)["images"] if image["path"].endswith("/last_words"))
    assert image["message"] == "x" * 4095
