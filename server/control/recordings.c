#include "control/recordings.h"

#include "control/internal.h"

bool recording_clear(struct process *process, uint64_t address)
{
    struct site *site = site_find(process, arch_code_address(process->arch, address));
    return site_remove(process, site, site_action(site, ACTION_RECORD));
}

const struct recording *recording_start(struct process *process, uint64_t address, struct cursor text,
                                        struct bytecode code, struct error *err)
{
    unsigned kind = arch_trap_kind(process->arch, &process->program.memory, address);
    size_t count = 0;
    recording_clear(process, address);
    VEC_EACH (site, &process->state->space->sites)
        count += site_recording(*site) != NULL;
    if (count == RECORDINGS_MAX) {
        free(code.bytes);
        error_set(err, ERROR_LIMIT, "%d addresses are being recorded already", RECORDINGS_MAX);
        return NULL;
    }
    struct recording *recording = xcalloc(1, sizeof *recording);
    recording->address = arch_code_address(process->arch, address);
    recording->serial = ++process->control->clock;
    recording->text = xstrndup((const char *)text.at, cursor_left(&text));
    recording->code = code;
    struct action action = {ACTION_RECORD, process, .recording = recording};
    return site_add(process, recording->address, kind, action, err) ? recording : NULL;
}

const struct recording *recording_next(struct process *process, uint64_t *position)
{
    const struct action *action = space_next_action(process->state->space, ACTION_RECORD, position);
    if (action)
        recording_catch_up(action->recording);
    return action ? action->recording : NULL;
}
