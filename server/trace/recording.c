#include "trace/recording.h"

_Static_assert((int)TAPE_DEPTH_MAX == (int)HIT_LOG_DEPTH_MAX, "a stack is the same whoever walks it");

void recording_free(struct recording *recording)
{
    if (!recording)
        return;
    free(recording->text);
    free(recording->code.bytes);
    hit_log_free(&recording->log);
    tape_free(recording->tape);
    free(recording);
}

void recording_catch_up(struct recording *recording)
{
    if (recording->tape)
        tape_drain(recording->tape, &recording->log, &recording->hits);
}

/* Returns whether every frame lies in a module. Code elsewhere may be rewritten, so the tape learns nothing of it. */
static bool walk_stack(struct program *program, uint64_t tid, struct tape *tape, struct past_stack *stack)
{
    struct walk walk;
    struct error end;
    bool is_known = true;
    stack->depth = 0;
    for (bool goes_on = program_begin_another_walk(program, tid, &walk, &end);
         goes_on && stack->depth < HIT_LOG_DEPTH_MAX;) {
        struct frame frame = walk.frame;
        stack->frames[stack->depth++] = (struct past_frame){frame.values[UNWIND_PC], frame.pc_is_return, frame.method};
        is_known = is_known && modules_find(&program->modules, frame_lookup_pc(&frame));
        enum walk_result result = walk_step(&walk, &end);
        if (tape && is_known)
            tape_teach(tape, &frame, &walk, result);
        goes_on = result == WALK_CALLER;
    }
    return is_known;
}

void recording_add_hit(struct recording *recording, struct program *program, uint64_t tid)
{
    recording_catch_up(recording);
    recording->trapped_hits++;
    struct logged_hit hit = {.number = ++recording->hits, .tid = tid};
    struct bytecode_scope scope = {.program = program, .hits = hit.number, .tid = tid};
    if (!bytecode_run(&recording->code, &scope, &hit.value, &recording->last_failure)) {
        recording->failures++;
        return;
    }
    /* Listing the modules costs more than the walk, so it waits until one seems to be missing. */
    struct past_stack stack;
    if (!walk_stack(program, tid, recording->tape, &stack)) {
        program_modules(program);
        walk_stack(program, tid, recording->tape, &stack);
    }
    hit_log_add(&recording->log, hit, &stack);
}
