/* Covers: server/expression/bytecode.c server/expression/format.c */
#include "tests/unit/condition_scope.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytecode code = {(uint8_t *)data, size};
    struct buf output = {0};
    struct error err;
    uint64_t value;
    bytecode_check(&code, &err);
    scope_run(&code, &output, &value, &err);
    buf_free(&output);
    return 0;
}
