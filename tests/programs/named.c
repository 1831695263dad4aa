/* named NAME: takes that name for its thread, then calls done. */
#include "program.h"

KEEP void done(void)
{
    USE(0);
}

int main(int argc, char **argv)
{
    name_thread(argc > 1 ? argv[1] : "");
    done();
    return 0;
}
