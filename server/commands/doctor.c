/* Tries on this machine, a line each, the things that rspd needs of the system. */
#include <inttypes.h>
#include <stdio.h>

#include "arch/step.h"
#include "base/arguments.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "commands/commands.h"
#include "commands/doctor_child.h"
#include "target/permissions.h"

#define REPORT_IT "please report this, with all of this output"

enum {
    PAUSE_MILLISECONDS = 20,
    START_UP_ROUNDS = 500,
    PROBE_SIZE_MAX = 8,
};

enum verdict {
    VERDICT_OK,
    VERDICT_NOTE,   /* a limit that leaves ordinary debugging whole */
    VERDICT_FAILED, /* the child is unharmed, so the checks go on */
    VERDICT_FATAL,
};

struct doctor {
    struct doctor_child child;
    struct error finding; /* the text of the line in hand, whatever the verdict */
    unsigned failures;
};

#define conclude(doctor, verdict, ...) (error_set(&(doctor)->finding, ERROR_NONE, __VA_ARGS__), (verdict))

static void print_line(struct doctor *doctor, enum verdict verdict, const char *name, const char *text)
{
    static const char *const words[] = {"ok", "note", "FAILED", "FAILED"};
    struct buf line = {0};
    text_put_terminal(&line, text);
    printf("%-7s%s: %s\n", words[verdict], name, buf_text(&line));
    fflush(stdout);
    buf_free(&line);
    doctor->failures += verdict >= VERDICT_FAILED;
}

static void print_permission(const struct permission *permission, void *doctor)
{
    enum verdict lacking = permission->is_optional ? VERDICT_NOTE : VERDICT_FAILED;
    print_line(doctor, permission->granted ? VERDICT_OK : lacking, permission->name, permission->detail);
}

/* For a failure whose cause rspd does not know. */
static enum verdict unexplained(struct doctor *doctor)
{
    return conclude(doctor, VERDICT_FATAL, "%s; " REPORT_IT, doctor->finding.text);
}

static enum verdict check_launch(struct doctor *doctor)
{
    if (!child_launch(&doctor->child, &doctor->finding))
        return VERDICT_FATAL;
    return conclude(doctor, VERDICT_OK, "launched a child and took control of it");
}

static enum verdict check_delivery(struct doctor *doctor)
{
    struct doctor_child *child = &doctor->child;
    if (!child_await_start(child, &doctor->finding))
        return unexplained(doctor);
    return conclude(doctor, VERDICT_OK, "the child (%s, %" PRIu32 " KiB pages) stopped before its first instruction",
                    child->arch->name, child->info.page_size / 1024);
}

static unsigned trap_kind_at_pc(struct doctor_child *child, const union general_regs *regs)
{
    uint64_t address = arch_pc(child->arch, regs) | arch_in_thumb(child->arch, regs);
    return arch_trap_kind(child->arch, &child->memory, address);
}

static enum verdict check_patching(struct doctor *doctor)
{
    struct doctor_child *child = &doctor->child;
    union general_regs regs;
    if (!target_get_general(child->pid, child->tid, &regs, &doctor->finding))
        return unexplained(doctor);
    if (child_run_to(child, arch_pc(child->arch, &regs), trap_kind_at_pc(child, &regs), &doctor->finding))
        return conclude(doctor, VERDICT_OK, "a breakpoint in the loader's code was hit");
    if (target_host()->os != OS_DARWIN)
        return unexplained(doctor);
    return conclude(doctor, VERDICT_FATAL,
                    "%s; the system may be enforcing code signatures under the debugger. On a jailbreak, turn on its "
                    "setting that allows JIT or debugging",
                    doctor->finding.text);
}

static enum verdict check_stepping(struct doctor *doctor)
{
    struct doctor_child *child = &doctor->child;
    struct error *err = &doctor->finding;
    union general_regs regs;
    if (!child->info.has_hardware_step && child->info.warning[0])
        return conclude(doctor, VERDICT_FAILED, "%s", child->info.warning);
    if (!target_get_general(child->pid, child->tid, &regs, err))
        return unexplained(doctor);

