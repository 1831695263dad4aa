"""Making reports, and reading them."""

import json
import subprocess

from .settings import RSPD, TIMEOUT


def crash_report(backend, program, *args, options=(), **popen):
    status, out, err = backend.run("crash", "--json", *options, "--", program, *args, **popen)
    report = json.loads(out)
    assert status == 128 + report["signal"], err
    return report


def symbolicate(*args, **popen):
    """On the host, whichever machine made the report."""
    return subprocess.run([RSPD, "symbolicate", *args], capture_output=True, text=True, timeout=TIMEOUT, **popen)


def symbols(thread):
    return [frame["symbol"] for frame in thread["frames"]]


def calls(thread, last="main"):
    """(function, line) of each source call, innermost first."""
    found = [(call["function"], call["line"]) for frame in thread["frames"] for call in frame["source"]]
    return found[: [function for function, _ in found].index(last) + 1]
