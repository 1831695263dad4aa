"""The part of `make conformance` that is quick enough for every run of the tests."""

import platform

import gdb_suite
import lldb_suite
import pytest
from harness import RSPD

FILES = [
    "gdb.arch/amd64-disp-step.exp",
    "gdb.base/foll-exec.exp",
    "gdb.base/hbreak2.exp",
    "gdb.base/info-os.exp",
    "gdb.base/sigaltstack.exp",
    "gdb.base/siginfo-obj.exp",
    "gdb.mi/mi-nsintrall.exp",
    "gdb.server/file-transfer.exp",
    "gdb.server/server-pipe.exp",
    "gdb.threads/leader-exit.exp",
    "gdb.threads/non-ldr-exc-1.exp",
    "gdb.threads/watchthreads.exp",
    "commands/platform/connect/TestPlatformConnect.py",
    "commands/watchpoints/hello_watchpoint/TestMyFirstWatchpoint.py",
    "functionalities/dyld-launch-linux/TestDyldLaunchLinux.py",
    "functionalities/memory/cache/TestMemoryCache.py",
    "functionalities/process_save_core_minidump/TestProcessSaveCoreMinidump.py",
    "functionalities/signal/TestSendSignal.py",
    "functionalities/thread/concurrent_events/TestConcurrentSignalNWatchNBreak.py",
]

# The recorded scores are those of x86-64 Linux; elsewhere there is nothing to collect.
if (platform.system(), platform.machine()) == ("Linux", "x86_64"):

    @pytest.mark.parametrize("name", FILES)
    def test_rspd_scores_as_well_as_the_debuggers_own_server(name):
        suite = gdb_suite if name.endswith(gdb_suite.SUFFIX) else lldb_suite
        if problem := suite.missing_prerequisite():
            pytest.skip(problem)

        score = suite.run(name, RSPD)

        assert score.matches(suite.recorded_scores()[name]), "\n".join(score.failed)
