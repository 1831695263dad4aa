/* Run control under random orders of events and requests. The program's own counters are the truth: each thread must
 * be reported at `first` for every third count and no other, and each hook and watchpoint must fire once a lap,
 * in every process, across forks and execs. */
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
    bool is_followed; /* its process has all the breakpoints, as far as the client knows */
    bool held;        /* it believes that the thread is stopped */
    bool at_hit;      /* reported at the breakpoint, and not yet past it */
    uint64_t next_hit, next_write;
    uint64_t laps[2];   /* that the two hooks saw */
    uint64_t step_from; /* pc, if it was last resumed for a single step */
    int owed_signals;   /* reported, and not yet handed back */
};

static struct {
    struct control control;
    struct scripted_places places;
    struct view views[SCRIPTED_THREADS_MAX + 1];
    uint64_t random;
    bool waiting, attended, watches, has_family, has_execed, is_interrupting;
    int breakpoint_is_out_of; /* a pid */
    const char *fault;
} world;

static struct {
    uint64_t hits, writes, forks, execs;
} reported;

/* Declares `thread`: each that the client can see. */
#define EACH_THREAD(thread)                                                                                            \
    for (uint64_t tid_ = 1; tid_ <= scripted_thread_count(); tid_++)                                                   \
        for (struct thread *thread = seen_thread(tid_); thread; thread = NULL)

static struct thread *seen_thread(uint64_t tid)
{
    const struct process *process = control_find_process(&world.control, scripted_pid_of(tid));
    return process ? process_find_thread(process, tid) : NULL;
}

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
    if (!world.attended || !world.views[scripted_pid_of(tid)].is_followed)
        return;
    expect(!view->held, "a thread ran against the client's wish");
    expect(counter != 0 || scripted_count(tid, 0) < view->next_hit || scripted_count(tid, 0) % STOP_EVERY,
           "a hit was lost");
    expect(counter != 1 || scripted_count(tid, 1) < view->laps[0], "a hook was missed");
    expect(counter != 2 || !world.watches || scripted_count(tid, 2) == view->next_write, "a write was lost");
}

static bool count_lap(void *context, struct thread *thread, struct stop *stop UNUSED)
{
    size_t hook = context != NULL;
    /* At the jump, this lap is already counted. */
    expect(counter_of(thread, 1) == world.views[thread->tid].laps[hook]++ + hook, "a hook was missed or ran twice");
    return false;
}

/* The condition is: counter[0] % STOP_EVERY == 0 */
static void set_breakpoint(struct process *process)
{
    static const uint8_t code[] = {OP_REG, 0, 0, OP_CONST8, STOP_EVERY, OP_REM_UNSIGNED, OP_LOG_NOT, OP_END};
    struct breakpoint breakpoint = {.address = world.places.first};
    VEC_PUSH(&breakpoint.conditions.list, (struct bytecode){memcpy(xcalloc(sizeof code, 1), code, sizeof code), 8});
    expect(breakpoint_set(process, &breakpoint, NULL), "the breakpoint was refused");
}

/* What a child does not inherit. */
static void follow(struct process *process)
{
    static const uint8_t always[] = {OP_CONST8, 1, OP_END};
    world.views[process->pid].is_followed = true;
    hook_add(process, world.places.second, (struct hook){count_lap, NULL}, NULL);
    hook_add(process, world.places.jump, (struct hook){count_lap, &world}, NULL);
    if (world.control.policy.hears_all_threads)
        filter_set(process, world.places.first, false, "1", (struct bytecode){memcpy(xcalloc(3, 1), always, 3), 3},
                   (struct untyped_symbols){0}, NULL);
}

static void follow_new_program(struct process *process)
{
    follow(process);
    set_breakpoint(process);
    if (world.watches)
        expect(watchpoint_set(process, (struct debug_slot){SCRIPTED_WATCHED, 8, WATCH_WRITE}, NULL), "no watchpoint");
}

/* The child stands at the third instruction. */
static void note_fork(int pid)
{
    struct process *child = control_find_process(&world.control, pid);
    uint64_t lap = scripted_count((uint64_t)pid, 2);
    reported.forks++;
    if (choose(2)) {
        control_detach(child);
        return;
    }
    world.views[pid] = (struct view){
        .held = true, .next_hit = (lap / STOP_EVERY + 1) * STOP_EVERY, .next_write = lap, .laps = {lap + 1, lap}};
    follow(child);
}

/* What a client's own displaced step amounts to. */
static void carry_past(struct thread *thread, int counter, uint64_t next)
{
    union general_regs regs = *thread_general(thread, NULL);
    ++*scripted_counter(&regs, counter);
    arch_set_pc(thread->process->arch, &regs, next);
    thread_write_general(thread, &regs, NULL);
    world.views[thread->tid].at_hit = false;
}

