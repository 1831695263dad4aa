"""Tables that are wrong on purpose, each beside a twin that is right."""

import re

import pytest
from binaries.verify.checker import assemble, check_unwind, report, run
from binaries.verify.seeded_faults import CASES
from harness import ROOT

FAULTS = ROOT / "tests/unwind-faults"


def function(target, name, body):
    cpu, container = target.split("-")
    symbol = f"_{name}" if container == "macho" else name
    lines = [".p2align 2", f".globl {symbol}"]
    if cpu == "armv7":
        lines += [".arm" if "arm_mode" in name else ".thumb"]
    if container == "elf":
        lines += [f".type {symbol}, %function"]
    if container == "pe":
        lines += ['.section .drectve, "yn"', f'.ascii " /export:{name}"', ".text"]
    opening, closing = {"armv7-elf": (".fnstart", ".fnend"), "arm64-pe": (f".seh_proc {name}", ".seh_endproc")}.get(
        target, (".cfi_startproc", ".cfi_endproc")
    )
    lines += [f"{symbol}:", opening, *body.replace("@", name).split(";"), closing]
    if container == "elf" and ".cold" not in body:
        lines += [f".size {symbol}, . - {symbol}"]
    return "\n".join(lines) + "\n"


def library_source(target):
    cpu = target.split("-")[0]
    source = {
        "x86_64": ".intel_syntax noprefix\n",
        "arm64": ".arch armv8.3-a+sve\n" if target == "arm64-elf" else ".arch armv8.3-a\n",
        "armv7": ".syntax unified\n.fpu vfpv3\n",
    }[cpu]
    prologue = ".seh_endprologue; " if target == "arm64-pe" else ""
    source += function(target, "leaf", prologue + ("bx lr" if cpu == "armv7" else "ret"))
    source += function(target, "stop", prologue + ("1: jmp 1b" if cpu == "x86_64" else "1: b 1b"))
    for name, _, body in CASES[target]:
        for choice, twin in enumerate(("right", "wrong"), start=1):
            source += function(target, f"{name}_{twin}", re.sub(r"<([^|]*)\|([^>]*)>", rf"\{choice}", body))
    return source


@pytest.mark.parametrize("target", CASES)
def test_each_kind_of_fault_is_found_and_its_twin_is_clean(target, tmp_path):
    result = report(assemble(target, library_source(target), tmp_path))

    found = {(finding["function"].removesuffix(".cold"), finding["kind"]) for finding in result["findings"]}
    expected = {(f"{name}_wrong", kind) for name, kind, _ in CASES[target]}
    assert expected - found == set()
    assert {name for name, _ in found} - {name for name, _ in expected} == set()
    assert [entry for entry in result["unchecked_functions"] if "_right" in entry["function"]] == []


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    run("sh", FAULTS / "build.sh", folder)
    return folder


def test_every_function_gets_its_expected_verdict(faults):
    expected = [line.split()[:3] for line in (FAULTS / "expected.txt").read_text().splitlines()]
    for file in {file for file, _, _ in expected}:
        result = report(faults / file)
        bad = {name for other, name, verdict in expected if other == file and verdict == "bad"}
        assert {finding["function"] for finding in result["findings"]} == bad
        assert result["unchecked"] == 0


@pytest.mark.parametrize(
    ("file", "name", "instruction", "table", "code", "effect"),
    [
        ("x86_64-elf.so", "aspen", "sub rsp, 0x18", "rsp+16", "rsp+24", "8 bytes too low"),
        ("x86_64-elf.so", "cedar", "pop r15", "rsp+80", "rsp+16", "64 bytes too high"),
        ("arm64-elf.so", "elder", "mov x29, sp", "CFA-32", "CFA-40", "false caller"),
        ("armv7-elf.so", "pecan", "mov r4, r0", "sp+32", "sp+40", "8 bytes too low"),
        ("arm64-pe.dll", "quince", "stp x29, x30, [sp, #0x10]", "save_regp", "sp+32", "32 bytes too low"),
        ("arm64-pe.dll", "spruce", "sub sp, sp, #0x50", "alloc_s 0x50 (0x05", "sp is final", "0x50 too high"),
    ],
)
def test_a_finding_gives_the_place_both_answers_and_the_effect(faults, file, name, instruction, table, code, effect):
    [finding] = [finding for finding in report(faults / file)["findings"] if finding["function"] == name]

    assert finding["instruction"] == instruction
    assert table in finding["table"]
    assert code in finding["code"]
    assert effect in finding["effect"]
    text = check_unwind(faults / file).stdout
    assert all(finding[key] in text for key in ("function", "address", "instruction", "table", "code", "effect"))


def test_a_pe_function_that_needs_an_entry_and_has_none(tmp_path):
    source = function("arm64-pe", "leaf", ".seh_endprologue; ret")
    source += function("arm64-pe", "bare", "str x30, [sp, #-16]!; bl leaf; ldr x30, [sp], #16; ret")
    result = report(assemble("arm64-pe", re.sub(r"\.seh_\w+.*", "", source), tmp_path))

    assert [(finding["function"], finding["kind"]) for finding in result["findings"]] == [("bare", "stack-pointer")]
    assert "no .pdata entry" in result["findings"][0]["table"]


def test_an_ehabi_function_that_inherits_its_neighbours_entry(tmp_path):
    source = ".syntax unified\n" + function(
        "armv7-elf", "first", "push {r4, lr}; .save {r4, lr}; bl first; pop {r4, pc}"
    )
    source += re.sub(r"\.fn\w+", "", function("armv7-elf", "second", "push {r4-r6, lr}; bl first; pop {r4-r6, pc}"))
    [finding] = report(assemble("armv7-elf", source, tmp_path))["findings"]

    assert finding["function"] == "second"
    assert "earlier function" in finding["table"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (".byte 0x06; ret", "no instruction"),
        ("mov rsp, [rdi]; ret", "another stack"),
        ("add rsp, 16; ret", "caller's frame"),
        (".cfi_signal_frame; mov eax, 15; syscall", "trampoline"),
    ],
)
def test_what_cannot_be_followed_is_unchecked_with_the_reason(body, reason, tmp_path):
    library = assemble("x86_64-elf", ".intel_syntax noprefix\n" + function("x86_64-elf", "odd", body), tmp_path)
    result = report(library)

    assert (result["functions"], result["checked"], result["findings"]) == (1, 0, [])
    assert reason in result["unchecked_functions"][0]["reason"]
    assert reason in check_unwind(library).stdout
