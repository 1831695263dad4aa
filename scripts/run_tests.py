"""Runs pytest on several processors, lists the tests that were skipped, and ends with `N passed, N failed`.

Where CI is set in the environment, a skipped test fails the run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree


def summarize(report: Path, skips_fail: bool) -> bool:
    passed = failed = skipped = 0
    for case in ElementTree.parse(report).iter("testcase"):
        skip = case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            failed += 1
        elif skip is not None:
            skipped += 1
            print(f"skipped {case.get('classname')}::{case.get('name')}: {skip.get('message')}")
        else:
            passed += 1
    if skipped and skips_fail:
        print(f"CI runs every test, so the {skipped} skipped count as failed.")
        failed += skipped
    print(f"{passed} passed, {failed} failed")
    return failed == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", required=True)
    parser.add_argument("arguments", nargs="*", help="for pytest")
    options = parser.parse_args()

    # Homebrew gives pytest an interpreter of its own, and has no xdist.
    pytest = (
        ["pytest"]
        if sys.platform == "darwin"
        else [sys.executable, "-m", "pytest", "-n", options.jobs, "--dist=loadgroup"]
    )
    # A test that runs make must not inherit the variables and job server of the make that runs us.
    environment = {
        name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MAKELEVEL", "MFLAGS")
    }
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        command = [*pytest, "-q", f"--junit-xml={report}", *options.arguments]
        status = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL).returncode
        if not report.exists():
            return status or 1
        return 0 if summarize(report, skips_fail=bool(os.environ.get("CI"))) and status == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
