/* Judging hot conditions inside the program. A site's trap gives way to a jump while all is plain sailing, and the
 * journal brings the trap back as soon as anything else touches those bytes. A thread that stops in a trampoline is
 * taken out before anything else happens, so nothing else ever sees one. */
#include "control/patching.h"

#include "arch/trampoline/assembler.h"

enum {
    HOT_HITS = 100,
    COMPILED_MAX = 1024,
    /* More wasted traps than this in a second, and the jump does no good. */
    WASTE_MAX = 200,
    WASTE_PERIOD_MS = 1000,
};

static void free_spot(struct hot_spot *spot)
{
    buf_free(&spot->identity);
    free(spot->refusal);
    free(spot);
}

void patching_free(struct patching *patching)
{
    if (!patching)
        return;
    size_t position = 0;
    for (struct hot_spot *spot; (spot = map_next(&patching->current, &position));) {
        if (!spot->jump)
            free_spot(spot);
    }
    VEC_EACH (spot, &patching->compiled)
        free_spot(*spot);
    map_free(&patching->current);
    VEC_FREE(&patching->compiled);
    VEC_FREE(&patching->allocations);
    free(patching);
}

static void put_code(struct buf *identity, const struct bytecode *code)
{
    buf_put_le(identity, 4, code->len);
    buf_put(identity, code->bytes, code->len);
}

/* To a filter that has been cleared and set again, and counts from nothing. */
static void hand_over_counters(const struct process *process, const struct hot_spot *spot, struct filter *filter)
{
    if (!filter || !spot->counters || filter->counters == spot->counters)
        return;
    uint64_t hits = filter_hits(process, filter);
    filter->counters = spot->counters;
    filter->own_hits += hits - filter_hits(process, filter);
}

static struct hot_spot *spot_of(struct process *process, const struct site *site)
{
    struct space *space = process->state->space;
    if (!space->patching)
        space->patching = xcalloc(1, sizeof *space->patching);

    struct site_conditions conditions = patch_conditions_of(process, site);
    struct buf identity = {0};
    buf_put_zeros(&identity, TRAMPOLINE_JUMP_MAX + INSTRUCTION_MAX);
    process_read(process, site->address, identity.data, identity.len);
    put_code(&identity, conditions.filter ? conditions.filter : &(struct bytecode){0});
    for (size_t i = 0; i < conditions.count; i++)
        put_code(&identity, &conditions.conditions[i]);
    for (size_t i = 0; i < conditions.traced_count; i++)
        put_code(&identity, conditions.traced[i]);
    buf_put_le(&identity, 8, conditions.recorded ? site_recording(site)->serial : conditions.captured.serial);

    struct hot_spot *spot = map_get(&space->patching->current, site->address);
    if (spot && spot->identity.len == identity.len && memcmp(spot->identity.data, identity.data, identity.len) == 0) {
        hand_over_counters(process, spot, site_filter(site));
        buf_free(&identity);
        return spot;
    }
    if (spot && !spot->jump)
        free_spot(spot);
    spot = xcalloc(1, sizeof *spot);
    *spot = (struct hot_spot){.address = site->address, .identity = identity};
    map_put(&space->patching->current, site->address, spot);
    return spot;
}

/* Why the site must be a trap for now, or null. */
static const char *obstacle(const struct process *process, const struct site *site, const struct hot_spot *spot)
{
    const struct space *space = process->state->space;
    size_t next = space_position(space, site->address) + 1;
    if (process->control->forbids_patching)
        return "patching is off";
    if (process->state->watches.count)
        return "a watchpoint or hardware breakpoint is set";
    if (process->info.general_is_read_only || !process->info.has_hardware_step)
        return "rspd lacks full control of this program's registers";
    if (site->sequence == SEQUENCE_INSIDE)
        return "it is in a restartable sequence";
    if (space->users.count > 1)
        return "another process shares the memory";
    if (site_filter(site) && site_action(site, ACTION_TRACE | ACTION_RECORD))
        return "a monitor condition shares the address with a tracepoint or a recording";
    if (patch_ring_of(process, site) && ring_is_jammed(patch_ring_of(process, site)))
        return "a thread has never finished writing down a hit";
    if (site_action(site, ~(unsigned)(ACTION_FILTER | ACTION_REPORT | ACTION_TRACE | ACTION_RECORD)))
        return "rspd has a breakpoint of its own there";
    if (spot->jump && next < space->sites.count &&
        space->sites.items[next]->address - site->address < spot->jump->trampoline.covered)
        return "the jump would cover another breakpoint";
    return NULL;
}

/* A thread that is stepped must find the program's own instructions, and one that comes back to a hit that has been
 * judged must find the trap. */
static bool is_plain_sailing(const struct process *process, uint64_t address)
{
    VEC_EACH (thread, &process->threads) {
        if (thread_is_stepped(*thread) || judged_comes_back(*thread, address))
            return false;
    }
    return true;
}

