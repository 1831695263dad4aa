/* wrong_table: its function `misdescribed` moves sp without telling the unwind table. */
#ifdef __x86_64__
#define BODY "push %rbx\n nop\n pop %rbx\n ret\n"
#else
#define BODY "sub sp, sp, #16\n nop\n add sp, sp, #16\n ret\n"
#endif

__asm__(".text\n .p2align 4\n misdescribed:\n .cfi_startproc\n" BODY ".cfi_endproc\n");

int main(void)
{
    return 0;
}
