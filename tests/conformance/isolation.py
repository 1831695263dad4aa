"""What the runners of GDB's and LLDB's suites share."""

import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, OWN_NETWORK

WORK = BUILD / "conformance"
FILE_TIMEOUT = 900

# The first process of the new namespaces reaps orphans until its command ends.
_INIT = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:])
while os.wait()[0] != child.pid:
    pass
"""


@dataclass
class Score:
    passes: int
    failures: int
    failed: tuple = ()
    seconds: float = 0

    def matches(self, reference):
        return self.passes >= reference.passes and self.failures <= reference.failures


def read_scores(name):
    lines = Path(__file__).with_name(name).read_text().splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return {name: Score(int(passes), int(failures)) for name, passes, failures in rows}


def _namespaces():
    """Ports are fixed, hence the network namespace. The pid namespace ends the spinning programs that tests leave, and
    keeps those that attach by name from finding another's."""
    return [*OWN_NETWORK, shutil.which("unshare"), "--pid", "--mount-proc", "--fork", "--kill-child"]


def missing_namespaces():
    if subprocess.run([*_namespaces(), "true"], capture_output=True).returncode:
        return "the suite uses fixed ports, and this user may not make a network namespace for it"
    return None


def run_isolated(command, log, env=None):
    """Runs the command in the log's folder. Returns the seconds that it took."""
    isolated = ["timeout", "--signal=KILL", str(FILE_TIMEOUT), *_namespaces(), sys.executable, "-ISc", _INIT, *command]
    began = time.monotonic()
    with log.open("w") as output:
        subprocess.run(isolated, cwd=log.parent, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    return time.monotonic() - began


def new_folder(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder
