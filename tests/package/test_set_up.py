"""The scripts behind `make demo` and `make test`. Those that install see only stand-ins for the package managers."""

import os
import shutil
import subprocess
import sys

import pytest
from harness import ROOT


class System:
    """A PATH that holds the basic utilities and the commands that a test defines."""

    def __init__(self, folder):
        self.bin = folder / "bin"
        self.calls = folder / "calls"
        self.bin.mkdir()
        self.calls.touch()
        for name in ("cat", "env", "head", "mkdir", "rm", "sort", "touch", "tr", "xargs"):
            (self.bin / name).symlink_to(shutil.which(name))
        self.define("uname", "echo Linux")

    def define(self, name, body):
        (self.bin / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.bin / name).chmod(0o755)

    def record(self, name, then=""):
        self.define(name, f'echo "{name} $*" >>{self.calls}\n{then}')

    def debian(self, lacking, uid):
        self.define("dpkg-query", f'case " {lacking} " in *" $4 "*) exit 1 ;; esac; echo installed')
        self.define("id", f"echo {uid}")
        self.record("apt-get")

    def run(self, script, *arguments):
        command = [ROOT / "scripts" / script, *arguments]
        return subprocess.run(command, env={"PATH": str(self.bin)}, capture_output=True, text=True, timeout=60)


@pytest.fixture
def system(tmp_path):
    return System(tmp_path)


def test_only_what_is_missing_is_installed_and_named(system):
    system.debian("libuv1-dev lldb-19 mypy", uid=0)
    result = system.run("install-packages.sh", "demo")
    assert (result.returncode, result.stdout) == (0, "Installing with apt: libuv1-dev lldb-19\n")
    assert system.calls.read_text().endswith(" install -y --no-install-recommends libuv1-dev lldb-19\n")


def test_a_complete_machine_needs_neither_root_nor_network(system):
    system.debian("", uid=1000)
    result = system.run("install-packages.sh", "test", "lint", "dist")
    assert (result.returncode, result.stdout, result.stderr, system.calls.read_text()) == (0, "", "", "")


def test_without_the_right_to_install_it_prints_the_one_command(system):
    system.debian("libuv1-dev", uid=1000)
    system.define("sudo", "exit 1")
    result = system.run("install-packages.sh", "build")
    assert (result.returncode, system.calls.read_text()) == (1, "")
    assert "sudo sh -c 'apt-get update && apt-get install -y --no-install-recommends libuv1-dev'" in result.stderr


def test_a_mac_installs_with_homebrew(system):
    system.define("uname", "echo Darwin")
    system.define("xcode-select", "true")
    system.record("brew", then='[ "$*" != "list --versions capstone" ]')
    result = system.run("install-packages.sh", "demo")
    assert (result.returncode, result.stdout) == (0, "Installing with Homebrew: capstone\n")
    assert system.calls.read_text().endswith("brew install capstone\n")


def test_a_machine_without_micromamba_is_told_so(system, tmp_path):
    result = system.run("fetch-tool.sh", tmp_path / "tools", "ruff")
    assert result.returncode == 1
    assert "ruff comes from conda-forge, and neither micromamba nor mamba is on PATH" in result.stderr


def test_a_failed_download_is_tried_again_and_a_finished_one_is_not(system, tmp_path):
    system.record("micromamba", then='mkdir "$4"; echo no space left; exit 1')
    failed = system.run("fetch-tool.sh", tmp_path / "tools", "ruff")
    assert failed.returncode == 1 and "no space left" in failed.stderr

    system.record("micromamba", then='mkdir "$4"')
    assert [system.run("fetch-tool.sh", tmp_path / "tools", "ruff").returncode for _ in range(2)] == [0, 0]
    assert len(system.calls.read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("body", "ci", "status", "last_line"),
    [
        ("pytest.skip('no tool')", "", 0, "1 passed, 0 failed"),
        ("pytest.skip('no tool')", "true", 1, "1 passed, 1 failed"),
    ]
    + [("assert False", "", 1, "1 passed, 1 failed")],
)
def test_the_runner_ends_with_the_counts_and_lists_skips(tmp_path, body, ci, status, last_line):
    (tmp_path / "test_two.py").write_text(f"import pytest\ndef test_good(): pass\ndef test_other(): {body}\n")
    command = [sys.executable, ROOT / "scripts/run_tests.py", "--jobs", "0"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | {"CI": ci}, capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (status, last_line)
    assert ("skipped test_two::test_other: no tool" in result.stdout) == ("skip" in body)


def test_the_demo_stops_the_program_in_each_debugger(tmp_path):
    for program in (ROOT / "build").glob("rspd*"):
        (tmp_path / program.name).symlink_to(program)
    result = subprocess.run(["scripts/demo.sh", tmp_path], cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "greatest_divisor(a=84, b=126)" in result.stdout
    assert "exited with status = 0" in result.stdout
    if sys.platform == "linux":
        assert "Value returned is $1 = 42" in result.stdout