    if (!child->info.has_hardware_step) {
        struct step_target next[STEP_TARGETS_MAX];
        if (arch_step_targets(child->arch, target_host()->os, &regs, &child->memory, false, next) == 0)
            return conclude(doctor, VERDICT_FAILED, "cannot decode the child's first instruction; " REPORT_IT);
        if (!child_run_to(child, next[0].address, next[0].kind, err))
            return unexplained(doctor);
        return conclude(doctor, VERDICT_OK, "by temporary breakpoints, as this CPU has no step bit");
    }

    struct target_event event;
    uint64_t pc;
    if (!child_run(child, true, "stop after a step", &event, err) || !child_get_pc(child, &pc, err))
        return unexplained(doctor);
    if (event.kind != EVENT_STEPPED || pc == arch_pc(child->arch, &regs))
        return conclude(doctor, VERDICT_FAILED, "a step did not move pc; " REPORT_IT);
    return conclude(doctor, VERDICT_OK, "the hardware stepped one instruction");
}

/* A store of one register through another, and then a trap. */
static size_t make_probe(const struct arch *arch, const union general_regs *regs, uint8_t code[PROBE_SIZE_MAX])
{
    bool is_thumb = arch_in_thumb(arch, regs);
    size_t len = arch->cpu == CPU_X86_64 || is_thumb ? 2 : 4;
    if (arch->cpu == CPU_X86_64)
        store_le(code, len, 0x0789); /* mov [rdi], eax */
    else if (arch->cpu == CPU_ARM64)
        store_le(code, len, 0xb9000020); /* str w0, [x1] */
    else
        store_le(code, len, is_thumb ? 0x6008 : 0xe5810000); /* str r0, [r1] */

    struct trap trap;
    arch_trap(arch, target_host()->os, is_thumb ? 2 : 4, &trap);
    memcpy(code + len, trap.bytes, trap.size);
    return len + trap.size;
}

static bool run_probe(struct doctor_child *child, union general_regs regs, uint64_t address, struct target_event *event,
                      struct error *err)
{
    if (child->arch->cpu == CPU_X86_64)
        regs.x86_64.rdi = address;
    else if (child->arch->cpu == CPU_ARM64)
        regs.arm64.x[1] = address;
    else
        regs.armv7.r[1] = (uint32_t)address;
    return target_set_general(child->pid, child->tid, &regs, err) &&
           child_run(child, false, "stop after a store", event, err);
}

struct slot_counts {
    unsigned watchpoints;
    bool has_breakpoint;
};

/* Fills every watchpoint slot with a word of unused stack, and stores to each in turn. */
static bool count_slots(struct doctor_child *child, const union general_regs *regs, struct slot_counts *counts,
                        struct error *err)
{
    const struct arch *arch = child->arch;
    uint64_t words = align_down(arch_sp(arch, regs) - 1024, 16);
    struct debug_slots slots = {0};
    struct target_event event;
    for (uint64_t i = 0; i < child->info.debug.watchpoints; i++)
        debug_slots_add(arch, &child->info.debug, (struct debug_slot){words + 16 * i, 4, WATCH_WRITE}, &slots);
    if (!target_set_debug(child->pid, child->tid, &slots, err))
        return false;
    for (size_t i = 0; i < slots.count; i++) {
        if (!run_probe(child, *regs, slots.slots[i].address, &event, err))
            return false;
        counts->watchpoints += event.kind == EVENT_WATCH && event.address == slots.slots[i].address;
    }

    uint64_t pc = arch_pc(arch, regs);
    uint64_t stopped_at;
    slots.count = 0;
    debug_slots_add(arch, &child->info.debug, (struct debug_slot){pc, trap_kind_at_pc(child, regs), WATCH_EXECUTE},
                    &slots);
    if (!target_set_debug(child->pid, child->tid, &slots, err) || !run_probe(child, *regs, words, &event, err) ||
        !child_get_pc(child, &stopped_at, err))
        return false;
    counts->has_breakpoint = stopped_at == pc;
    slots.count = 0;
    return target_set_debug(child->pid, child->tid, &slots, err);
}

