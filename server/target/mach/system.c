/* What sysctl and task_info say of the machine and its processes. */
#include "target/mach/backend.h"

#include <dlfcn.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include "base/cursor.h"

enum {
    PROCESS_INFO_PLATFORM = 30,
    ARM_SLOTS_MAX = 16,
};

uint64_t system_number(const char *name, uint64_t absent)
{
    uint8_t bytes[8];
    size_t size = sizeof bytes;
    return sysctlbyname(name, bytes, &size, NULL, 0) == 0 && size > 0 ? load_le(bytes, size) : absent;
}

static void system_text(const char *name, char *out, size_t size)
{
    memset(out, 0, size--);
    if (sysctlbyname(name, out, &size, NULL, 0) != 0)
        out[0] = '\0';
}

bool kernel_is_at_least(uint64_t major, uint64_t minor)
{
    char release[64];
    system_text("kern.osrelease", release, sizeof release);
    struct cursor text = cursor_over_text(release);
    uint64_t actual = cursor_decimal(&text);
    cursor_expect(&text, '.');
    return !release[0] || actual > major || (actual == major && cursor_decimal(&text) >= minor);
}

static enum cpu cpu_of_type(uint32_t type)
{
    if ((type & ~(uint32_t)CPU_ARCH_ABI64) == CPU_TYPE_X86)
        return CPU_X86_64;
    return type == CPU_TYPE_ARM ? CPU_ARMV7 : CPU_ARM64;
}

static const char *os_of_machine(void)
{
    char machine[64];
    system_text("hw.machine", machine, sizeof machine);
    if (starts_with(machine, "iP"))
        return "ios";
    if (starts_with(machine, "AppleTV"))
        return "tvos";
    return starts_with(machine, "Watch") ? "watchos" : "macosx";
}

static struct host_info host;

static void survey_host(void)
{
    host = (struct host_info){
        .os = OS_DARWIN,
        .mach_cpu_type = (uint32_t)system_number("hw.cputype", CPU_TYPE_ARM64),
        .mach_cpu_subtype = (uint32_t)system_number("hw.cpusubtype", 0),
        .os_type = os_of_machine(),
        .page_size = (uint32_t)system_number("hw.pagesize", 4096),
    };
    host.cpu = cpu_of_type(host.mach_cpu_type);
    if (host.cpu == CPU_X86_64)
        host.mach_cpu_type = CPU_TYPE_X86_64; /* the kernel names the family */
    uint64_t address_bits = host.cpu == CPU_ARM64 ? system_number("machdep.virtual_address_size", 0) : 0;
    host.address_bits = address_bits < 64 ? (uint8_t)address_bits : 0;
    system_text("kern.osproductversion", host.os_version, sizeof host.os_version);
    system_text("kern.osversion", host.os_build, sizeof host.os_build);
}

const struct host_info *target_host(void)
{
    if (!host.os_type)
        survey_host();
    return &host;
}

static enum cpu cpu_of_process(int pid)
{
    int name[CTL_MAXNAME];
    size_t length = CTL_MAXNAME - 1;
    cpu_type_t type;
    size_t size = sizeof type;
    if (sysctlnametomib("sysctl.proc_cputype", name, &length) != 0)
        return host.cpu;
    name[length++] = pid;
    return sysctl(name, (unsigned)length, &type, &size, NULL, 0) == 0 ? cpu_of_type((uint32_t)type) : host.cpu;
}

/* A Mac also runs programs of the simulators and of Catalyst. The numbers are those of LC_BUILD_VERSION. */
static const char *os_of_process(int pid)
{
    static const char *const names[] = {
        [2] = "ios",           [6] = "maccatalyst",      [7] = "iossimulator",
        [8] = "tvossimulator", [9] = "watchossimulator", [12] = "xrossimulator",
    };
    int (*ask)(int, int, uint64_t, void *, int) = (__typeof__(ask))dlsym(RTLD_DEFAULT, "proc_pidinfo");
    uint32_t platform = 0;
    if (ask && ask(pid, PROCESS_INFO_PLATFORM, 0, &platform, sizeof platform) > 0 && platform < COUNT(names) &&
        names[platform])
        return names[platform];
    return host.os_type;
}

static uint32_t page_size_of(task_t task)
{
    task_vm_info_data_t info;
    mach_msg_type_number_t count = TASK_VM_INFO_REV0_COUNT;
    if (task_info(task, TASK_VM_INFO, (task_info_t)&info, &count) == KERN_SUCCESS && info.page_size > 0)
        return (uint32_t)info.page_size;
    return host.page_size;
}

static void survey_cpu(struct process_info *info)
{
    info->address_mask = UINT64_MAX;
    info->has_hardware_step = info->cpu != CPU_ARMV7;
    if (info->cpu == CPU_X86_64) {
        info->mach_cpu_type = CPU_TYPE_X86_64;
        info->mach_cpu_subtype = CPU_SUBTYPE_X86_64_ALL;
        info->features = FEATURE_EXCEPTION_STATE | (system_number("hw.optional.avx1_0", 0) ? FEATURE_AVX : 0);
        info->debug = (struct debug_capacity){.breakpoints = 4, .watchpoints = 4, .shared = true};
        return;
    }

    info->debug.breakpoints = (uint8_t)min_u64(system_number("hw.optional.breakpoint", 0), ARM_SLOTS_MAX);
    info->debug.watchpoints = (uint8_t)min_u64(system_number("hw.optional.watchpoint", 0), ARM_SLOTS_MAX);
    if (info->cpu == CPU_ARMV7) {
        info->mach_cpu_type = CPU_TYPE_ARM;
        info->mach_cpu_subtype = CPU_SUBTYPE_ARM_V7;
        info->address_mask = UINT32_MAX;
        return;
    }
    info->mach_cpu_type = CPU_TYPE_ARM64;
    info->features = FEATURE_EXCEPTION_STATE;
    info->debug.has_masks = true;
    info->step_hides_watchpoints = !kernel_is_at_least(23, 4); /* arm_debug_set64 */
    if (host.address_bits) {
        info->address_mask = (UINT64_C(1) << host.address_bits) - 1;
        info->features |= FEATURE_PAUTH;
    }
}