static void compile(struct thread *thread, const struct site *site, struct hot_spot *spot)
{
    struct patching *patching = thread->process->state->space->patching;
    struct error err;
    if (patching->compiled.count == COMPILED_MAX)
        error_set(&err, ERROR_LIMIT, "%d conditions have been compiled into this process already", COMPILED_MAX);
    else
        spot->jump = patch_build(thread, site, &spot->counters, &err);
    if (!spot->jump) {
        spot->refusal = xstrdup(err.text);
        return;
    }
    VEC_PUSH(&patching->compiled, spot);
}

static void publish_own_hits(struct process *process, const struct filter *filter)
{
    if (filter && filter->counters)
        target_write(process->pid, filter->counters + COUNTERS_ELSEWHERE, &filter->own_hits, 8, NULL);
}

bool patching_takes_hit(struct thread *thread, const struct site *site)
{
    struct process *process = thread->process;
    struct site_conditions conditions = patch_conditions_of(process, site);
    bool is_traced = (conditions.traced_count || conditions.captured.serial) && process == process->control->traced;
    if (!is_traced &&
        ((!conditions.filter && !conditions.count && !conditions.recorded) || !process_is_attended(process)))
        return false;
    struct hot_spot *spot = spot_of(process, site);
    if (spot->refusal || obstacle(process, site, spot) || ++spot->hits < HOT_HITS ||
        !is_plain_sailing(process, site->address) || (!spot->jump && site->sequence == SEQUENCE_UNKNOWN))
        return false;
    spot->hits = HOT_HITS;
    if (!spot->jump)
        compile(thread, site, spot);
    if (!spot->jump || obstacle(process, site, spot))
        return false;
    publish_own_hits(process, site_filter(site));
    struct error err;
    if (!journal_apply_jump(process->pid, spot->jump, &err))
        spot->refusal = xstrdup(err.text);
    return !spot->refusal;
}

void patching_withdraw(struct process *process)
{
    journal_withdraw_jumps(process->pid, 0, SIZE_MAX);
}

static void withdraw(const struct process *process, const struct hot_spot *spot)
{
    journal_withdraw_jumps(process->pid, spot->address, 1);
}

static void note_waste(const struct process *process, struct hot_spot *spot, const char *cause)
{
    if (now_ms() - spot->waste_start_ms > WASTE_PERIOD_MS) {
        spot->waste_start_ms = now_ms();
        spot->waste = 0;
    }
    if (++spot->waste <= WASTE_MAX || spot->refusal)
        return;
    spot->refusal = xstrdup(cause);
    withdraw(process, spot);
}

/* Sets *pc if the thread's space has any trampolines. */
static const struct patching *patching_around(struct thread *thread, uint64_t *pc)
{
    const struct patching *patching = thread->process->state->space->patching;
    return patching && patching->compiled.count && thread_pc(thread, pc) ? patching : NULL;
}

/* The captures outlast a site, and a recording's tape does not. */
static void void_ticket(struct process *process, const struct hot_spot *spot, uint64_t ticket)
{
    struct ring *ring = &process->state->space->captures;
    if (ring->address != spot->counters)
        ring = patch_ring_of(process, site_find(process, spot->address));
    if (!ring || ring->address != spot->counters)
        return;
    ring_void_ticket(ring, ticket);
    if (ring_is_jammed(ring))
        withdraw(process, spot);
}

/* Finishes a hit that the trampoline has begun. */
static void take_over_hit(struct thread *thread, struct hot_spot *spot, struct trampoline_exit exit, bool has_given_up)
{
    struct process *process = thread->process;
    const struct site *site = site_find(process, spot->address);
    const struct filter *filter = site_filter(site);
    if (exit.progress == HIT_COUNTED)
        void_ticket(process, spot, exit.count);
    if (exit.progress == HIT_BEHIND || (exit.progress == HIT_AHEAD && !has_given_up) || !site_is_live(site))
        return;
    if (exit.progress == HIT_JUDGED) {
        judged_note(thread, spot->address, false);
        return;
    }
    uint64_t number = 0;
    if (exit.progress == HIT_COUNTED && filter && filter->counters == spot->counters)
        number = bytecode_uses_hits(&filter->code) ? exit.count + filter->own_hits : filter_hits(process, filter);
    bool collects = site_action(site, ACTION_TRACE | ACTION_RECORD);
    judge_hit(thread, spot->address, number);
    if (has_given_up && !thread->state->pending.count && !collects)
        note_waste(process, spot, "too many of its hits need rspd, though they do not stop");
}

