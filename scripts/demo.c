/* The program that `make demo` debugs. It uses no library, so that it also runs on the model of XNU. */
struct fraction {
    int numerator, denominator;
};

static int greatest_divisor(int a, int b)
{
    while (b != 0) {
        int remainder = a % b;
        a = b;
        b = remainder;
    }
    return a;
}

static void reduce(struct fraction *fraction)
{
    int divisor = greatest_divisor(fraction->numerator, fraction->denominator);
    fraction->numerator /= divisor;
    fraction->denominator /= divisor;
}

int main(void)
{
    struct fraction fraction = {84, 126};
    reduce(&fraction);
    return fraction.numerator == 2 && fraction.denominator == 3 ? 0 : 1;
}
