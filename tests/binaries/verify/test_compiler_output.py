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
    run("ld.lld-19", "-shared", "-x", tmp_path / "code.o", "-o", tmp_path / "code.so")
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


def test_an_old_sp_that_is_kept_below_a_computed_one_is_no_finding(tmp_path):
    """As in OpenSSL. The escape is a CFA of [rsp + 8] + 8."""
    code = """aes: .cfi_startproc; mov rax, rsp; .cfi_def_cfa_register rax; sub rsp, rdi; mov [rsp + 8], rax
    .cfi_escape 0x0f, 5, 0x77, 8, 0x06, 0x23, 8; xor eax, eax; mov rsi, [rsp + 8]; .cfi_def_cfa rsi, 8
    mov rsp, rsi; .cfi_def_cfa_register rsp; ret; .cfi_endproc
    """
    assert check(tmp_path, code)["findings"] == []


@pytest.mark.parametrize(("section", "findings"), [(".go.buildinfo", 0), (".other", 1)])
def test_go_saves_no_registers(tmp_path, section, findings):
    code = """.cfi_sections .debug_frame
    f: .cfi_startproc; push rbx; .cfi_def_cfa_offset 16; xor ebx, ebx; pop rbx; .cfi_def_cfa_offset 8; ret; .cfi_endproc
    """
    assert len(check(tmp_path, f'{code}.section {section}, "a"; .byte 0\n')["findings"]) == findings
