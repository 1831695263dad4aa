/* Functions whose frames make a compiler use each of its tricks. It needs no headers, so it builds for any target. */
#define EXTERNAL __attribute__((noinline, weak))

#ifdef _WIN32
int _fltused;
__asm__(".text\n.globl __chkstk\n__chkstk: ret");
#endif

EXTERNAL int use(volatile void *data)
{
    *(volatile char *)data = 1;
    return data != 0;
}

EXTERNAL __attribute__((noreturn, cold)) void give_up(int code)
{
    for (;;)
        use(&code);
}

EXTERNAL int many(int a, int b, int c, int d, int e, int f, int g, int h, int i, int j)
{
    return use(&a) + use(&b) * c + use(&d) * e + use(&f) * g + use(&h) * i + j;
}

int stack_arguments(int x)
{
    return many(x, 1, 2, 3, 4, 5, 6, 7, 8, x + 9) + many(9, 8, 7, 6, 5, 4, 3, 2, 1, x);
}

int shrink_wrapped(int *pointer, int x)
{
    if (!pointer)
        return x;
    if (x < 0)
        give_up(x);
    return use(pointer) + use(pointer + x) + x;
}

int large_frame(int x)
{
    volatile char buffer[70000];
    buffer[x] = 1;
    return use(buffer) + x;
}

int realigned(int x)
{
    _Alignas(128) volatile char buffer[200];
    return use(buffer) + x;
}

int growing(int count)
{
    int total = 0;
    for (int i = 1; i < count; i++)
        total += use(__builtin_alloca(i));
    return total;
}

double vectors(double a, double b, double c, int *pointer)
{
    while (use(pointer))
        a = a * b + c * use(pointer);
    return a + b * c;
}

int variadic(int count, ...)
{
    __builtin_va_list list;
    __builtin_va_start(list, count);
    int total = use(&count);
    while (count--)
        total += __builtin_va_arg(list, int);
    __builtin_va_end(list);
    return total;
}

int cases(unsigned kind, int *pointer)
{
    switch (kind) {
    case 0:
        return pointer[1];
    case 1:
        return use(pointer) * 3;
    case 2:
        return use(pointer + 2);
    case 3:
        give_up(3);
    case 4:
        return use(pointer) + use(pointer + 1) + pointer[3];
    case 5:
        return growing(pointer[2]) - 5;
    case 7:
        return large_frame(pointer[7]) ^ (int)kind;
    default:
        return -1;
    }
}

int threaded(const unsigned char *program)
{
    static const void *const labels[] = {&&add, &&call, &&done};
    int total = 0;
    goto *labels[*program++];
add:
    total += *program++;
    goto *labels[*program++];
call:
    total += use(&total);
    goto *labels[*program++];
done:
    return total;
}

int tail_call(int (*next)(int), int x)
{
    return next(x + use(&next));
}
