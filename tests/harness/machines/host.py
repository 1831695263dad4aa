"""What a test can ask of the machine that rspd and the programs run on, as the host itself answers it."""

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from .. import programs
from ..process import HostChild, Process
from ..settings import BUILD, RSPD, TIMEOUT
from ..toolchain import NATIVE, Toolchain

# What a test may ask for with the `needs` mark, and why it is left out where that is lacking.
NEEDS = {
    "host": "rspd must run on the host, beside the test",
    "system": "it runs programs of an installed system, such as /bin/sh",
    "c++": "C++ programs are built only for the host's own system and CPU",
    "exec path": "after an exec on Linux, lldb looks for the new program in its own machine's /proc",
    "x86_64": "it uses a debugger or an instruction set that exists only for x86-64",
    "arm64": "it uses what only arm64 has",
}


def until(condition, complaint):
    """Polls, for what no event announces."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, complaint
        time.sleep(0.001)
    return result


@dataclass
class Usage:
    resident: int  # bytes; on Linux, only those that no file backs
    cpu: float  # seconds
    descriptors: int


class Machine:
    """A pid, path or port that rspd or a program knows has a meaning only here. Signals have the host's numbers."""

    toolchain = NATIVE
    is_host = has_system = True
    folder = BUILD  # Below it, a path means the same file here and on the host, once that has been `put`.
    sysroot = "/"  # where the host has this machine's libraries, if it does
    rspd = RSPD
    start = HostChild

    @property
    def os(self):
        return "darwin" if self.toolchain.is_mach else "linux"

    @property
    def cpu(self):
        return self.toolchain.cpu

    def offers(self, need):
        facts = {"host": self.is_host, "system": self.has_system, "c++": self.toolchain.is_native}
        return {**facts, "exec path": self.is_host or self.os == "darwin", self.cpu: True}.get(need, False)

    def kill(self, pid, number):
        os.kill(pid, number)

    def read(self, path):
        return Path(path).read_bytes()

    def listdir(self, path):
        return os.listdir(path)

    def resolve(self, path):
        """The path without symbolic links, as a kernel reports it."""
        return os.path.realpath(path)

    def put(self, path):
        """Copies a file or folder of the host to the same path here, if it has changed, and returns the path."""
        return path

    def remove(self, path):
        """Removes a file, or a folder and all in it."""
        subprocess.run(["rm", "-r", path], check=True)

    def reach(self, port):
        """The port on the host's 127.0.0.1 that leads to this one on the machine's."""
        return port

    def expose(self, port):
        """The port on the machine's 127.0.0.1 that leads to this one on the host's."""
        return port

    def forget_ports(self):
        pass

    def transcript(self):
        return ""

    def close(self):
        pass

    def exists(self, path):
        return Path(path).name in self.listdir(Path(path).parent)

    def _describe(self, pid):
        """Darwin has no /proc, so a program asks the kernel."""
        program = programs.build(self.toolchain, self.folder, "darwin_usage")
        with Process([self.put(program.path), pid], start=self.start) as process:
            return process.stdout.all().split()

    def _stat(self, pid):
        return self.read(f"/proc/{pid}/stat").rpartition(b") ")[2].decode().split()

    def state(self, pid):
        """`T` if it is stopped, `Z` if it awaits its parent, `X` if it is gone; else `R`, or Linux's letter."""
        try:
            return (self._describe if self.os == "darwin" else self._stat)(pid)[0]
        except (FileNotFoundError, ProcessLookupError):
            return "X"

    def await_state(self, pid, states):
        until(lambda: self.state(pid) in states, f"process {pid} never came to state {states}")

    def usage(self, pid):
        if self.os == "darwin":
            resident, cpu, descriptors = self._describe(pid)[1:]
            return Usage(int(resident), float(cpu), int(descriptors))
        resident = self.read(f"/proc/{pid}/status").partition(b"RssAnon:")[2].split()[0]
        hundredths = sum(map(int, self._stat(pid)[11:13]))
        return Usage(int(resident) * 1024, hundredths / 100, len(self.listdir(f"/proc/{pid}/fd")))


class HostOfI386(Machine):
    """The host and its x86-64 rspd, with programs that are built for i386."""

    toolchain = Toolchain("linux", "i386")


HOST = Machine()
