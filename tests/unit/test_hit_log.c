/* The ring behind `monitor record`. */
#include "check.h"
#include "report/hit_log.h"

static const void *no_registers(void *context UNUSED, uint64_t tid UNUSED, enum register_set set UNUSED,
                                struct error *err)
{
    error_set(err, ERROR_BUSY, "it is running");
    return NULL;
}

TEST(the_oldest_hits_make_way)
{
    struct program_source source = {.registers = no_registers};
    struct program program = {.source = &source, .arch = arch_of(CPU_ARM64)};
    struct hit_log log = {0};
    const uint64_t total = HIT_LOG_MAX + 1000;
    for (uint64_t number = 1; number <= total; number++)
        hit_log_add(&log, &program, 7, number, 3 * number);

    CHECK_EQUAL("kept", log.count, HIT_LOG_MAX);
    CHECK_EQUAL("dropped", log.dropped, 1000);
    for (size_t age = 0; age < log.count; age += 997)
        CHECK_EQUAL("value", hit_log_at(&log, age)->value, 3 * (total - age));
    CHECK_EQUAL("the oldest", hit_log_at(&log, log.count - 1)->number, 1001);
    hit_log_free(&log);
}
