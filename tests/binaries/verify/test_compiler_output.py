"""`rspd check-unwind` on things that compilers and linkers really emit."""

import pytest
from binaries.verify.checker import report, run
from harness import ROOT


@pytest.mark.parametrize("form", ["zlib-gabi", "zlib-gnu", "zstd"])
def test_a_compressed_debug_frame_is_read(tmp_path, form):
    plain, packed = tmp_path / "plain", tmp_path / "packed"
    flags = ["-O2", "-g", "-fno-asynchronous-unwind-tables", "-D_GNU_SOURCE", "-nostartfiles", "-e", "main"]
    run("cc", *flags, ROOT / "tests/programs/crashes.c", "-pthread", "-o", plain)
    run("objcopy", f"--compress-debug-sections={form}", plain, packed)
    entries = run("llvm-dwarfdump-19", "--debug-frame", "--eh-frame", plain).count(" FDE ")
    assert plain.stat().st_size > packed.stat().st_size and report(packed)["functions"] == entries > 5


def check(tmp_path, text):
    (tmp_path / "code.s").write_text(f".intel_syntax noprefix\n{text}")
    run("clang-19", "--target=x86_64-linux-gnu", "-c", tmp_path / "code.s", "-o", tmp_path / "code.o")
    run("ld.lld-19", "-shared", "-s", tmp_path / "code.o", "-o", tmp_path / "code.so")
    return report(tmp_path / "code.so")


def function(name, register, body):
    prologue = f"push {register}; .cfi_def_cfa_offset 16; .cfi_offset {register}, -16"
    return f"{name}: .cfi_startproc; {prologue}; {body}; .cfi_endproc\n"


@pytest.mark.parametrize(("saved", "findings"), [("r12", 0), ("r13", 1)])
def test_a_dead_jump_is_not_taken_for_a_cold_parts_parent(tmp_path, saved, findings):
    """gcc gives what follows a call that never returns an empty cold part, at the address of another function's."""
    code = function("stranger", "rbx", "xor ebx, ebx; call fail; jmp cold")
    code += function("parent", "r12", "mov r12, rdi; test edi, edi; je cold; pop r12; .cfi_def_cfa_offset 8; ret")
    code += f"cold: .cfi_startproc; .cfi_def_cfa_offset 16; .cfi_offset {saved}, -16; call fail; ud2; .cfi_endproc\n"
    assert len(check(tmp_path, code + "fail: ud2\n")["findings"]) == findings
