/* Tries on this machine, a line each, the things that rspd needs of the system. */
#include "commands/doctor.h"

#include <inttypes.h>
#include <stdio.h>

#include "arch/step.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "commands/patient.h"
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
    struct patient patient;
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
    if (!patient_launch(&doctor->patient, &doctor->finding))
        return VERDICT_FATAL;
    return conclude(doctor, VERDICT_OK, "launched a child and took control of it");
}

static enum verdict check_delivery(struct doctor *doctor)
{
    struct patient *patient = &doctor->patient;
    if (!patient_await_start(patient, &doctor->finding))
        return unexplained(doctor);
    return conclude(doctor, VERDICT_OK, "the child (%s, %" PRIu32 " KiB pages) stopped before its first instruction",
                    patient->arch->name, patient->info.page_size / 1024);
}

static unsigned trap_kind_at_pc(struct patient *patient, const union general_regs *regs)
{
    uint64_t address = arch_pc(patient->arch, regs) | arch_in_thumb(patient->arch, regs);
    return arch_trap_kind(patient->arch, &patient->memory, address);
}

static enum verdict check_patching(struct doctor *doctor)
{
    struct patient *patient = &doctor->patient;
    union general_regs regs;
    if (!target_get_general(patient->pid, patient->tid, &regs, &doctor->finding))
        return unexplained(doctor);
    if (patient_run_to(patient, arch_pc(patient->arch, &regs), trap_kind_at_pc(patient, &regs), &doctor->finding))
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
    struct patient *patient = &doctor->patient;
    struct error *err = &doctor->finding;
    union general_regs regs;
    if (!patient->info.has_hardware_step && patient->info.warning[0])
        return conclude(doctor, VERDICT_FAILED, "%s", patient->info.warning);
    if (!target_get_general(patient->pid, patient->tid, &regs, err))
        return unexplained(doctor);

    if (!patient->info.has_hardware_step) {
        struct step_target next[STEP_TARGETS_MAX];
        if (arch_step_targets(patient->arch, target_host()->os, &regs, &patient->memory, false, next) == 0)
            return conclude(doctor, VERDICT_FAILED, "cannot decode the child's first instruction; " REPORT_IT);
        if (!patient_run_to(patient, next[0].address, next[0].kind, err))
            return unexplained(doctor);
        return conclude(doctor, VERDICT_OK, "by temporary breakpoints, as this CPU has no step bit");
    }

    struct target_event event;
    uint64_t pc;
    if (!patient_run(patient, true, "stop after a step", &event, err) || !patient_get_pc(patient, &pc, err))
        return unexplained(doctor);
    if (event.kind != EVENT_STEPPED || pc == arch_pc(patient->arch, &regs))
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

static bool run_probe(struct patient *patient, union general_regs regs, uint64_t address, struct target_event *event,
                      struct error *err)
{
    if (patient->arch->cpu == CPU_X86_64)
        regs.x86_64.rdi = address;
    else if (patient->arch->cpu == CPU_ARM64)
        regs.arm64.x[1] = address;
    else
        regs.armv7.r[1] = (uint32_t)address;
    return target_set_general(patient->pid, patient->tid, &regs, err) &&
           patient_run(patient, false, "stop after a store", event, err);
}

struct slot_counts {
    unsigned watchpoints;
    bool has_breakpoint;
};

/* Fills every watchpoint slot with a word of unused stack, and stores to each in turn. */
static bool count_slots(struct patient *patient, const union general_regs *regs, struct slot_counts *counts,
                        struct error *err)
{
    const struct arch *arch = patient->arch;
    uint64_t words = align_down(arch_sp(arch, regs) - 1024, 16);
    struct debug_slots slots = {0};
    struct target_event event;
    for (uint64_t i = 0; i < patient->info.debug.watchpoints; i++)
        debug_slots_add(arch, &patient->info.debug, (struct debug_slot){words + 16 * i, 4, WATCH_WRITE}, &slots);
    if (!target_set_debug(patient->pid, patient->tid, &slots, err))
        return false;
    for (size_t i = 0; i < slots.count; i++) {
        if (!run_probe(patient, *regs, slots.slots[i].address, &event, err))
            return false;
        counts->watchpoints += event.kind == EVENT_WATCH && event.address == slots.slots[i].address;
    }

    uint64_t pc = arch_pc(arch, regs);
    uint64_t stopped_at;
    slots.count = 0;
    debug_slots_add(arch, &patient->info.debug, (struct debug_slot){pc, trap_kind_at_pc(patient, regs), WATCH_EXECUTE},
                    &slots);
    if (!target_set_debug(patient->pid, patient->tid, &slots, err) || !run_probe(patient, *regs, words, &event, err) ||
        !patient_get_pc(patient, &stopped_at, err))
        return false;
    counts->has_breakpoint = stopped_at == pc;
    slots.count = 0;
    return target_set_debug(patient->pid, patient->tid, &slots, err);
}

static enum verdict check_slots(struct doctor *doctor)
{
    struct patient *patient = &doctor->patient;
    struct error *err = &doctor->finding;
    unsigned offered = patient->info.debug.watchpoints;
    if (offered == 0 && patient->info.warning[0])
        return conclude(doctor, VERDICT_FAILED, "%s", patient->info.warning);
    if (offered == 0)
        return conclude(doctor, VERDICT_NOTE, "the kernel offers none, so use software watchpoints");

