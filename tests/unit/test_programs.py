"""Runs each TEST of the C programs in this folder as one test. `make unit` builds them."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT

HERE = Path(__file__).resolve().parent


def listed_tests(program):
    if not program.exists():
        return re.findall(r"^TEST\((\w+)\)", (HERE / f"{program.name}.c").read_text(), re.MULTILINE)
    return subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout.split()


PROGRAMS = sorted(source.stem for source in HERE.glob("test_*.c"))
CASES = [(program, name) for program in PROGRAMS for name in listed_tests(BUILD / "unit" / program)]
CAPSTONE5_PROGRAMS = [program for program in PROGRAMS if (BUILD / "capstone5/unit" / program).exists()]


def check(*command):
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace", timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(("program", "name"), CASES)
def test_unit(program, name):
    check(BUILD / "unit" / program, name)


@pytest.mark.parametrize("program", CAPSTONE5_PROGRAMS)
def test_unit_with_capstone5(program):
    check(BUILD / "capstone5/unit" / program)
