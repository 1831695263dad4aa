"""Delve speaks lldb's dialect, and starts its server itself."""

import re
import subprocess

import pytest
from harness import RSPD, tool

SOURCE = """package main
func twice(n int) int { return n * 2 }
func main() { println(twice(21)) }
"""


@pytest.mark.backends("linux")
@pytest.mark.needs("host", "x86_64")
def test_delve_stops_at_a_breakpoint_and_shows_a_variable(backend):
    folder = backend.folder
    (folder / "main.go").write_text(SOURCE)
    (folder / "commands").write_text("break main.twice\ncontinue\nprint n\nstack\ncontinue\nquit\n")
    env = {"HOME": folder, "GOCACHE": folder / "cache", "GOPROXY": "off", "DELVE_DEBUGSERVER_PATH": RSPD}
    assert backend.spawn(tool("go"), "build", "-gcflags=-N -l", "main.go", env=env, cwd=folder).wait() == 0
    words = ["exec", "--backend=lldb", "--allow-non-terminal-interactive", "--init", "commands", "./main"]

    delve = backend.spawn(tool("dlv"), *words, env=env, cwd=folder, stderr=subprocess.STDOUT)
    delve.close_input()

    assert re.search(r"(?s)\n21\n.*main\.twice.*main\.main.*exited with status 0", delve.stdout.all())
