"""Pairs of functions with the same code, one with a right table and one with a wrong one.

A case is a name, the kind of finding that the wrong table must give, and statements separated by semicolons, in which
<right|wrong> marks the difference. @ stands for the function's name. `leaf` and `stop` are there to be called, and
`stop` never returns.
"""

X86_64_ELF = [
    ("late_directive", "stack-pointer", """push rbx; <.cfi_def_cfa_offset 16; .cfi_offset rbx, -16|>; mov ebx, 1
        <|.cfi_def_cfa_offset 16; .cfi_offset rbx, -16>; call leaf; pop rbx; .cfi_def_cfa_offset 8; ret"""),
    ("save_left_out", "register", """push rbx; .cfi_def_cfa_offset 16; <.cfi_offset rbx, -16|>; mov rbx, rdi
        call leaf; pop rbx; .cfi_def_cfa_offset 8; ret"""),
    ("slots_swapped", "register", """push r12; .cfi_def_cfa_offset 16; push r13; .cfi_def_cfa_offset 24
        .cfi_offset r12, <-16|-24>; .cfi_offset r13, <-24|-16>; xor r12d, r12d; xor r13d, r13d
        pop r13; .cfi_def_cfa_offset 16; pop r12; .cfi_def_cfa_offset 8; ret"""),
    ("restored_early", "register", """push rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16; mov ebx, 1
        <|.cfi_restore rbx>; call leaf; pop rbx; .cfi_def_cfa_offset 8; ret"""),
    ("given_up", "register", """push rbx; .cfi_def_cfa_offset 16; <.cfi_offset rbx, -16|.cfi_undefined rbx>; mov ebx, 1
        pop rbx; .cfi_def_cfa_offset 8; ret"""),
    ("wrong_holder", "register", """mov r8, rbx; .cfi_register rbx, <r8|r9>; cpuid; mov rbx, r8; .cfi_restore rbx
        ret"""),
    ("state_not_restored", "stack-pointer", """sub rsp, 24; .cfi_def_cfa_offset 32; test edi, edi; jz 1f
        .cfi_remember_state; add rsp, 24; .cfi_def_cfa_offset 8; ret
        1: <.cfi_restore_state|>; call leaf; add rsp, 24; .cfi_def_cfa_offset 8; ret"""),
    ("state_not_remembered", "encoding", "nop; <.cfi_escape 0x0a|>; nop; .cfi_escape 0x0b; ret"),
    ("reserved_opcode", "encoding", "nop; .cfi_escape <0|0x17>; ret"),
    ("alloca_on_sp", "stack-pointer", """push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16; mov rbp, rsp
        <.cfi_def_cfa_register rbp|>; sub rsp, rdi; call leaf; leave; .cfi_def_cfa rsp, 8; ret"""),
    ("stale_frame_pointer", "stack-pointer", """push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16; mov rbp, rsp
        .cfi_def_cfa_register rbp; and rsp, -32; call leaf; leave; <.cfi_def_cfa rsp, 8|>; ret"""),
    ("expression", "stack-pointer", """lea r10, [rsp+8]; .cfi_def_cfa r10, 0; and rsp, -64; push r10; push rdi
        .cfi_escape 0x0f, 3, 0x77, <8|0>, 6; call leaf; mov rsp, [rsp+8]; .cfi_def_cfa rsp, 0; sub rsp, 8
        .cfi_def_cfa_offset 8; ret"""),
    ("probe_loop", "stack-pointer", """lea r11, [rsp-0x4000]; <.cfi_def_cfa r11, 0x4008|>
        1: sub rsp, 0x1000; or qword ptr [rsp], 0; cmp rsp, r11; jne 1b; .cfi_def_cfa rsp, 0x4008
        call leaf; add rsp, 0x4000; .cfi_def_cfa_offset 8; ret"""),
    ("after_noreturn", "stack-pointer", """test edi, edi; jz 1f; push rax; .cfi_def_cfa_offset 16; call stop
        1: <.cfi_def_cfa_offset 8|>; xor eax, eax; ret"""),
    ("drifts_after_call", "stack-pointer", """sub rsp, 24; .cfi_adjust_cfa_offset 24; call leaf
        <|.cfi_adjust_cfa_offset 8>; add rsp, 24; .cfi_adjust_cfa_offset -24; ret"""),
    ("switch_case", "stack-pointer", """push rax; .cfi_def_cfa_offset 16; lea rdx, [rip+.L@_table]
        movsxd rax, dword ptr [rdx+rdi*4]; add rax, rdx; jmp rax
        .L@_0: pop rcx; .cfi_def_cfa_offset 8; ret; .L@_1: <.cfi_def_cfa_offset 16|>; call stop
        .pushsection .rodata; .L@_table: .long .L@_0-.L@_table, .L@_1-.L@_table; .popsection"""),
    ("table_has_a_neighbour", "stack-pointer", """cmp edi, 0; ja .L@_0; lea rdx, [rip+.L@_table]
        movsxd rax, dword ptr [rdx+rdi*4]; add rax, rdx; jmp rax; .L@_1: mov eax, 0x50505050
        .L@_0: <|.cfi_def_cfa_offset 16>; ret
        .pushsection .rodata; .L@_table: .long .L@_0-.L@_table, .L@_1+1-.L@_table; .popsection"""),
    ("wrong_from_the_start", "stack-pointer", "<|.cfi_def_cfa_offset 16>; lea eax, [rdi+1]; ret"),
    ("return_address_slot", "return-address", """push rdi; .cfi_def_cfa_offset 16; <|.cfi_offset rip, -16>
        call leaf; pop rdi; .cfi_def_cfa_offset 8; ret"""),
    ("called_outermost", "return-address", "<|.cfi_undefined rip>; xor eax, eax; ret"),
    ("flags_pushed", "stack-pointer", "pushfq; <.cfi_adjust_cfa_offset 8|>; popfq; .cfi_def_cfa_offset 8; ret"),
    ("beyond_avx512", "stack-pointer", """kmovq k1, rdi; vpternlogd zmm0, zmm1, [rdi+64], 0x96; vptestmb k2, zmm0, zmm0
        push rax; .cfi_def_cfa_offset <16|24>; pop rax; .cfi_def_cfa_offset 8; ret"""),
    ("apx_pair", "register", """push2 r14, r15; .cfi_def_cfa_offset 24; .cfi_offset r14, <-16|-24>
        .cfi_offset r15, <-24|-16>; xor r14d, r14d; pop2 r15, r14; .cfi_def_cfa_offset 8; ret"""),
    ("cold_part", "stack-pointer", """sub rsp, 40; .cfi_def_cfa_offset 48; test edi, edi; js @.cold; add rsp, 40
        .cfi_def_cfa_offset 8; ret; .cfi_endproc
        .type @.cold, %function; @.cold: .cfi_startproc; <.cfi_def_cfa_offset 48|>; call stop"""),
    ("ends_early", "range", """push rax; .cfi_def_cfa_offset 16; <|.cfi_endproc>; call leaf; pop rax
        <.cfi_def_cfa_offset 8|>; ret; <|.cfi_startproc; ud2>"""),
]  # fmt: skip

