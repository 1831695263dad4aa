"""The command line of `rspd check-unwind`, and what it does with bad input."""

import os
import pty
import random
import subprocess

import pytest
from binaries.verify.checker import binary, check_unwind, report, run
from harness import ROOT, RSPD


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    run("sh", ROOT / "tests/unwind-faults/build.sh", folder)
    run(
        "llvm-lipo-19",
        "-create",
        folder / "arm64-macho.dylib",
        folder / "x86_64-macho.dylib",
        "-output",
        folder / "fat",
    )
    return folder


def faulty(result):
    return {(finding["arch"], finding["function"]) for finding in result["findings"]}


def test_a_fat_file_is_checked_whole_or_by_slice(faults):
    arm64, x86_64 = {("arm64", "hazel"), ("arm64", "larch")}, {("x86_64", "linden")}

    assert faulty(report(faults / "fat")) == arm64 | x86_64
    assert faulty(report("--arch", "arm64", faults / "fat")) == arm64
    assert faulty(report(faults / "fat", "--arch=x86-64")) == x86_64


def test_a_function_without_a_name_is_given_by_its_address(faults, tmp_path):
    symbols = dict(
        line.split()[::-2] for line in run("llvm-nm-19", faults / "arm64-macho.dylib").splitlines() if " T " in line
    )
    named = {
        finding["function"]: finding["function_address"] for finding in report(faults / "arm64-macho.dylib")["findings"]
    }
    assert int(named["hazel"], 16) == int(symbols["_hazel"], 16)

    run("clang-19", "-c", "-Wa,--noexecstack", ROOT / "tests/unwind-faults/x86_64-elf.s", "-o", tmp_path / "code.o")
    run("ld.lld-19", "-e", "alder", tmp_path / "code.o", "-o", tmp_path / "named")
    run("llvm-strip-19", tmp_path / "named", "-o", tmp_path / "stripped")
    addresses = [finding["function_address"] for finding in report(tmp_path / "named")["findings"]]
    assert [finding["function"] for finding in report(tmp_path / "stripped")["findings"]] == addresses != []


def test_a_name_cannot_reach_the_terminal_as_a_control_sequence(faults, tmp_path):
    (tmp_path / "hostile").write_bytes((faults / "x86_64-elf.so").read_bytes().replace(b"aspen", b'\x1b[2J"'))

    assert "\x1b" not in check_unwind(tmp_path / "hostile").stdout
    assert ("x86_64", '\x1b[2J"') in faulty(report(tmp_path / "hostile"))


def assert_refused(result, cause):
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no file"),
        (["fat", "fat"], "one file"),
        (["--frobnicate", "fat"], "--frobnicate"),
        (["fat", "--arch"], "needs a value"),
        (["--arch", "mips", "fat"], "mips"),
        (["--arch", "armv7", "fat"], "no armv7 code"),
        (["--arch", "arm64", "x86_64-elf.so"], "no arm64 code"),
        (["absent"], "No such file"),
    ],
)
def test_bad_arguments(faults, monkeypatch, arguments, cause):
    monkeypatch.chdir(faults)
    assert_refused(check_unwind(*arguments), cause)


@pytest.mark.parametrize("file", ["x86_64-elf.so", "armv7-elf.so", "arm64-macho.dylib", "arm64-pe.dll", "fat"])
def test_a_truncated_file_is_refused(faults, tmp_path, file):
    whole = (faults / file).read_bytes()
    for size in (40, 100, len(whole) // 3, len(whole) * 2 // 3):
        (tmp_path / "cut").write_bytes(whole[:size])
        assert_refused(check_unwind("--json", tmp_path / "cut"), "truncated")


def test_files_of_other_kinds_are_refused(tmp_path):
    (tmp_path / "empty").write_bytes(b"")
    (tmp_path / "code.c").write_text("int one(void) { return 1; }\n")
    run("clang-19", "-c", tmp_path / "code.c", "-o", tmp_path / "code.o")
    run("clang-19", "--target=riscv64", "-c", tmp_path / "code.c", "-o", tmp_path / "riscv.o")

    for file in ("empty", "code.c", "riscv.o", "."):
        assert_refused(check_unwind(tmp_path / file), str(tmp_path))
    assert_refused(check_unwind(tmp_path / "code.o"), "not a linked")


@pytest.mark.parametrize("file", ["x86_64-elf.so", "armv7-elf.so", "arm64-macho.dylib", "arm64-pe.dll"])
def test_random_damage_ends_in_a_report_or_a_cause(faults, tmp_path, file):
    whole = (faults / file).read_bytes()
    places = [index for index, byte in enumerate(whole) if byte]
    generator = random.Random(file)
    for _ in range(40):
        damaged = bytearray(whole)
        for index in generator.sample(places, 6):
            damaged[index] = generator.randrange(256)
        (tmp_path / "damaged").write_bytes(damaged)
        result = check_unwind(tmp_path / "damaged")
        assert result.returncode in (0, 1, 2)
        assert bool(result.stderr) == (result.returncode == 2)


def test_progress_goes_to_a_terminal_and_is_erased():
    controller, terminal = pty.openpty()
    with subprocess.Popen([RSPD, "check-unwind", binary("libc-arm64")], stdout=subprocess.DEVNULL, stderr=terminal):
        os.close(terminal)
        shown = b""
        while not shown.endswith(b"\r\x1b[K"):
            shown += os.read(controller, 4096)
    os.close(controller)

    assert shown.startswith(b"\rChecking function 1 of ")
