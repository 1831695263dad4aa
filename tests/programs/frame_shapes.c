/* Functions with frames of several shapes, and data of each kind. It uses no library. */
struct point {
    int x, y;
};

struct point origin = {3, 4};
const char greeting[] = "hello";
static volatile int zeroed[64];

__attribute__((noinline)) static int leaf(int n)
{
    return n * origin.x + zeroed[n & 63]; /* in leaf */
}

__attribute__((noinline)) int with_locals(int n)
{
    volatile int locals[40];
    for (int i = 0; i < 2; i++)
        locals[i] = leaf(n + i);
    return locals[0] + locals[1];
}

/* It builds its frame only on one path. */
__attribute__((noinline)) int shrink_wrapped(int n, int a, int b)
{
    if (n == 0)
        return 0;
    return with_locals(a) * leaf(b) + n + a + b;
}

__attribute__((noinline)) int with_variable_frame(int n)
{
    volatile char *bytes = __builtin_alloca(n * 16);
    bytes[n] = (char)shrink_wrapped(n, 1, 2);
    return bytes[n] + shrink_wrapped(0, n, n);
}

int main(int argc, char **argv)
{
    (void)argv;
    return with_variable_frame(argc + 1) == greeting[argc];
}
