/* births N: makes N objects, every hundredth by another route, and then crashes on the 700th, whose address is `bad`.
 */
#include "program.h"

static long objects[1 << 19];
long *bad;

KEEP void construct(long *object)
{
    *object = 1;
}

KEEP void make_common(long *object)
{
    construct(object);
    USE(object);
}

KEEP void make_rare(long *object)
{
    construct(object);
    USE(object);
}

int main(int argc, char **argv)
{
    for (int i = 1, count = number_argument(argc, argv, 1, 1000); i <= count; i++)
        (i % 100 ? make_common : make_rare)(&objects[i == 950 ? 700 : i]);
    bad = &objects[700];
    USE(bad);
    abort();
}
