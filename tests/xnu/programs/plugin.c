#include <string.h>

static int calls;

int measure(const char *text)
{
    return (int)strlen(text) + 10 * ++calls;
}
