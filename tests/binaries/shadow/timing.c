/* The cost of a warm walk, on stacks saved from a run. */
#include <time.h>

#include "shadow.h"

enum {
    SAMPLE_EVERY = 997, /* instructions */
    SAMPLES_MAX = 1000,
    ROUNDS = 1000, /* one takes a fraction of a millisecond, and noise can last far longer */
};

struct sample {
    struct frame frame;
    uint64_t start, size;
    uint8_t *stack;
};

static VEC(struct sample) samples;
static const struct sample *current;
static struct memory live;

void timing_observe(struct shadow *shadow, const struct frame *frame)
{
    if (shadow->instructions % SAMPLE_EVERY || samples.count == SAMPLES_MAX)
        return;
    struct guest *guest = shadow->guest;
    struct sample sample = {.frame = *frame,
                            .start = frame->values[guest->emulator.abi->sp] - arch_of(guest->cpu)->red_zone};
    sample.size = GUEST_STACK_TOP - sample.start;
    sample.stack = memcpy(xcalloc(sample.size, 1), guest->stack + (sample.start - GUEST_STACK), sample.size);
    VEC_PUSH(&samples, sample);
}

static size_t read_saved(void *context, uint64_t address, void *out, size_t len)
{
    if (address < GUEST_STACK || address >= GUEST_STACK_TOP)
        return live.read(context, address, out, len);
    if (address < current->start)
        return 0;
    len = min_u64(len, GUEST_STACK_TOP - address);
    memcpy(out, current->stack + (address - current->start), len);
    return len;
}

static uint64_t walk_samples(struct guest *guest)
{
    static struct walk walk;
    struct error err;
    uint64_t frames = 0;
    for (current = samples.items; current < samples.items + samples.count; current++) {
        walk_begin(&walk, &guest->unwinder, &current->frame);
        while (walk.frame.values[UNWIND_PC] - GUEST_GATE >= GUEST_PAGE && walk_step(&walk, &err) == WALK_CALLER)
            frames++;
    }
    return frames;
}

/* The best round's, since other work on the machine only ever adds time. */
double timing_nanoseconds_per_frame(struct guest *guest, uint64_t *frames)
{
    double best = 0;
    live = guest->unwinder.memory;
    guest->unwinder.memory.read = read_saved;
    for (int round = 0; round < ROUNDS; round++) {
        struct timespec start, end;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
        *frames = walk_samples(guest);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
        double elapsed = (double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec);
        best = round && best < elapsed ? best : elapsed;
    }
    return best / (double)max_u64(*frames, 1);
}
