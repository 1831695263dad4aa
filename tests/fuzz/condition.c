/* Covers: server/expression/expression.c server/expression/operand.c */
#include "tests/unit/condition_scope.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What compiles is sound bytecode: it can fail only for the values that it meets, or for its depth. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytecode code;
    struct error err;
    size_t where;
    uint64_t value;
    if (!scope_compile(cursor_over(data, size), &code, &where, &err)) {
        if (where > size)
            abort();
        return 0;
    }
    if (!bytecode_check(&code, &err) ||
        (!scope_run(&code, NULL, &value, &err) && err.kind == ERROR_MALFORMED && !strstr(err.text, "by zero")))
        abort();
    free(code.bytes);
    return 0;
}