static void note_write(struct thread *thread)
{
    if (thread->process->arch->watch_fires_before)
        carry_past(thread, 2, world.places.jump);
    expect(counter_of(thread, 2) == ++world.views[thread->tid].next_write, "a write was false or doubled");
    reported.writes++;
}

static void note_stop(struct thread *thread)
{
    struct view *view = &world.views[thread->tid];
    const struct stop *stop = &thread->last_stop;
    if (stop->kind == STOP_EXEC) {
        *view = (struct view){0};
        follow_new_program(thread->process);
        reported.execs++;
    }
    view->held = true;
    view->owed_signals += stop->kind == STOP_SIGNAL;
    expect(stop->kind != STOP_SIGNAL || stop->signal != SIGNAL_TRAP, "our own trap was taken for the program's");
    expect(!scripted_is_running(thread->tid), "a thread that was reported stopped is running");
    uint64_t pc = arch_pc(thread->process->arch, thread_general(thread, NULL));
    expect(pc - world.places.first < 0x100, "the client saw a scratch address");
    if (world.control.policy.non_stop && (stop->kind == STOP_HALTED || stop->kind == STOP_INTERRUPTED))
        expect(!view->step_from || pc == view->step_from, "a step that had run was reported as a halt");
    world.is_interrupting &= stop->kind != STOP_INTERRUPTED;
    if (stop->kind == STOP_BREAKPOINT) {
        expect(pc == world.places.first && counter_of(thread, 0) == view->next_hit, "a hit was false or doubled");
        view->next_hit += STOP_EVERY;
        view->at_hit = true;
        reported.hits++;
    }
    view->at_hit = view->at_hit && pc == world.places.first;
    if (stop->kind == STOP_WATCHPOINT)
        note_write(thread);
    if (stop->kind == STOP_FORK)
        note_fork(stop->child);
}

static void on_report(void *context UNUSED, const struct stop *stop)
{
    if (stop->kind == STOP_DETACHED)
        return;
    expect(stop->answers_request || world.control.policy.non_stop || world.waiting, "a report came unasked");
    world.waiting = false;
    EACH_THREAD (thread) {
        bool is_news = !world.views[thread->tid].held || thread->tid == stop->tid;
        if (is_news && (!world.control.policy.non_stop || stop->answers_request || thread->tid == stop->tid))
            note_stop(thread);
    }
}

static void pump(void)
{
    for (int i = 0; control_pump(&world.control); i++)
        expect(i < 8, "control spins with nothing happening");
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
    bool is_single_step = want == WANT_STEP && !request.range_end;
    view->step_from = is_single_step ? arch_pc(thread->process->arch, thread_general(thread, NULL)) : 0;
    view->owed_signals -= hands_back;
    view->held = false;
    control_run(thread, request);
}

static void await(void)
{
    world.waiting = true;
    control_await(&world.control);
}

static struct thread *any_thread(void)
{
    for (;;) {
        struct thread *thread = seen_thread(1 + choose(scripted_thread_count()));
        if (thread)
            return thread;
    }
}

