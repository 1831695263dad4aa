/* Allocates memory in the program, which has to make the system call itself. */
#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "target/linux/tracee.h"

static bool call_failed(const struct system_call *call)
{
    errno = (int)-call->result;
    return call->result < 0 && call->result >= -ERRNO_MAX;
}

bool target_allocate(int pid, uint64_t tid, uint64_t size, unsigned protection, uint64_t *address, struct error *err)
{
    const struct traced_process *process = process_held(pid, err);
    if (!process)
        return false;
    if (arch_of(process->cpu)->pointer_size == 4 && size > UINT32_MAX)
        return fail(err, ERROR_LIMIT, "cannot allocate %" PRIu64 " bytes in a 32-bit process", size);
    uint64_t flags = (protection & PROTECT_READ ? PROT_READ : 0) | (protection & PROTECT_WRITE ? PROT_WRITE : 0) |
                     (protection & PROTECT_EXECUTE ? PROT_EXEC : 0);
    uint64_t kind = MAP_PRIVATE | MAP_ANONYMOUS | (*address ? MAP_FIXED_NOREPLACE : 0);
    struct system_call call = {.number = CALL_MMAP, .args = {*address, size, flags, kind, UINT64_MAX}};
    if (!borrow_call(pid, tid, &call, err))
        return false;
    if (call_failed(&call))
        return fail_errno(err, "cannot allocate %" PRIu64 " bytes in process %d", size, pid);
    *address = (unsigned long)call.result;
    return true;
}

bool target_deallocate(int pid, uint64_t tid, uint64_t address, uint64_t size, struct error *err)
{
    struct system_call call = {.number = SYS_munmap, .args = {address, size}};
    if (!borrow_call(pid, tid, &call, err))
        return false;
    return !call_failed(&call) || fail_errno(err, "cannot free the memory at 0x%" PRIx64, address);
}
