/* Needs no library: pointers to rebase, its arguments and environment, and a raw system call. */
static const char *const volatile words[] = {"one\n", "two\n"};

static void say(const char *text, long size)
{
#ifdef __arm64__
    register long fd __asm__("x0") = 1, address __asm__("x1") = (long)text, count __asm__("x2") = size;
    __asm__ volatile("mov x16, #4\nsvc #0x80" : "+r"(fd), "+r"(address) : "r"(count) : "x16", "memory", "cc");
#else
    long number = 0x2000004;
    __asm__ volatile("syscall" : "+a"(number), "+d"(size) : "D"(1), "S"(text) : "rcx", "r11", "memory", "cc");
#endif
}

int main(int argc, char **argv, char **envp)
{
    say(words[argc - 1], 4);
    say(argv[argc - 1], 3);
    say(envp[0], 3);
    return (unsigned long)main >> 14 == 1ul << 18 ? 1 : 40 + argc; /* 1 if it was not slid */
}
