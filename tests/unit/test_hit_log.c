/* The ring behind `monitor record`. */
#include "check.h"
#include "trace/hit_log.h"

TEST(the_oldest_hits_make_way)
{
    struct hit_log log = {0};
    const uint64_t total = HIT_LOG_MAX + 1000;
    for (uint64_t number = 1; number <= total; number++)
        hit_log_add(&log, (struct logged_hit){number, 7, .value = 3 * number}, &(struct past_stack){0});

    CHECK_EQUAL("kept", log.count, HIT_LOG_MAX);
    CHECK_EQUAL("dropped", log.dropped, 1000);
    for (size_t age = 0; age < log.count; age += 997)
        CHECK_EQUAL("value", hit_log_at(&log, age)->value, 3 * (total - age));
    CHECK_EQUAL("the oldest", hit_log_at(&log, log.count - 1)->number, 1001);
    hit_log_free(&log);
}