ARM64_ELF = [
    ("pair_swapped", "register", """stp x19, x20, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset x19, <-16|-8>
        .cfi_offset x20, <-8|-16>; mov x19, #1; mov x20, #2; ldp x19, x20, [sp], #16; .cfi_def_cfa_offset 0; ret"""),
    ("lr_left_out", "return-address", """str x30, [sp, #-16]!; .cfi_def_cfa_offset 16; <.cfi_offset x30, -16|>
        bl leaf; ldr x30, [sp], #16; .cfi_def_cfa_offset 0; ret"""),
    ("vector_slot", "register", """stp d8, d9, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset d8, -16
        <.cfi_offset d9, -8|>; fmov d8, d0; fadd d9, d0, d1; ldp d8, d9, [sp], #16; .cfi_def_cfa_offset 0; ret"""),
    ("signing_left_out", "signing", """pacibsp; <.cfi_negate_ra_state|>; stp x29, x30, [sp, #-16]!
        .cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8; bl leaf; ldp x29, x30, [sp], #16
        .cfi_def_cfa_offset 0; retab"""),
    ("still_signed", "signing", "paciasp; .cfi_negate_ra_state; add x0, x0, #1; autiasp; <.cfi_negate_ra_state|>; ret"),
    ("size_in_register", "stack-pointer", """mov x12, #0x2340; movk x12, #1, lsl #16; sub sp, sp, x12
        .cfi_def_cfa_offset <0x12340|0x2340>; ldadd x0, x1, [x2]; add sp, sp, x12; .cfi_def_cfa_offset 0; ret"""),
    ("record_mid_frame", "stack-pointer", """sub sp, sp, #64; .cfi_def_cfa_offset 64; stp x29, x30, [sp, #32]
        add x29, sp, #32; .cfi_def_cfa x29, <32|16>; .cfi_offset x29, -32; .cfi_offset x30, -24; addvl sp, sp, #-2
        bl leaf; sub sp, x29, #32; .cfi_def_cfa sp, 64; ldp x29, x30, [sp, #32]; add sp, sp, #64
        .cfi_def_cfa_offset 0; ret"""),
    ("shrink_wrapped", "stack-pointer", """cbz x0, 1f; str x30, [sp, #-16]!; .cfi_def_cfa_offset 16
        .cfi_offset x30, -16; bl stop; 1: <.cfi_def_cfa_offset 0; .cfi_restore x30|>; ret"""),
    ("tail_call", "stack-pointer", """sub sp, sp, #32; .cfi_def_cfa_offset 32; str x0, [sp]; add sp, sp, #32
        <.cfi_def_cfa_offset 0|>; b leaf"""),
    ("byte_table", "stack-pointer", """sub sp, sp, #32; .cfi_def_cfa_offset 32; adrp x1, .L@_table
        add x1, x1, :lo12:.L@_table; ldrb w1, [x1, w0, uxtw]; adr x2, .L@_0; add x1, x2, w1, sxtb #2; br x1
        .L@_0: add sp, sp, #32; .cfi_def_cfa_offset 0; ret; .L@_1: <.cfi_def_cfa_offset 32|>; mov x0, #1; b .L@_0
        .pushsection .rodata; .L@_table: .byte 0, 2; .popsection"""),
]  # fmt: skip

