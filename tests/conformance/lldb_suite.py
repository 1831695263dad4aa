"""Runs files of LLDB's API test suite, unmodified, with a given program standing in for lldb-server."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from harness import TOOLS
from isolation import WORK, Score, missing_namespaces, new_folder, read_scores, run_isolated

PEER = "lldb-server-19"
SUFFIX = ".py"
LLVM = Path("/usr/lib/llvm-19")
TESTSUITE = TOOLS / "lldb-suite/lldb/test/API"
PLATFORM_PORT = 4321

# Starts a platform server, and the suite once that listens. The namespace's end takes the server with it.
# /usr/lib is read-only there: lldb sets the mode of a link to ld.so to 0700, and lldb-server follows the link.
_WITH_PLATFORM = f"""
import os, pathlib, subprocess, sys, time
if os.access("/usr/lib", os.W_OK):
    subprocess.run(["mount", "--bind", "-o", "ro", "/usr/lib", "/usr/lib"], check=True)
server = subprocess.Popen([sys.argv[1], "platform", "--server", "--listen", "127.0.0.1:{PLATFORM_PORT}"])
while ":{PLATFORM_PORT:04X} " not in pathlib.Path("/proc/net/tcp").read_text() and server.poll() is None:
    time.sleep(0.01)
subprocess.run(sys.argv[2:])
"""


def recorded_scores():
    return read_scores("lldb-server-scores.txt")


def missing_prerequisite():
    if not TESTSUITE.exists() or not (LLVM / "bin/FileCheck").exists():
        return "LLDB's suite needs its source and the Debian package llvm-19-tools; `make conformance` gets them"
    return missing_namespaces()


def _fill_prefix(prefix):
    for folder in ("bin", "lib"):
        new_folder(prefix / folder)
    for name in ("lldb", "lldb-dap", "lldb-argdumper"):
        shutil.copy(LLVM / "bin" / name, prefix / "bin")
    library = Path(shutil.copy((LLVM / "lib/liblldb.so.1").resolve(), prefix / "lib"))
    # The makefiles look for binutils beside the compiler.
    for name in ("clang", "clang++", "yaml2obj", "FileCheck", "ar", "objcopy", "dwp"):
        (prefix / "bin" / name).symlink_to(shutil.which(name, path=f"{LLVM}/bin:{os.defpath}"))
    modules = Path(subprocess.run([prefix / "bin/lldb", "-P"], capture_output=True, text=True).stdout.strip())
    assert modules.is_relative_to(prefix), f"the copy of lldb looks for its modules in {modules}"
    module = next(LLVM.glob("lib/python3*/site-packages/lldb"))
    shutil.copytree(module, new_folder(modules) / "lldb", ignore=shutil.ignore_patterns("*.so*", "lldb-argdumper"))
    (modules / "lldb/_lldb.so").symlink_to(library)


def _prefix_for(server):
    """Some tests run ../bin/lldb-server, as seen from liblldb. lldb resolves links, so it gets a prefix of copies."""
    prefix = WORK / Path(server).name / "lldb-prefix"
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        link = prefix / "bin/lldb-server"
        if link.resolve() != Path(server).resolve():
            _fill_prefix(prefix)
            link.symlink_to(server)
    return prefix


def log_of(name, server):
    return WORK / Path(server).name / "lldb" / name.removesuffix(SUFFIX) / "dotest.log"


def run(name, server, through_platform=False):
    """Scores one file. Its log and its programs stay in a folder of its own."""
    prefix, log, test = _prefix_for(server), log_of(name, server), TESTSUITE / name
    folder = new_folder(log.parent)
    command = [sys.executable, TESTSUITE / "dotest.py", "--executable", prefix / "bin/lldb"]
    command += ["--compiler", prefix / "bin/clang", "--llvm-tools-dir", prefix / "bin"]
    command += ["--lldb-libs-dir", prefix / "lib", "--build-dir", folder / "build"]
    command += [f"--skip-category={form}" for form in ("dwo", "dsym", "gmodules")]
    command += ["-p", f"^{test.name}$", test.parent]
    if through_platform:
        command += ["--platform-name", "remote-linux", "--platform-url", f"connect://127.0.0.1:{PLATFORM_PORT}"]
        command += ["--platform-working-dir", new_folder(folder / "remote")]
        command = [sys.executable, "-ISc", _WITH_PLATFORM, server, *command]
    env = {**os.environ, "LLDB_DEBUGSERVER_PATH": str(prefix / "bin/lldb-server"), "DEBUGINFOD_URLS": ""}
    seconds = run_isolated(command, log, {**env, "HOME": str(folder), "PYTHONPYCACHEPREFIX": str(prefix / "cache")})

    output = log.read_text(errors="replace")
    verdicts = re.findall(r"\b(X?PASS|FAIL): LLDB \([^)]*\) :: (\w+)", output)
    failed = [f"FAIL: {test}" for verdict, test in verdicts if verdict == "FAIL"]
    passes = len(verdicts) - len(failed)
    if not re.search(r"^Ran \d+ test", output, re.MULTILINE):
        failed.append("dotest.py did not finish")
    return Score(passes, len(failed), failed, seconds)
