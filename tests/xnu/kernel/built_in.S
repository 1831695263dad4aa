/* The stand-ins, embedded. The assembler's include path holds a folder for each CPU; an empty file stands for one
 * that could not be linked. The order is that of `machines` and of enum built_in. */
.macro embed cpu, file
    .pushsection .rodata
1:  .incbin "\cpu/\file"
2:
    .popsection
    .quad 1b, 2b
.endm

    .section .data.rel.ro, "aw"
    .balign 8
    .globl xnu_built_in
    .hidden xnu_built_in
xnu_built_in:
.irp cpu, arm64, x86_64, armv7
    embed \cpu, dyld
    embed \cpu, libSystem.B.dylib
    embed \cpu, idle
.endr

    .section .note.GNU-stack, "", %progbits