ARMV7_ELF = [
    ("list_too_short", "stack-pointer", """push {r4-r6, lr}; .save {<r4-r6|r4, r5>, lr}; bl leaf; pop {r4-r6, pc}"""),
    ("wrong_register", "register", """push {r5, lr}; .save {<r5|r4>, lr}; mov r5, r0; bl leaf; pop {r5, pc}"""),
    ("lr_as_padding", "return-address", """push {r4, lr}; <.save {r4, lr}|.pad #4; .save {r4}>; bl stop"""),
    ("vectors_left_out", "register", """push {r4, lr}; .save {r4, lr}; vpush {d8, d9}; <.vsave {d8, d9}|.pad #16>
        vmov.f32 s19, s0; bl leaf; vpop {d8, d9}; pop {r4, pc}"""),
    ("saved_as_singles", "register", """vpush {s16-s19}; .vsave {<d8, d9|d9, d10>}; vmov s16, r0; vpop {s16-s19}
        bx lr"""),
    ("order_swapped", "return-address", """push {r4, lr}; <.save {r4, lr}|.pad #8>; sub sp, #8
        <.pad #8|.save {r4, lr}>; bl leaf; add sp, #8; pop {r4, pc}"""),
    ("frame_pointer_offset", "stack-pointer", """push {r4-r7, lr}; .save {r4-r7, lr}; add r7, sp, #12
        .setfp r7, sp, <#12|#8>; sub sp, sp, r0; bl leaf; sub r4, r7, #12; mov sp, r4; pop {r4-r7, pc}"""),
    ("alloca_on_sp", "stack-pointer", """push {r7, lr}; .save {r7, lr}; mov r7, sp; <.setfp r7, sp|>
        sub sp, sp, r0; bl leaf; mov sp, r7; pop {r7, pc}"""),
    ("size_in_pool", "stack-pointer", """push {r4, lr}; .save {r4, lr}; ldr r4, =-0x12348; add sp, r4
        .pad <#0x12348|#0x2348>; bl stop; .ltorg"""),
    ("size_computed", "stack-pointer", """push {r4, lr}; .save {r4, lr}; movs r4, #3; lsls r4, r4, #12; negs r4, r4
        add sp, r4; .pad <#0x3000|#0x300>; bl stop"""),
    ("leaf_frame", "stack-pointer", """push {r4, r5}; .save {r4, r5}; sub sp, #16; <.pad #16|>; movs r4, #1
        add sp, #16; pop {r4, r5}; bx lr"""),
    ("conditional_return", "stack-pointer", """push {r4, lr}; .save {r4, lr}; sub sp, #8; .pad <#8|#16>; cmp r0, #0
        itt eq; addeq sp, #8; popeq {r4, pc}; bl leaf; add sp, #8; pop {r4, pc}"""),
    ("call_only_in_a_case", "stack-pointer", """tbb [pc, r0]; 1: .byte (2f-1b)/2, (3f-1b)/2; 2: bx lr
        3: push {r3, lr}; .save {<r3, |>lr}; bl leaf; pop {r3, pc}"""),
    ("arm_mode", "stack-pointer", """push {r11, lr}; .save {r11, lr}; sub sp, sp, #1024; .pad <#1024|#1020>
        cmp r0, #0; addne sp, sp, #1024; popne {r11, pc}; bl stop"""),
]  # fmt: skip

