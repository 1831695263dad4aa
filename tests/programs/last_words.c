/* last_words [wild]: leaves two messages for a crash reporter, as Apple's libraries do, and aborts. With an argument,
 * the first points nowhere and the second has no end in sight. */
#include "program.h"

__attribute__((used, section("__DATA,__crash_info"))) static volatile struct {
    uint64_t version, message, signature, backtrace, message2, thread, dialog_mode, abort_cause;
} annotations = {.version = 5};

static char endless[1 << 16];

int main(int argc, char **argv)
{
    USE(argv);
    memset(endless, 'x', sizeof endless - 1);
    annotations.message = argc > 1 ? 8 : (uintptr_t)"Fatal error: Index out of range\n";
    annotations.message2 = (uintptr_t)(argc > 1 ? endless : "abort() called \033[2J");
    abort();
}
