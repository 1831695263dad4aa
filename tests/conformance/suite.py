"""Runs files of GDB's own test suite, unmodified, with a given program standing in for gdbserver."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, OWN_NETWORK, TOOLS

WORK = BUILD / "conformance"
TARBALL = Path("/usr/src/gdb.tar.xz")
SOURCE = TOOLS / "gdb-suite"
TESTSUITE = SOURCE / "gdb/testsuite"
GDB_FLAGS = '-nw -nx -iex "set height 0" -iex "set width 0"'  # With -q, every test times out.
FILE_TIMEOUT = 900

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


def recorded_scores():
    lines = Path(__file__).with_name("gdbserver-scores.txt").read_text().splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return {name: Score(int(passes), int(failures)) for name, passes, failures in rows}


def missing_prerequisite():
    if not TARBALL.exists() or not shutil.which("runtest"):
        return "GDB's suite needs the Debian packages gdb-source and dejagnu"
    if subprocess.run([*_isolation(), "true"], capture_output=True).returncode:
        return "GDB's suite uses fixed ports, and this user may not make a network namespace for it"
    return None


def unpack():
    SOURCE.mkdir(parents=True, exist_ok=True)
    with (SOURCE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (SOURCE / ".complete").exists():
            members = ["gdb/gdb/testsuite", "gdb/gdb/features", "gdb/config.guess", "gdb/config.sub"]
            subprocess.run(["tar", "-xf", TARBALL, "-C", SOURCE, "--strip-components=1", *members], check=True)
            (SOURCE / ".complete").touch()


def _isolation():
    """Ports are fixed, hence the network namespace. The pid namespace ends the spinning programs that tests leave."""
    return [*OWN_NETWORK, shutil.which("unshare"), "--pid", "--mount-proc", "--fork", "--kill-child"]


def results_folder(name, server):
    return WORK / Path(server).name / name.removesuffix(".exp")


def run(name, server):
    """Scores one file. gdb.log, gdb.sum and the file's programs stay in its results folder."""
    folder = results_folder(name, server)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    site = SITE.format(srcdir=TESTSUITE, objdir=folder, triplet=f"{os.uname().machine}-pc-linux-gnu")
    (folder / "site.exp").write_text(site)
    command = ["timeout", "--signal=KILL", str(FILE_TIMEOUT), *_isolation(), sys.executable, "-ISc", _INIT]
    command += ["runtest", "--target_board=native-gdbserver", f"GDB={shutil.which('gdb')}", f"GDBSERVER={server}"]
    command += [f"INTERNAL_GDBFLAGS={GDB_FLAGS}", name]
    began = time.monotonic()
    with (folder / "runtest.out").open("w") as output:
        status = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output).returncode

    summary = (folder / "gdb.sum").read_text(errors="replace") if (folder / "gdb.sum").exists() else ""
    failed = re.findall(r"^(?:FAIL|UNRESOLVED): .*", summary, re.MULTILINE)
    if "=== gdb Summary" not in summary:
        failed.append(f"runtest did not finish (status {status})")
    return Score(len(re.findall(r"^PASS: ", summary, re.MULTILINE)), len(failed), failed, time.monotonic() - began)