ARM64_MACHO = [
    ("pair_left_out", "register", """stp x20, x19, [sp, #-32]!; stp x29, x30, [sp, #16]; add x29, sp, #16
        .cfi_def_cfa w29, 16; .cfi_offset w30, -8; .cfi_offset w29, -16; <.cfi_offset w19, -24; .cfi_offset w20, -32|>
        bl _leaf; mov x19, x0; ldp x29, x30, [sp, #16]; ldp x20, x19, [sp], #32; ret"""),
    ("vector_pair", "register", """stp d9, d8, [sp, #-32]!; stp x29, x30, [sp, #16]; add x29, sp, #16
        .cfi_def_cfa w29, 16; .cfi_offset w30, -8; .cfi_offset w29, -16; .cfi_offset <b8|b10>, -24
        .cfi_offset <b9|b11>, -32; fmov d8, d0; bl _leaf; ldp x29, x30, [sp, #16]; ldp d9, d8, [sp], #32; ret"""),
    ("called_frameless", "return-address", """stp x29, x30, [sp, #-16]!; mov x29, sp
        <.cfi_def_cfa w29, 16; .cfi_offset w30, -8; .cfi_offset w29, -16|.cfi_def_cfa_offset 16>; bl _stop"""),
    ("frame_never_built", "stack-pointer", """<|.cfi_def_cfa w29, 16; .cfi_offset w30, -8; .cfi_offset w29, -16>
        add x0, x0, #1; ret"""),
    ("stack_left_out", "stack-pointer", """cbz x0, 1f; sub sp, sp, #32; <.cfi_def_cfa_offset 32|>; str x0, [sp]
        add sp, sp, #32; 1: ret"""),
    ("dwarf_mode", "return-address", """sub sp, sp, #48; str x30, [sp, #8]; .cfi_def_cfa_offset 48
        .cfi_offset w30, <-40|-32>; bl _leaf; ldr x30, [sp, #8]; add sp, sp, #48; ret"""),
]  # fmt: skip

X86_64_MACHO = [
    ("order_of_pushes", "register", """push r15; .cfi_def_cfa_offset 16; push rbx; .cfi_def_cfa_offset 24; push rax
        .cfi_def_cfa_offset 32; .cfi_offset <rbx|r15>, -24; .cfi_offset <r15|rbx>, -16; call _leaf; add rsp, 8
        pop rbx; pop r15; ret"""),
    ("wrong_register", "register", """push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16; mov rbp, rsp
        .cfi_def_cfa_register rbp; push r12; push rax; .cfi_offset <r12|r13>, -24; mov r12, rdi; call _leaf
        add rsp, 8; pop r12; pop rbp; ret"""),
    ("frame_never_built", "stack-pointer", """push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16; mov rbp, rdi
        <|.cfi_def_cfa_register rbp>; call _leaf; pop rbp; ret"""),
    ("probed_frame", "stack-pointer", """mov eax, 0x2008; call _leaf; sub rsp, rax; .cfi_escape 0
        .cfi_def_cfa_offset <0x2010|0x2000>; call _leaf; add rsp, 0x2008; ret"""),
]  # fmt: skip