static enum verdict check_slots(struct doctor *doctor)
{
    struct doctor_child *child = &doctor->child;
    struct error *err = &doctor->finding;
    unsigned offered = child->info.debug.watchpoints;
    if (offered == 0 && child->info.warning[0])
        return conclude(doctor, VERDICT_FAILED, "%s", child->info.warning);
    if (offered == 0)
        return conclude(doctor, VERDICT_NOTE, "the kernel offers none, so use software watchpoints");

    union general_regs regs;
    if (!target_get_general(child->pid, child->tid, &regs, err))
        return unexplained(doctor);
    uint8_t probe[PROBE_SIZE_MAX];
    uint8_t original[PROBE_SIZE_MAX];
    uint64_t pc = arch_pc(child->arch, &regs);
    size_t len = target_read(child->pid, pc, original, make_probe(child->arch, &regs, probe));
    struct slot_counts counts = {0};
    if (!target_write(child->pid, pc, probe, len, err) || !count_slots(child, &regs, &counts, err) ||
        !target_write(child->pid, pc, original, len, err) || !target_set_general(child->pid, child->tid, &regs, err))
        return unexplained(doctor);

    if (counts.watchpoints < offered || !counts.has_breakpoint)
        return conclude(doctor, VERDICT_FAILED,
                        "%u of %u watchpoints fired, and a hardware breakpoint %s; a virtual machine may not pass the "
                        "debug registers on. If this is real hardware, " REPORT_IT,
                        counts.watchpoints, offered, counts.has_breakpoint ? "did" : "did not");
    return conclude(doctor, VERDICT_OK, "all %u watchpoints fired, and so did a hardware breakpoint", offered);
}

/* A pointer that is signed wrongly is accepted and silently corrupted, so each is changed and read back. */
static enum verdict check_signed_pointers(struct doctor *doctor)
{
    struct doctor_child *child = &doctor->child;
    struct error *err = &doctor->finding;
    if (child->info.cpu != CPU_ARM64 || child->info.address_mask == UINT64_MAX)
        return conclude(doctor, VERDICT_OK, "this system does not sign pointers");

    union general_regs regs;
    union general_regs result;
    if (!target_get_general(child->pid, child->tid, &regs, err))
        return unexplained(doctor);
    union general_regs changed = regs;
    changed.arm64.x[30] = changed.arm64.pc += 4;
    changed.arm64.x[29] = changed.arm64.sp -= 16;
    if (!target_set_general(child->pid, child->tid, &changed, err))
        return VERDICT_FAILED;
    if (!target_get_general(child->pid, child->tid, &result, err) ||
        !target_set_general(child->pid, child->tid, &regs, err))
        return unexplained(doctor);
    if (memcmp(&changed.arm64, &result.arm64, offsetof(struct arm64_general, cpsr)) != 0)
        return conclude(doctor, VERDICT_FATAL, "pc, lr, sp and fp did not keep what was written to them; " REPORT_IT);
    return conclude(doctor, VERDICT_OK, "addresses have %d bits; pc, lr, sp and fp of an %s process can be changed",
                    __builtin_popcountll(child->info.address_mask),
                    child->info.mach_cpu_subtype == 2 ? "arm64e" : "arm64");
}

/* Only dyld names its notifier before it has run. */
static bool reach_notifier(struct doctor_child *child, struct error *err)
{
    struct loaded_images images;
    bool is_listed = child_list_images(child, &images, err);
    uint64_t notifier = images.notifier;
    loaded_images_free(&images);
    if (!is_listed)
        return false;
    if (!notifier)
        return fail(err, ERROR_NOT_FOUND, "dyld's notifier was not found");
    unsigned kind = arch_trap_kind(child->arch, &child->memory, notifier);
    return child_run_to(child, child->arch->cpu == CPU_ARMV7 ? align_down(notifier, 2) : notifier, kind, err);
}

static bool run_briefly(struct doctor_child *child, struct error *err)
{
    struct target_event event;
    target_resume(child->pid, child->tid, (struct resume){0});
    target_commit(child->pid);
    if (!child_idle(child, PAUSE_MILLISECONDS, err))
        return false;
    target_halt_process(child->pid);
    return child_await(child, "stop on request", &event, err);
}

