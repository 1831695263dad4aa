"""The machine that rspd and the programs run on. The debuggers and rspd-link always run on the host."""

import os
import platform
import sys
import time
from pathlib import Path

import psutil

from .settings import TIMEOUT

# What a test may ask for with the `needs` mark.
NEEDS = {
    "host": "rspd must run on the host, beside the test",
    "system": "it runs programs of the operating system, such as /bin/sh",
}


class Machine:
    """The host itself. A pid, path or port that rspd or a program knows belongs here, and only here has a meaning."""

    os = sys.platform
    cpu = platform.machine().replace("aarch64", "arm64")
    offers = set(NEEDS)

    def kill(self, pid, number):
        os.kill(pid, number)

    def read(self, path):
        return Path(path).read_bytes()

    def listdir(self, path):
        return os.listdir(path)

    def put(self, path):
        """Copies a file or folder of the host to the same path here, and returns the path."""
        return path

    def reach(self, port):
        """The port on the host's 127.0.0.1 that leads to this one on the machine's."""
        return port

    def expose(self, port):
        """The port on the machine's 127.0.0.1 that leads to this one on the host's."""
        return port

    def state(self, pid):
        """`T` if the process is stopped, `Z` if it has ended and awaits its parent, `X` if it is gone, else `R`."""
        try:
            return {"stopped": "T", "zombie": "Z"}.get(psutil.Process(pid).status(), "R")
        except psutil.NoSuchProcess:
            return "X"

    def await_state(self, pid, states):
        until(lambda: self.state(pid) in states, f"process {pid} never came to state {states}")


def until(condition, complaint):
    """Polls, for what no event announces."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, complaint
        time.sleep(0.001)
    return result


HOST = Machine()