static void resume_all_stop(bool all)
{
    if (world.breakpoint_is_out_of)
        set_breakpoint(control_find_process(&world.control, world.breakpoint_is_out_of));
    world.breakpoint_is_out_of = 0;
    EACH_THREAD (thread) {
        if (!world.views[thread->tid].at_hit)
            continue;
        if (choose(2)) {
            carry_past(thread, 0, world.places.second);
            continue;
        }
        breakpoint_clear(thread->process, world.places.first, false, NULL);
        world.breakpoint_is_out_of = thread->process->pid;
        resume(thread, WANT_STEP);
        await();
        return;
    }
    const struct thread *stepper = all || choose(2) ? NULL : any_thread();
    bool alone = stepper && choose(2);
    EACH_THREAD (thread) {
        if (thread == stepper || !alone)
            resume(thread, thread == stepper ? WANT_STEP : WANT_CONTINUE);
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
        carry_past(thread, 0, world.places.second);
    resume(thread, all || choose(2) ? WANT_CONTINUE : WANT_STEP);
}

/* With `all`, the client wants every thread to get on. */
static void client_move(bool all)
{
    pump();
    if (world.control.policy.non_stop && !all && !choose(16)) {
        world.is_interrupting = true;
        control_interrupt(&world.control);
    } else if (world.control.policy.non_stop) {
        resume_non_stop(any_thread(), all);
    } else if (!world.waiting) {
        resume_all_stop(all);
    } else if (!all && !choose(4)) {
        control_interrupt(&world.control);
    }
    pump();
}

/* On Mach a new thread runs at once, so one that appears while a trap is out can miss it under any debugger. */
static bool breakpoints_are_in(struct process *process)
{
    const uint64_t places[] = {world.places.first, world.places.second, world.places.jump};
    for (size_t i = 0; i < COUNT(places); i++) {
        uint32_t shown;
        uint32_t actual;
        process_read(process, places[i], &shown, sizeof shown);
        target_read(process->pid, places[i], &actual, sizeof actual);
        if ((uint8_t)(shown ^ actual) == 0 && (process->arch->cpu == CPU_X86_64 || shown == actual))
            return false;
    }
    return true;
}

static void exec_unannounced(uint64_t tid)
{
    int pid = scripted_pid_of(tid);
    uint64_t laps = scripted_count(tid, 0);
    scripted_exec(tid);
    if (scripted_count(tid, 0) == laps)
        return;
    world.views[pid] = (struct view){0};
    world.has_execed = true;
}

static void random_move(void)
{
    uint64_t tid = 1 + choose(scripted_thread_count());
    uint64_t move = choose(100);
    struct thread *thread = seen_thread(tid);
    if (world.has_family && !choose(8))
        (choose(4) ? scripted_fork : exec_unannounced)(tid);
    else if (move < 60)
        scripted_turn(tid);
    else if (move < 80)
        pump();
    else if (move < 95)
        client_move(false);
    else if (move < 99 && thread)
        scripted_send_signal(tid, choose(2) ? SIGNAL_PASSED : SIGNAL_REPORTED);
    else if (thread && scripted_is_running(tid) && breakpoints_are_in(thread->process))
        scripted_add_thread(thread->process->pid);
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
        if (!scripted_pid_of(tid))
            continue;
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
    world.watches = !choose(3);
    world.has_family = choose(2);
    world.places = scripted_begin(setup);

    control_open(&world.control, (struct control_listener){.report = on_report});
    struct control_policy *policy = &world.control.policy;
    policy->non_stop = !choose(3);
    policy->hears_all_threads = !policy->non_stop && choose(2);
    policy->keeps_late_interrupt = !policy->hears_all_threads;
    policy->passed[SIGNAL_PASSED] = true;
    policy->hears_forks = choose(4);
    policy->hears_execs = true;
    for (uint64_t count = 1 + !choose(3); count > 0; count--) {
        int pid = scripted_add_process(1 + choose(4 / count));
        control_attach(&world.control, pid, NULL);
        pump();
        follow_new_program(control_find_process(&world.control, pid));
    }
    world.attended = true;
}

/* Signals that the client heard of are its own to hand back, except the one that each thread is still stopped at. */
static int signals_kept_by_client(void)
{
    int kept = 0;
    EACH_THREAD (thread)
        kept += world.views[thread->tid].owed_signals - (thread->last_stop.kind == STOP_SIGNAL);
    return kept;
}

static void end(void)
{
    int kept = signals_kept_by_client();
    world.attended = false;
    if (choose(2)) {
        for (struct process *process; (process = control_first_process(&world.control));)
            control_detach(process);
    } else {
        control_client_lost(&world.control);
        run_fairly((int)choose(8));
        control_release_all(&world.control);
    }
    run_fairly(8);
    expect(!world.control.processes.count, "a process was not released");
    expect_progress(100);
    /* An exec takes with it the signals of the threads that it ends. */
    expect(scripted_signals_missing() == kept || (world.has_execed && scripted_signals_missing() > kept),
           "a signal was lost or doubled");
    control_close(&world.control);
}

TEST(no_order_of_events_loses_a_hit_a_signal_or_a_thread)
{
    uint64_t seeds = getenv("RSPD_FULL") ? 100 * QUICK_SEEDS : QUICK_SEEDS;
    for (uint64_t seed = 0; seed < seeds; seed++) {
        begin(seed);
        for (int move = 0; move < MOVES && !world.fault; move++)
            random_move();
        if (choose(2)) {
            expect_progress(2000);
            expect(!world.is_interrupting, "a ^C was lost");
        }
        pump();
        end();
        char name[32];
        snprintf(name, sizeof name, "seed %llu", (unsigned long long)seed);
        const char *fault = world.fault ? world.fault : scripted_harm();
        REQUIRE(CHECK_TEXT(name, fault ? fault : "", ""));
    }
    CHECK(reported.hits > seeds && reported.writes > seeds);
    CHECK(reported.forks > seeds / 20 && reported.execs > seeds / 20);
}