ARM64_PE = [
    ("allocation", "stack-pointer", """sub sp, sp, #48; .seh_stackalloc <48|32>; .seh_endprologue; str x0, [sp]
        .seh_startepilogue; add sp, sp, #48; .seh_stackalloc 48; .seh_endepilogue; ret"""),
    ("only_the_epilogue", "register", """stp x19, x20, [sp, #-32]!; .seh_save_regp_x x19, 32; str x21, [sp, #16]
        .seh_save_reg x21, 16; .seh_endprologue; mov x21, x0; .seh_startepilogue; ldr x21, [sp, #16]
        .seh_save_reg x21, <16|24>; ldp x19, x20, [sp], #32; .seh_save_regp_x x19, 32; .seh_endepilogue; ret"""),
    ("epilogue_undeclared", "stack-pointer", """str x30, [sp, #-16]!; .seh_save_reg_x x30, 16; .seh_endprologue
        bl leaf; <.seh_startepilogue|>; ldr x30, [sp], #16; <.seh_save_reg_x x30, 16; .seh_endepilogue|>; ret"""),
    ("hidden_by_set_fp", "stack-pointer", """stp x29, x30, [sp, #-32]!; .seh_save_fplr_x 32; add x29, sp, #16
        <.seh_add_fp 16|.seh_set_fp>; .seh_endprologue; sub sp, sp, x0; bl stop"""),
    ("codes_swapped", "return-address", """sub sp, sp, #32; .seh_stackalloc 32; str x19, [sp]
        <.seh_save_reg x19, 0|.seh_save_reg x30, 8>; str x30, [sp, #8]; <.seh_save_reg x30, 8|.seh_save_reg x19, 0>
        .seh_endprologue; bl stop"""),
    ("vector_pair", "register", """stp d8, d9, [sp, #-16]!; .seh_save_fregp_x <d8|d10>, 16; .seh_endprologue
        fmov d8, d0; brk #1"""),
    ("signing_left_out", "signing", """pacibsp; <.seh_pac_sign_lr|.seh_nop>; stp x29, x30, [sp, #-16]!
        .seh_save_fplr_x 16; .seh_endprologue; bl stop"""),
    ("probed_frame", "stack-pointer", """stp x29, x30, [sp, #-16]!; .seh_save_fplr_x 16; mov x15, #0x300; .seh_nop
        bl leaf; .seh_nop; sub sp, sp, x15, lsl #4; .seh_stackalloc <0x3000|0x300>; .seh_endprologue; bl stop"""),
    ("cookie", "stack-pointer", """str x30, [sp, #-16]!; .seh_save_reg_x x30, 16; bl @_push
        <.seh_stackalloc 16|.seh_nop>; .seh_endprologue; bl stop
        .section .text$helpers, "xr"; .p2align 2; @_push: sub sp, sp, #16; ret; .text"""),
    ("save_after_machine_frame", "machine-frame", """mov x9, sp; .seh_nop; stp x19, x20, [sp, #-32]!
        <.seh_nop|.seh_save_regp_x x19, 32>; stp x9, x1, [sp]; .seh_nop; .seh_pushframe; .seh_endprologue; brk #1"""),
    ("alloc_after_trap_frame", "machine-frame", """sub sp, sp, #0x400; <.seh_nop|.seh_stackalloc 0x400>
        .seh_trap_frame; .seh_endprologue; bl stop"""),
    ("machine_frame_missed", "machine-frame", """.seh_pushframe; str x30, [sp, #-16]!; .seh_save_reg_x x30, 16
        sub sp, sp, #32; .seh_stackalloc <32|16>; .seh_endprologue; bl stop"""),
    ("machine_frame_reversed", "machine-frame", """mov x9, sp; .seh_nop; stp <x9, x1|x1, x9>, [sp, #-16]!; .seh_nop
        .seh_pushframe; .seh_endprologue; brk #1"""),
]  # fmt: skip

CASES = {
    "x86_64-elf": X86_64_ELF,
    "arm64-elf": ARM64_ELF,
    "armv7-elf": ARMV7_ELF,
    "arm64-macho": ARM64_MACHO,
    "x86_64-macho": X86_64_MACHO,
    "arm64-pe": ARM64_PE,
}
