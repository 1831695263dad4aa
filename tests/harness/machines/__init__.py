"""The machines that rspd and the programs can run on. The debuggers and rspd-link always run on the host."""

import atexit
import contextlib
import functools
import re
import sys

import pytest

from ..process import HOST_CHILDREN
from .guest import BOARDS, Guest
from .host import HOST, NEEDS, HostOfI386, Machine, until
from .remote import ListeningMachine
from .ssh import PrivateSshd, SshMachine

__all__ = ["HOST", "NEEDS", "Machine", "guarding_the_host", "machine_named", "until"]

_PROC = re.compile(r"/proc/(\d+)(/|$)")
_guarded = []


@functools.cache
def machine_named(name):
    """What RSPD_MACHINE may say."""
    kind, _, rest = name.partition(":")
    if name == "host":
        return HOST
    if name == "i386":
        return HostOfI386()
    if name == "sshd":
        machine = PrivateSshd()
    elif kind == "ssh" and rest:
        machine = SshMachine(rest)
    elif kind == "agent" and rest.rpartition(":")[2].isdigit():
        machine = ListeningMachine(rest)
    elif kind == "qemu" and rest in (*BOARDS, "armv7-arm"):
        machine = Guest(rest)
    else:
        raise pytest.UsageError(f"RSPD_MACHINE={name}: use ssh:DESTINATION, agent:HOST:PORT, qemu:CPU, sshd or i386")
    atexit.register(machine.close)
    return machine


def _audit(event, arguments):
    if not _guarded:
        return
    if event in ("os.kill", "os.killpg"):
        pid = arguments[0]
    elif event in ("open", "os.listdir", "os.scandir") and (match := _PROC.match(str(arguments[0]))):
        pid = int(match[1])
    else:
        return
    assert pid in HOST_CHILDREN, f"process {pid} is not the host's: ask backend.machine, or mark the test needs('host')"


@contextlib.contextmanager
def guarding_the_host():
    """Meanwhile, a pid that the tests did not start on the host cannot reach its kill or its /proc."""
    _install_guard()
    _guarded.append(True)
    try:
        yield
    finally:
        _guarded.pop()


@functools.cache
def _install_guard():
    sys.addaudithook(_audit)
