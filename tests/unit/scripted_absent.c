/* What the scripted backend's system does not have. */
#include "target/target.h"

static bool refuse(struct error *err)
{
    return fail(err, ERROR_UNSUPPORTED, "the scripted backend cannot do that");
}

bool target_launch(const struct launch *launch UNUSED, int *pid UNUSED, struct error *err)
{
    return refuse(err);
}

void target_kill(int pid UNUSED)
{
}

void target_abandon_all(void)
{
}

bool target_region(int pid UNUSED, uint64_t address UNUSED, struct region *region UNUSED)
{
    return false;
}

bool target_allocate(int pid UNUSED, uint64_t tid UNUSED, uint64_t size UNUSED, unsigned protection UNUSED,
                     uint64_t *address UNUSED, struct error *err)
{
    return refuse(err);
}

bool target_deallocate(int pid UNUSED, uint64_t tid UNUSED, uint64_t address UNUSED, uint64_t size UNUSED,
                       struct error *err)
{
    return refuse(err);
}

bool target_get_vector(int pid UNUSED, uint64_t tid UNUSED, union vector_regs *regs UNUSED, struct error *err)
{
    return refuse(err);
}

bool target_set_vector(int pid UNUSED, uint64_t tid UNUSED, const union vector_regs *regs UNUSED, struct error *err)
{
    return refuse(err);
}

uint64_t target_image_list_address(int pid UNUSED)
{
    return 0;
}

bool target_read_auxv(int pid UNUSED, struct buf *out UNUSED)
{
    return false;
}

bool target_describe_thread(int pid UNUSED, uint64_t tid UNUSED, struct thread_info *info UNUSED)
{
    return false;
}

bool target_get_siginfo(int pid UNUSED, uint64_t tid UNUSED, struct buf *out UNUSED, struct error *err)
{
    return refuse(err);
}

void target_filesystem_root(int pid UNUSED, char root[TARGET_NAME_MAX])
{
    root[0] = '\0';
}

bool target_set_siginfo(int pid UNUSED, uint64_t tid UNUSED, const void *bytes UNUSED, size_t len UNUSED,
                        struct error *err)
{
    return refuse(err);
}

bool target_send_signal(int pid UNUSED, int signal UNUSED, struct error *err)
{
    return refuse(err);
}

bool target_ignore_exceptions(uint32_t mask UNUSED, struct error *err)
{
    return refuse(err);
}

bool target_dirty_pages(int pid UNUSED, uint64_t start UNUSED, uint64_t end UNUSED, struct page_runs *runs UNUSED,
                        struct error *err)
{
    return refuse(err);
}

bool target_find_sequence(int pid UNUSED, uint64_t tid UNUSED, struct restartable_sequence *sequence UNUSED)
{
    return false;
}
