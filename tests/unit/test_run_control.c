/* Run control under random orders of events and requests. The program's own counters are the truth: each thread must
 * be reported at `first` for every third count and no other, and each hook must run once for each lap. */
#include <stdio.h>

#include "check.h"
#include "control/breakpoints.h"
#include "control/control.h"
#include "scripted_target.h"

enum {
    QUICK_SEEDS = 3000,
    MOVES = 600,
    SIGNAL_REPORTED = 10,
    SIGNAL_PASSED = 12,
    STOP_EVERY = 3
};

/* What the client knows of a thread. */
struct view {
    bool held;   /* it believes that the thread is stopped */
    bool at_hit; /* reported at the breakpoint, and not yet past it */
    uint64_t next_hit;
    uint64_t laps[2]; /* that the two hooks saw */
    int owed_signals; /* reported, and not yet handed back */
};

static struct {
    struct control control;
    struct process *process;
    struct scripted_places places;
    struct view views[SCRIPTED_THREADS_MAX + 1];
    uint64_t random;
    bool waiting, attended, breakpoint_is_out;
    const char *fault;
} world;

static void expect(bool holds, const char *otherwise)
{
    if (!holds && !world.fault)
        world.fault = otherwise;
}

static uint64_t choose(uint64_t count)
{
    return check_random(&world.random) % count;
}

static uint64_t counter_of(struct thread *thread, int index)
{
    union general_regs regs = *thread_general(thread, NULL);
    return *scripted_counter(&regs, index);
}

static void before_instruction(uint64_t tid, int counter)
{
    const struct view *view = &world.views[tid];
    if (!world.attended)
        return;
    expect(!view->held, "a thread ran against the client's wish");
    expect(counter != 0 || scripted_count(tid, 0) < view->next_hit || scripted_count(tid, 0) % STOP_EVERY,
           "a hit was lost");
    expect(counter != 1 || scripted_count(tid, 1) < view->laps[0], "a hook was missed");
}

static bool count_lap(void *context, struct thread *thread, struct stop *stop UNUSED)
{
    size_t hook = context != NULL;
    /* At the jump, this lap is already counted. */
    expect(counter_of(thread, 1) == world.views[thread->tid].laps[hook]++ + hook, "a hook was missed or ran twice");
    return false;
}

static void note_stop(struct thread *thread)
{
    struct view *view = &world.views[thread->tid];
    const struct stop *stop = &thread->last_stop;
    view->held = true;
    view->owed_signals += stop->kind == STOP_SIGNAL;
    expect(stop->kind != STOP_SIGNAL || stop->signal != SIGNAL_TRAP, "our own trap was taken for the program's");
    expect(!scripted_is_running(thread->tid), "a thread that was reported stopped is running");
    uint64_t pc = arch_pc(thread->process->arch, thread_general(thread, NULL));
    expect(pc - world.places.first < 0x100, "the client saw a scratch address");
    if (stop->kind == STOP_BREAKPOINT) {
        expect(pc == world.places.first && counter_of(thread, 0) == view->next_hit, "a hit was false or doubled");
        view->next_hit += STOP_EVERY;
        view->at_hit = true;
    }
    view->at_hit = view->at_hit && pc == world.places.first;
}

static void on_report(void *context UNUSED, const struct stop *stop)
{
    if (stop->kind == STOP_DETACHED) {
        world.process = NULL;
        return;
    }
    world.process = control_find_process(&world.control, stop->pid);
    expect(stop->answers_request || world.control.policy.non_stop || world.waiting, "a report came unasked");
    world.waiting = false;
    VEC_EACH (thread, &world.process->threads) {
        bool is_news = !world.views[(*thread)->tid].held || (*thread)->tid == stop->tid;
        if (is_news && (!world.control.policy.non_stop || stop->answers_request || (*thread)->tid == stop->tid))
            note_stop(*thread);
    }
}

static void pump(void)
{
    for (int i = 0; control_pump(&world.control); i++)
        expect(i < 8, "control spins with nothing happening");
}