/* Without debug registers, control steps with temporary breakpoints. */
static void survey_limits(struct mach_process *process)
{
    struct process_info *info = &process->info;
    const char *warning = "";
    bool lacks_debug_registers = false;
    if (process->refuses_general)
        warning = "this process is arm64e and rspd is not, so its general registers cannot be changed: calls in "
                  "expressions, jump and return will fail. Use the arm64e build of rspd";
    if (process->guards_state) {
        lacks_debug_registers = info->cpu == CPU_ARM64;
        warning =
            "this process is hardened and rspd lacks the entitlement com.apple.private.thread-set-state: only the "
            "registers of the thread that stopped can be changed, and on arm64 there are no watchpoints";
    }
    if (process->lacks_developer_mode) {
        lacks_debug_registers = true;
        warning = "Developer Mode is off, so hardware steps and watchpoints do not work. Turn it on in Settings, under "
                  "Privacy & Security";
    }
    if (lacks_debug_registers) {
        info->has_hardware_step = info->cpu == CPU_X86_64;
        info->debug = (struct debug_capacity){0};
    }
    info->general_is_read_only = process->refuses_general;
    copy_text(info->warning, sizeof info->warning, warning);
}

void process_glance(struct mach_process *process)
{
    struct process_info *info = &process->info;
    survey_host();
    *info = (struct process_info){
        .cpu = cpu_of_process(process->pid),
        .os_type = os_of_process(process->pid),
        .page_size = page_size_of(process->task.name),
    };
    if (proc_pidpath(process->pid, info->path, sizeof info->path) <= 0)
        info->path[0] = '\0';
    struct kinfo_proc record;
    if (process_record(process->pid, &record))
        copy_text(process->short_name, sizeof process->short_name, record.kp_proc.p_comm);
    survey_cpu(info);
    process->guards_state = access_guards_state(process->pid);
}

void process_survey(struct mach_process *process, const struct mach_thread *thread)
{
    struct process_info *info = &process->info;
    process_glance(process);
    state_probe_signing(process, thread);
    if (process->signs_state || process->refuses_general)
        info->mach_cpu_subtype = CPU_SUBTYPE_ARM64E;
    survey_limits(process);
}

bool target_describe_process(int pid, struct process_info *info, struct error *err)
{
    struct mach_process *process = process_named(pid);
    if (!process || !process->info.page_size)
        return fail(err, ERROR_NOT_FOUND, "process %d is gone", pid);
    *info = process->info;
    return true;
}

static task_dyld_info_data_t locate_image_list(task_t task)
{
    task_dyld_info_data_t info;
    mach_msg_type_number_t count = TASK_DYLD_INFO_COUNT;
    if (task_info(task, TASK_DYLD_INFO, (task_info_t)&info, &count) != KERN_SUCCESS)
        return (task_dyld_info_data_t){0};
    return info;
}

uint64_t target_image_list_address(int pid)
{
    struct mach_process *process = process_named(pid);
    return process ? locate_image_list(process->task.name).all_image_info_addr : 0;
}

/* dyld_all_image_infos starts with a version, a count, and a pointer that is null during a change. */
bool image_list_is_changing(task_t task)
{
    task_dyld_info_data_t info = locate_image_list(task);
    size_t word = info.all_image_info_format == TASK_DYLD_ALL_IMAGE_INFO_64 ? 8 : 4;
    uint8_t head[16];
    return info.all_image_info_addr &&
           task_read(task, page_size_of(task), info.all_image_info_addr, head, sizeof head) == sizeof head &&
           load_le(head + 4, 4) > 0 && load_le(head + 8, word) == 0;
}

bool target_read_auxv(UNUSED int pid, UNUSED struct buf *out)
{
    return false;
}

void target_filesystem_root(UNUSED int pid, char root[TARGET_NAME_MAX])
{
    root[0] = '\0';
}

bool process_catches_signal(int pid, int signal)
{
    struct kinfo_proc record;
    return process_record(pid, &record) && (record.kp_proc.p_sigcatch & SIGNAL_BIT(signal - 1));
}

static bool has_mach_handler(const struct mach_process *process, int signal)
{
    EACH_THREAD (thread, process) {
        if (thread->hold.signal == signal && handlers_program_wants(process, &thread->hold))
            return true;
    }
    return false;
}

bool target_catches_signal(int pid, int signal)
{
    const struct mach_process *process = process_named(pid);
    return process && !has_mach_handler(process, signal) && process_catches_signal(pid, signal);
}

bool target_find_sequence(UNUSED int pid, UNUSED uint64_t tid, UNUSED struct restartable_sequence *sequence)
{
    return false;
}

bool target_survives_signal(int pid, int signal)
{
    const struct mach_process *process = process_named(pid);
    if (process && has_mach_handler(process, signal))
        return true;
    struct kinfo_proc record;
    if (signal < 1 || signal > DARWIN_SIGNAL_MAX || !process_record(pid, &record))
        return false;
    return (record.kp_proc.p_sigcatch | record.kp_proc.p_sigignore) & SIGNAL_BIT(signal - 1);
}