static void take_out(struct thread *thread, struct hot_spot *spot, struct target_event *event)
{
    struct process *process = thread->process;
    const struct trampoline *trampoline = &spot->jump->trampoline;
    struct trampoline_exit exit;
    if (!trampoline_leave(trampoline, &process->program.memory, thread_edit_general(thread), &exit))
        return;
    thread_flush(thread);
    if (event->kind == EVENT_HALTED) {
        thread_pc(thread, &thread->state->taken_out_at);
        thread->state->expects_late_trap |= exit.is_at_trap;
    }

    /* A fault of the program's own is made to happen again in its own code. */
    bool is_fault = event->kind == EVENT_SIGNAL && event->is_fault;
    bool has_given_up = event->kind == EVENT_TRAP || is_fault;
    if (is_fault || (event->kind == EVENT_SIGNAL && event->signal == SIGNAL_TRAP))
        withdraw(process, spot);
    if (has_given_up)
        event->kind = EVENT_HALTED;
    if (is_fault && exit.progress == HIT_BEHIND)
        note_waste(process, spot, "an instruction that the jump would cover keeps faulting");
    take_over_hit(thread, spot, exit, has_given_up);
}

void patching_on_event(struct thread *thread, struct target_event *event)
{
    struct thread_state *state = thread->state;
    uint64_t pc;
    const struct patching *patching = patching_around(thread, &pc);
    if (!patching)
        return;
    bool is_trap = event->kind == EVENT_TRAP;
    /* If the fault is not a late one, dropping it only makes it happen again. */
    bool was_overtaken = pc == state->taken_out_at && event->kind == EVENT_SIGNAL && event->is_fault;
    if (event->kind != EVENT_HALTED)
        state->taken_out_at = 0;
    if (was_overtaken) {
        event->kind = EVENT_HALTED;
        return;
    }

    uint64_t address = pc - thread->process->arch->trap_pc_advance;
    VEC_EACH (entry, &patching->compiled) {
        struct hot_spot *spot = *entry;
        const struct jump *jump = spot->jump;
        if (trampoline_holds(&jump->trampoline, pc)) {
            take_out(thread, spot, event);
            return;
        }
        if (is_trap && trampoline_guards(&jump->trampoline, address) &&
            (jump->is_applied ||
             (jump->changed_at > state->heard_at && !site_needs_trap(site_find(thread->process, address))))) {
            arch_set_pc(thread->process->arch, thread_edit_general(thread), address);
            event->kind = EVENT_HALTED;
            note_waste(thread->process, spot, "the program branches to an instruction that the jump would cover");
            return;
        }
    }
}

void patching_before_resume(struct thread *thread, struct resume how)
{
    uint64_t pc;
    const struct patching *patching = patching_around(thread, &pc);
    for (size_t i = 0; patching && i < patching->compiled.count; i++) {
        struct hot_spot *spot = patching->compiled.items[i];
        const struct trampoline *trampoline = &spot->jump->trampoline;
        if (!spot->jump->is_applied)
            continue;
        bool is_guarded = trampoline_guards(trampoline, pc);
        if (judged_comes_back(thread, spot->address) || (how.step && (is_guarded || pc == spot->address)))
            withdraw(thread->process, spot);
        else if (is_guarded && how.signal)
            spot->waste--; /* the handler's return will trap, through no fault of the jump's */
        else if (is_guarded)
            arch_set_pc(trampoline->arch, thread_edit_general(thread), trampoline_copy_of(trampoline, pc));
    }
}

void patching_release(struct process *process)
{
    struct patching *patching = process->state->space->patching;
    patching_withdraw(process);
    if (!patching || !process->threads.count)
        return;
    VEC_EACH (thread, &process->threads) {
        if (!thread_is_at_rest(*thread))
            return;
    }
    VEC_EACH (spot, &patching->compiled) {
        if ((*spot)->jump->is_applied)
            return;
    }
    VEC_EACH (allocation, &patching->allocations)
        target_deallocate(process->pid, process->threads.items[0]->tid, allocation->address, allocation->size, NULL);
    patching->allocations.count = 0;
}

uint64_t filter_hits(const struct process *process, const struct filter *filter)
{
    uint64_t words[COUNTERS_SIZE / 8], hits = filter->own_hits;
    if (!filter->counters || target_read(process->pid, filter->counters, words, sizeof words) != sizeof words)
        return hits;
    for (size_t i = 0; i < COUNT(words); i += COUNTERS_LINE / 8)
        hits += words[i];
    return hits;
}

uint64_t filter_count_hit(struct process *process, struct filter *filter)
{
    filter->own_hits++;
    publish_own_hits(process, filter);
    return filter_hits(process, filter);
}

void control_set_patching(struct control *control, bool is_allowed)
{
    control->forbids_patching = !is_allowed;
    VEC_EACH (process, &control->processes) {
        if (!is_allowed)
            patching_withdraw(*process);
    }
}

bool patching_next_state(const struct process *process, uint64_t *position, struct patch_state *state)
{
    const struct space *space = process->state->space;
    const struct hot_spot *spot = NULL, *other;
    for (size_t at = 0; space->patching && (other = map_next(&space->patching->current, &at));) {
        if (other->address >= *position && (!spot || other->address < spot->address))
            spot = other;
    }
    if (!spot)
        return false;
    const struct site *site = site_find(process, spot->address);
    const char *reason = spot->refusal ? spot->refusal : site ? obstacle(process, site, spot) : NULL;
    *state = (struct patch_state){spot->address, spot->jump && !reason, reason};
    *position = spot->address + 1;
    return true;
}