static enum verdict check_images(struct doctor *doctor)
{
    struct doctor_child *child = &doctor->child;
    struct error *err = &doctor->finding;
    bool has_dyld = target_host()->os == OS_DARWIN;
    struct loaded_images images = {0};
    if (has_dyld && !reach_notifier(child, err))
        return unexplained(doctor);

    /* The program, the loader and the C library, at the least. */
    for (int round = 0; round < START_UP_ROUNDS; round++) {
        if (!run_briefly(child, err))
            return unexplained(doctor);
        size_t count = child_list_images(child, &images, err) ? images.list.count : 0;
        loaded_images_free(&images);
        if (count >= 3)
            return conclude(doctor, VERDICT_OK, "the loader lists %zu images%s", count,
                            has_dyld ? ", and its notifier was hit" : "");
        if (!has_dyld && round > 10 && count == 0)
            return conclude(doctor, VERDICT_NOTE, "this rspd is linked statically, so its child has no loader");
    }
    return conclude(doctor, VERDICT_FAILED, "the loader never listed the C library; " REPORT_IT);
}

/* Anything left behind would kill or stop the child, or keep it traced. Each of those shows at the second attach. */
static enum verdict check_detach(struct doctor *doctor)
{
    struct doctor_child *child = &doctor->child;
    struct error *err = &doctor->finding;
    struct target_event event;
    target_detach(child->pid, NULL, 0);
    if (!child_await(child, "end of the detach", &event, err))
        return unexplained(doctor);
    child->is_held = false;
    if (!child_idle(child, PAUSE_MILLISECONDS, err))
        return unexplained(doctor);
    child->is_held = target_attach(child->pid, err);
    if (!child->is_held || !child_await_start(child, err) || !run_briefly(child, err))
        return unexplained(doctor);
    return conclude(doctor, VERDICT_OK, "the child ran on, and could be attached to again");
}

static void run_checks(struct doctor *doctor)
{
    bool is_darwin = target_host()->os == OS_DARWIN;
    const struct {
        const char *name;
        enum verdict (*run)(struct doctor *doctor);
    } checks[] = {
        {is_darwin ? "task port" : "ptrace", check_launch},
        {is_darwin ? "exception delivery" : "stop delivery", check_delivery},
        {"code patching", check_patching},
        {"stepping", check_stepping},
        {"watchpoint slots", check_slots},
        {"signed pointers", check_signed_pointers},
        {"image list", check_images},
        {"clean detach", check_detach},
    };
    enum verdict verdict = VERDICT_OK;
    for (size_t i = 0; i < COUNT(checks); i++) {
        if (verdict == VERDICT_FATAL) {
            printf("%-7s%s: not tried\n", "-", checks[i].name);
            continue;
        }
        verdict = checks[i].run(doctor);
        print_line(doctor, verdict, checks[i].name, doctor->finding.text);
    }
    if (!child_end(&doctor->child, &doctor->finding))
        print_line(doctor, VERDICT_FAILED, "kill", doctor->finding.text);
}

int command_doctor(char **argv)
{
    static const char usage[] = "Usage: rspd doctor\nDebugs a child of its own, and says what works on this machine "
                                "and what to do about the rest.\n";
    bool is_child = false;
    const struct flag flags[] = {{CHILD_OPTION, .is_given = &is_child}, {0}};
    struct arguments arguments = {"rspd doctor", usage, flags, .argv = argv};
    if (*arguments_next(&arguments))
        arguments_refuse(&arguments, "doctor takes no arguments");
    if (is_child)
        return child_sleep();

    struct loop loop = {0};
    struct doctor doctor = {.child.loop = &loop};
    if (!loop_open(&loop, &doctor.finding)) {
        log_notice("%s", doctor.finding.text);
        return 1;
    }
    const struct host_info *host = target_host();
    printf("rspd " RSPD_VERSION " on %s %s (%s), %s\n", host->os_type, host->os_version, host->os_build,
           arch_of(host->cpu)->name);
    target_check_permissions(print_permission, &doctor);
    run_checks(&doctor);
    loop_stop(&loop);
    loop_run(&loop);
    if (doctor.failures)
        printf("%u check%s failed.\n", doctor.failures, doctor.failures == 1 ? "" : "s");
    else
        puts("rspd can debug programs on this machine.");
    return doctor.failures ? 1 : 0;
}