/* The condition is: counter[0] % STOP_EVERY == 0 */
static void set_breakpoint(void)
{
    static const uint8_t code[] = {OP_REG, 0, 0, OP_CONST8, STOP_EVERY, OP_REM_UNSIGNED, OP_LOG_NOT, OP_END};
    struct breakpoint breakpoint = {.address = world.places.first};
    VEC_PUSH(&breakpoint.conditions.list, (struct bytecode){memcpy(xcalloc(sizeof code, 1), code, sizeof code), 8});
    expect(breakpoint_set(world.process, &breakpoint, NULL), "the breakpoint was refused");
    world.breakpoint_is_out = false;
}

static void resume(struct thread *thread, enum want want)
{
    struct view *view = &world.views[thread->tid];
    /* As gdb does, the client keeps a signal back until the thread is past its breakpoint. */
    bool hands_back = view->owed_signals && !view->at_hit;
    struct run_request request = {.want = want, .signal = hands_back ? SIGNAL_REPORTED : 0};
    if (want == WANT_STEP && !view->at_hit && !choose(3)) {
        request.range_start = world.places.first;
        request.range_end = world.places.jump;
    }
    view->owed_signals -= hands_back;
    view->held = false;
    control_run(thread, request);
}

/* What a client's own displaced step amounts to. */
static void carry_past_hit(struct thread *thread)
{
    union general_regs regs = *thread_general(thread, NULL);
    ++*scripted_counter(&regs, 0);
    arch_set_pc(thread->process->arch, &regs, world.places.second);
    thread_write_general(thread, &regs, NULL);
    world.views[thread->tid].at_hit = false;
}

static void await(void)
{
    world.waiting = true;
    control_await(&world.control);
}

static void resume_all_stop(bool all)
{
    if (world.breakpoint_is_out)
        set_breakpoint();
    VEC_EACH (thread, &world.process->threads) {
        if (!world.views[(*thread)->tid].at_hit)
            continue;
        if (choose(2)) {
            carry_past_hit(*thread);
            continue;
        }
        world.breakpoint_is_out = breakpoint_clear(world.process, world.places.first, false, NULL);
        resume(*thread, WANT_STEP);
        await();
        return;
    }
    uint64_t stepper = all || choose(2) ? 0 : 1 + choose(world.process->threads.count);
    bool alone = stepper && choose(2);
    VEC_EACH (thread, &world.process->threads) {
        if ((*thread)->tid == stepper || !alone)
            resume(*thread, (*thread)->tid == stepper ? WANT_STEP : WANT_CONTINUE);
    }
    await();
}

static void resume_non_stop(struct thread *thread, bool all)
{
    if (!world.views[thread->tid].held) {
        if (!all)
            control_run(thread, (struct run_request){.want = WANT_HALT});
        return;
    }
    if (world.views[thread->tid].at_hit)
        carry_past_hit(thread);
    resume(thread, all || choose(2) ? WANT_CONTINUE : WANT_STEP);
}

/* With `all`, the client wants every thread to get on. */
static void client_move(bool all)
{
    pump();
    if (world.control.policy.non_stop)
        resume_non_stop(world.process->threads.items[choose(world.process->threads.count)], all);
    else if (!world.waiting)
        resume_all_stop(all);
    else if (!all && !choose(4))
        control_interrupt(&world.control);
    pump();
}

static bool any_thread_runs(void)
{
    for (uint64_t tid = 1; tid <= scripted_thread_count(); tid++) {
        if (scripted_is_running(tid))
            return true;
    }
    return false;
}

/* On Mach a new thread runs at once, so one that appears while a trap is out can miss it under any debugger. */
static bool breakpoints_are_in(void)
{
    const uint64_t places[] = {world.places.first, world.places.second, world.places.jump};
    for (size_t i = 0; i < COUNT(places); i++) {
        uint32_t shown;
        uint32_t actual;
        process_read(world.process, places[i], &shown, sizeof shown);
        target_read(SCRIPTED_PID, places[i], &actual, sizeof actual);
        if ((uint8_t)(shown ^ actual) == 0 && (world.process->arch->cpu == CPU_X86_64 || shown == actual))
            return false;
    }
    return true;
}

static void random_move(void)
{
    uint64_t tid = 1 + choose(scripted_thread_count());
    uint64_t move = choose(100);
    if (move < 60)
        scripted_turn(tid);
    else if (move < 80)
        pump();
    else if (move < 95)
        client_move(false);
    else if (move < 99)
        scripted_send_signal(tid, choose(2) ? SIGNAL_PASSED : SIGNAL_REPORTED);
    else if (any_thread_runs() && breakpoints_are_in())
        scripted_add_thread();
}

