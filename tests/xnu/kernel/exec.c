/* Starting a program, after exec_mach_imgact and exec_copyout_strings of bsd/kern/kern_exec.c. */
#include "loader.h"

#include <sys/event.h>

enum {
    ARG_LIMIT = 256 << 10
};

static int open_program(const char *path, cpu_type_t preferred, struct macho **program)
{
    const struct machine *machine = settings.machine;
    for (size_t i = 0; i < COUNT(machines); i++)
        if (machines[i]->type == preferred)
            machine = machines[i];
    if (!strcmp(path, own_path()))
        return macho_open_built_in(BUILT_IN_IDLE, machine, program);
    if (access(path, X_OK))
        return errno;
    int error = macho_open(path, machine, preferred != CPU_TYPE_ANY, program);
    if (!error && ((*program)->type != MH_EXECUTE || !(*program)->entry)) {
        error = (*program)->type == MH_EXECUTE ? EBADEXEC : ENOEXEC;
        macho_release(*program);
    }
    return error;
}

struct strings {
    char *bytes;
    size_t size;
};

static int append_all(struct strings *strings, char *const list[])
{
    int count = 0;
    for (; list && list[count]; count++) {
        size_t size = strlen(list[count]) + 1;
        strings->bytes = reallocate(strings->bytes, strings->size + size);
        memcpy(strings->bytes + strings->size, list[count], size);
        strings->size += size;
    }
    return count;
}

/* From sp up: the program's header, argc, then argv, envp and apple, each ending in null, then their strings. */
static uint64_t build_stack(struct task *task, uint64_t header, const struct strings *strings, const int counts[3])
{
    const struct machine *machine = task->machine;
    uint64_t bottom = machine->stack_top - machine->stack_size;
    struct region *guard =
        vm_enter(&task->map, bottom - machine->stack_size, machine->stack_size, VM_PROT_NONE, VM_MEMORY_STACK);
    if (!guard)
        return 0;
    guard->maximum = VM_PROT_NONE;
    if (!vm_enter(&task->map, bottom, machine->stack_size, PROT_RW, VM_MEMORY_STACK))
        return 0;

    uint64_t text = machine->stack_top - strings->size, offset = 0;
    uint64_t sp = ROUND_DOWN(text - (uint64_t)(5 + counts[0] + counts[1] + counts[2]) * machine->word, 16);
    uint64_t slot = sp + 2 * machine->word;
    copyout(&task->map, text, strings->bytes, strings->size);
    copyout(&task->map, sp, &header, machine->word);
    copyout(&task->map, sp + machine->word, &counts[0], sizeof counts[0]);
    for (int list = 0; list < 3; list++, slot += machine->word) {
        for (int i = 0; i < counts[list]; i++, slot += machine->word) {
            copyout(&task->map, slot, &(uint64_t){text + offset}, machine->word);
            offset += strlen(strings->bytes + offset) + 1;
        }
    }
    return sp;
}

/* XNU does not slide a program when asked not to. The model slides it by a fixed amount, so that a debugger which
 * forgets slides always shows. */
static uint64_t choose_slide(const struct proc *proc, const struct macho *program)
{
    if (!(program->flags & MH_PIE))
        return 0;
    uint64_t pages =
        proc->no_aslr ? 0 : scramble(settings.seed << 32 ^ (uint64_t)proc->pid << 8 ^ proc->exec_count) % 0x100;
    return (pages + 4) * 0x4000;
}

/* exec_handle_sugid and ipc_task_reset, which spares the ports that root has set. */
static void apply_exec_policy(struct proc *proc, struct task *task)
{
    proc->traits |= settings.exec_traits;
    for (unsigned type = 1; type < EXC_TYPES_COUNT && proc->traits & TRAIT_RESETS_PORTS; type++) {
        struct exception_action *action = &task->actions[type];
        if (action->port && (action->port->kind == PORT_GUEST || settings.lacks & LACKS_ROOT))
            action->port = NULL;
    }
}

/* execsigs, fdt_exec and proc_exec_switch_task: the pid, tracing and exception ports stay; the task is new. */
static void switch_task(struct proc *proc, struct task *task, const struct thread *caller)
{
    if (caller) {
        apply_exec_policy(proc, task);
        task->threads->mask = caller->mask;
        task->threads->pending = caller->pending;
        task->threads->signal_ast = true;
        task_destroy(proc->task);
        proc->exec_delay = (unsigned)seeded(0, 0, 4);
    }
    proc->task = task;
    proc->exec_count++;
    proc->awaits_debugger = false;
    proc->may_change_code = proc->traced;
    settings.machine = task->machine;
    for (int signal = 1; signal < D_NSIG; signal++)
        if (proc->actions[signal].handler != D_SIG_IGN)
            proc->actions[signal] = (struct signal_action){.flags = D_SA_RESTART};
    for (int fd = 0; fd < MAX_FILES; fd++)
        if (proc->files[fd].close_on_exec)
            proc_close(proc, fd);
    proc_knote(proc, NOTE_EXEC);
    if (proc->traced)
        signal_post(proc, NULL, D_SIGTRAP);
}

int exec_image(struct proc *proc, const struct thread *caller, const char *name, char *const argv[], char *const envp[],
               cpu_type_t preferred)
{
    char absolute[PATH_MAX], path[PATH_MAX], apple[PATH_MAX + 32];
    struct macho *program;
    if (!proc_path(proc, name, absolute))
        return ENAMETOOLONG;
    if (!realpath(absolute, path))
        return errno;
    int error = open_program(path, preferred, &program);
    if (error)
        return error;

    struct strings strings = {0};
    int counts[3];
    counts[0] = append_all(&strings, argv);
    counts[1] = append_all(&strings, envp);
    size_t public_size = strings.size;
    snprintf(apple, sizeof apple, "executable_path=%s", name);
    counts[2] = append_all(&strings, (char *[]){apple, NULL});

    const struct machine *machine = program->machine;
    struct task *task = task_create(proc, machine, proc->task);
    bool signs = machine == &machine_arm64 && (program->subtype == CPU_SUBTYPE_ARM64E || proc->traits & TRAIT_ARM64E);
    uint64_t slide = choose_slide(proc, program), entry, sp = 0;
    task->signing_key = signs ? (uint64_t)proc->pid : 0;
    task->map = (struct vm_map){.page = machine->page, .limit = machine->limit};
    error = loader_start(task, program, path, slide, &entry);
    if (!error && strings.size > ARG_LIMIT)
        error = E2BIG;
    if (!error && !(sp = build_stack(task, program->base + slide, &strings, counts)))
        error = EBADMACHO;
    if (error) {
        task_destroy(task);
        free(strings.bytes);
        return error;
    }

    struct thread *thread = thread_create(task);
    machine->enter(&thread->registers, entry, 0);
    thread->registers.r[machine->sp] = sp;
    free(proc->path);
    free(proc->strings);
    proc->path = copy_text(path);
    proc->strings = strings.bytes;
    proc->strings_size = public_size;
    proc->argument_count = counts[0];
    switch_task(proc, task, caller);
    return 0;
}
