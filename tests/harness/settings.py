"""Paths, and the environment variables that change a run."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
TOOLS = Path(os.environ.get("RSPD_TOOLS", BUILD / "tools"))
RSPD = Path(os.environ.get("RSPD", BUILD / "rspd"))

HOST_IS_MAC = sys.platform == "darwin"

# Where rspd and the programs run, and the folder that has the same path there and on the host.
MACHINE = os.environ.get("RSPD_MACHINE") or "host"
MACHINE_FOLDER = Path(os.environ.get("RSPD_MACHINE_FOLDER", f"/tmp/rspd-tests-{os.getuid()}"))
SSH = shlex.split(os.environ.get("RSPD_SSH", "ssh"))

# The model runs only on a Linux host. `native` is the machine's own backend.
MODELS = [] if HOST_IS_MAC or MACHINE != "host" else ["model-arm64", "model-x86_64", "model-armv7"]
BACKENDS = os.environ.get("RSPD_BACKENDS", ",".join(["native", *MODELS])).split(",")
FULL = os.environ.get("RSPD_FULL") == "1"
ON_EVERY_CPU = FULL or "RSPD_BACKENDS" in os.environ
THROUGH_LINK = os.environ.get("RSPD_LINK") == "1"
WITH_PEERS = os.environ.get("RSPD_PEERS") == "1"
SEEDS = int(os.environ.get("RSPD_SEEDS", "1"))

# Bounds every wait. It only ever expires in a failing test.
TIMEOUT = float(os.environ.get("RSPD_TIMEOUT", "600" if FULL else "60"))

# Put before a command, this runs it in a network namespace that has only loopback.
_RAISE_LOOPBACK = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execv(sys.argv[1], sys.argv[1:])
"""
OWN_NETWORK = ["unshare", *["--map-root-user"] * (os.getuid() != 0), "--net", sys.executable, "-ISc", _RAISE_LOOPBACK]

_DOWNLOADED = {
    "gdb16": "gdb16/gdb",
    "gdb18": "gdb18/bin/gdb",
    "lldb21": "lldb21/bin/lldb",
    "lldb-dap21": "lldb21/bin/lldb-dap",
}


def scaled(quick, full):
    """The size of a long test: `quick` in CI, `full` under RSPD_FULL=1."""
    return full if FULL else quick


def downloaded(name):
    """A file under TOOLS."""
    if not (TOOLS / name).exists():
        pytest.skip(f"{name} is not downloaded; `make test` fetches it")
    return TOOLS / name


def tool(name):
    """The path of a program that tests need, under Debian's versioned name or its plain one."""
    if name in _DOWNLOADED:
        path = shutil.which(TOOLS / _DOWNLOADED[name])
    else:
        path = shutil.which(f"{name}-19") or shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if not path:
        pytest.skip(f"{name} is not installed; `make test` installs it")
    return str(path)