static void run_fairly(int rounds)
{
    for (int round = 0; round < rounds && !world.fault; round++) {
        if (world.attended)
            client_move(true);
        pump();
        for (uint64_t tid = 1; tid <= scripted_thread_count(); tid++)
            scripted_turn(tid);
    }
    pump();
}

static void expect_progress(int rounds)
{
    uint64_t before[SCRIPTED_THREADS_MAX + 1];
    for (uint64_t tid = 1; tid <= scripted_thread_count(); tid++)
        before[tid] = scripted_count(tid, 2);
    for (uint64_t tid = 1; tid <= scripted_thread_count(); tid++) {
        for (int round = 0; round < rounds && scripted_count(tid, 2) == before[tid]; round++)
            run_fairly(1);
        expect(scripted_count(tid, 2) > before[tid], "a thread was left stopped");
    }
}

static void begin(uint64_t seed)
{
    static const uint64_t scratch_places[] = {0, 0x2000, 0x7000000000};
    memset(&world, 0, sizeof world);
    world.random = seed;
    struct scripted_setup setup = {.cpu = choose(2) ? CPU_ARM64 : CPU_X86_64, .before_instruction = before_instruction};
    setup.like_mach = setup.cpu == CPU_ARM64 && choose(2);
    setup.scratch = scratch_places[choose(COUNT(scratch_places))];
    setup.threads = 1 + choose(4);
    world.places = scripted_begin(setup);

    control_open(&world.control, (struct control_listener){.report = on_report});
    struct control_policy *policy = &world.control.policy;
    policy->non_stop = !choose(3);
    policy->hears_all_threads = !policy->non_stop && choose(2);
    policy->keeps_late_interrupt = !policy->hears_all_threads;
    policy->passed[SIGNAL_PASSED] = true;
    control_attach(&world.control, SCRIPTED_PID, NULL);
    pump();
    world.attended = true;
    set_breakpoint();
    hook_add(world.process, world.places.second, (struct hook){count_lap, NULL}, NULL);
    hook_add(world.process, world.places.jump, (struct hook){count_lap, &world}, NULL);
    if (policy->hears_all_threads) {
        static const uint8_t always[] = {OP_CONST8, 1, OP_END};
        filter_set(world.process, world.places.first, "1", (struct bytecode){memcpy(xcalloc(3, 1), always, 3), 3},
                   NULL);
    }
}

/* Signals that the client heard of are its own to hand back, except the one that each thread is still stopped at. */
static int signals_kept_by_client(void)
{
    int kept = 0;
    VEC_EACH (thread, &world.process->threads)
        kept += world.views[(*thread)->tid].owed_signals - ((*thread)->last_stop.kind == STOP_SIGNAL);
    return kept;
}

static void end(void)
{
    int kept = signals_kept_by_client();
    world.attended = false;
    if (choose(2)) {
        control_detach(world.process);
    } else {
        control_client_lost(&world.control);
        run_fairly((int)choose(8));
        control_release_all(&world.control);
    }
    run_fairly(8);
    expect(!world.process && !world.control.processes.count, "the process was not released");
    expect_progress(100);
    expect(scripted_signals_missing() == kept, "a signal was lost or doubled");
    control_close(&world.control);
}

TEST(no_order_of_events_loses_a_hit_a_signal_or_a_thread)
{
    uint64_t seeds = getenv("RSPD_FULL") ? 100 * QUICK_SEEDS : QUICK_SEEDS;
    uint64_t hits = 0;
    for (uint64_t seed = 0; seed < seeds; seed++) {
        begin(seed);
        for (int move = 0; move < MOVES && !world.fault; move++)
            random_move();
        if (choose(2))
            expect_progress(2000);
        pump();
        hits += world.views[1].next_hit / STOP_EVERY;
        end();
        char name[32];
        snprintf(name, sizeof name, "seed %llu", (unsigned long long)seed);
        const char *fault = world.fault ? world.fault : scripted_harm();
        REQUIRE(CHECK_TEXT(name, fault ? fault : "", ""));
    }
    CHECK(hits > seeds);
}
