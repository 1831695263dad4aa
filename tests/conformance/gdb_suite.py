"""Runs files of GDB's own test suite, unmodified, with a given program standing in for gdbserver."""

import contextlib
import fcntl
import os
import re
import shutil
import subprocess
from pathlib import Path

from harness import TOOLS
from isolation import WORK, Score, missing_namespaces, new_folder, read_scores, run_isolated

PEER = "gdbserver"
SUFFIX = ".exp"
TARBALL = Path("/usr/src/gdb.tar.xz")
SOURCE = TOOLS / "gdb-suite"
TESTSUITE = SOURCE / "gdb/testsuite"
AGENT_LIBRARY = Path("/usr/lib/libinproctrace.so")
GDB_FLAGS = '-nw -nx -iex "set height 0" -iex "set width 0"'  # With -q, every test times out.

SITE = """\
set srcdir "{srcdir}"
set objdir "{objdir}"
set tool gdb
set host_triplet {triplet}
set build_triplet {triplet}
set target_triplet {triplet}
set target_alias {triplet}
source $srcdir/lib/append_gdb_boards_dir.exp
"""


def recorded_scores():
    return read_scores("gdbserver-scores.txt")


def missing_prerequisite():
    if not TARBALL.exists() or not shutil.which("runtest"):
        return "GDB's suite needs the Debian packages gdb-source and dejagnu"
    _unpack()
    return missing_namespaces()


def _unpack():
    SOURCE.mkdir(parents=True, exist_ok=True)
    with (SOURCE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (SOURCE / ".complete").exists():
            members = ["gdb/gdb/testsuite", "gdb/gdb/features", "gdb/config.guess", "gdb/config.sub"]
            subprocess.run(["tar", "-xf", TARBALL, "-C", SOURCE, "--strip-components=1", *members], check=True)
            (SOURCE / ".complete").touch()


def log_of(name, server):
    return WORK / Path(server).name / name.removesuffix(SUFFIX) / "gdb.log"


def run(name, server, extended=False):
    """Scores one file. gdb.log, gdb.sum and the file's programs stay in its results folder."""
    folder = new_folder(log_of(name, server).parent)
    site = SITE.format(srcdir=TESTSUITE, objdir=folder, triplet=f"{os.uname().machine}-pc-linux-gnu")
    (folder / "site.exp").write_text(site)
    # The tests of fast tracepoints link gdbserver's agent into their programs, and look for it here.
    agent = folder.parent.parent / "gdbserver" / AGENT_LIBRARY.name
    agent.parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        agent.symlink_to(AGENT_LIBRARY)
    board = "native-extended-gdbserver" if extended else "native-gdbserver"
    command = ["runtest", f"--target_board={board}", f"GDB={shutil.which('gdb')}", f"GDBSERVER={server}"]
    command += [f"INTERNAL_GDBFLAGS={GDB_FLAGS}", name]
    seconds = run_isolated(command, folder / "runtest.out")

    summary = (folder / "gdb.sum").read_text(errors="replace") if (folder / "gdb.sum").exists() else ""
    failed = re.findall(r"^(?:FAIL|UNRESOLVED): .*", summary, re.MULTILINE)
    if "=== gdb Summary" not in summary:
        failed.append("runtest did not finish")
    return Score(len(re.findall(r"^[KX]?PASS: ", summary, re.MULTILINE)), len(failed), failed, seconds)