    union general_regs regs;
    if (!target_get_general(patient->pid, patient->tid, &regs, err))
        return unexplained(doctor);
    uint8_t probe[PROBE_SIZE_MAX];
    uint8_t original[PROBE_SIZE_MAX];
    uint64_t pc = arch_pc(patient->arch, &regs);
    size_t len = target_read(patient->pid, pc, original, make_probe(patient->arch, &regs, probe));
    struct slot_counts counts = {0};
    if (!target_write(patient->pid, pc, probe, len, err) || !count_slots(patient, &regs, &counts, err) ||
        !target_write(patient->pid, pc, original, len, err) ||
        !target_set_general(patient->pid, patient->tid, &regs, err))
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
    struct patient *patient = &doctor->patient;
    struct error *err = &doctor->finding;
    if (patient->info.cpu != CPU_ARM64 || patient->info.address_mask == UINT64_MAX)
        return conclude(doctor, VERDICT_OK, "this system does not sign pointers");

    union general_regs regs;
    union general_regs result;
    if (!target_get_general(patient->pid, patient->tid, &regs, err))
        return unexplained(doctor);
    union general_regs changed = regs;
    changed.arm64.x[30] = changed.arm64.pc += 4;
    changed.arm64.x[29] = changed.arm64.sp -= 16;
    if (!target_set_general(patient->pid, patient->tid, &changed, err))
        return VERDICT_FAILED;
    if (!target_get_general(patient->pid, patient->tid, &result, err) ||
        !target_set_general(patient->pid, patient->tid, &regs, err))
        return unexplained(doctor);
    if (memcmp(&changed.arm64, &result.arm64, offsetof(struct arm64_general, cpsr)) != 0)
        return conclude(doctor, VERDICT_FATAL, "pc, lr, sp and fp did not keep what was written to them; " REPORT_IT);
    return conclude(doctor, VERDICT_OK, "addresses have %d bits; pc, lr, sp and fp of an %s process can be changed",
                    __builtin_popcountll(patient->info.address_mask),
                    patient->info.mach_cpu_subtype == 2 ? "arm64e" : "arm64");
}

/* Only dyld names its notifier before it has run. */
static bool reach_notifier(struct patient *patient, struct error *err)
{
    struct loaded_images images;
    bool is_listed = patient_list_images(patient, &images, err);
    uint64_t notifier = images.notifier;
    loaded_images_free(&images);
    if (!is_listed)
        return false;
    if (!notifier)
        return fail(err, ERROR_NOT_FOUND, "dyld's notifier was not found");
    unsigned kind = arch_trap_kind(patient->arch, &patient->memory, notifier);
    return patient_run_to(patient, patient->arch->cpu == CPU_ARMV7 ? align_down(notifier, 2) : notifier, kind, err);
}

static bool run_briefly(struct patient *patient, struct error *err)
{
    struct target_event event;
    target_resume(patient->pid, patient->tid, (struct resume){0});
    target_commit(patient->pid);
    if (!patient_idle(patient, PAUSE_MILLISECONDS, err))
        return false;
    target_halt_process(patient->pid);
    return patient_await(patient, "stop on request", &event, err);
}

static enum verdict check_images(struct doctor *doctor)
{
    struct patient *patient = &doctor->patient;
    struct error *err = &doctor->finding;
    bool has_dyld = target_host()->os == OS_DARWIN;
    struct loaded_images images = {0};
    if (has_dyld && !reach_notifier(patient, err))
        return unexplained(doctor);

    /* The program, the loader and the C library, at the least. */
    for (int round = 0; round < START_UP_ROUNDS; round++) {
        if (!run_briefly(patient, err))
            return unexplained(doctor);
        size_t count = patient_list_images(patient, &images, err) ? images.list.count : 0;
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
    struct patient *patient = &doctor->patient;
    struct error *err = &doctor->finding;
    struct target_event event;
    target_detach(patient->pid, NULL, 0);
    if (!patient_await(patient, "end of the detach", &event, err))
        return unexplained(doctor);
    patient->is_held = false;
    if (!patient_idle(patient, PAUSE_MILLISECONDS, err))
        return unexplained(doctor);
    patient->is_held = target_attach(patient->pid, err);
    if (!patient->is_held || !patient_await_start(patient, err) || !run_briefly(patient, err))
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
    if (!patient_end(&doctor->patient, &doctor->finding))
        print_line(doctor, VERDICT_FAILED, "kill", doctor->finding.text);
}

int command_doctor(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], PATIENT_OPTION) == 0)
        return patient_sleep();
    if (argc > 1) {
        bool wants_help = strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0;
        fputs("Usage: rspd doctor\nDebugs a child of its own, and says what works on this machine and what to do about "
              "the rest.\n",
              wants_help ? stdout : stderr);
        return wants_help ? 0 : 2;
    }

    struct doctor doctor = {0};
    if (!target_open(&doctor.finding)) {
        log_notice("%s", doctor.finding.text);
        return 1;
    }
    const struct host_info *host = target_host();
    printf("rspd " RSPD_VERSION " on %s %s (%s), %s\n", host->os_type, host->os_version, host->os_build,
           arch_of(host->cpu)->name);
    target_check_permissions(print_permission, &doctor);
    run_checks(&doctor);
    target_close();
    if (doctor.failures)
        printf("%u check%s failed.\n", doctor.failures, doctor.failures == 1 ? "" : "s");
    else
        puts("rspd can debug programs on this machine.");
    return doctor.failures ? 1 : 0;
}
