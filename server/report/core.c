#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/search.h"
#include "report/core_format.h"

enum {
    GAP_KEPT_MAX = 32 << 10, /* a clean stretch this short is kept, since lldb reads no zeros in its place */
    CLEAN_KEPT_MAX = 2 << 20,
    STACK_TOP = 4 << 10,
    PIECE = 1 << 20,
};

static void keep(const struct core *core, uint64_t start, uint64_t size, struct page_runs *kept)
{
    uint64_t page = core->program->info->page_size;
    if (size <= CLEAN_KEPT_MAX)
        VEC_PUSH(&kept->list, (struct page_run){align_down(start, page), align_up(start + size, page)});
}

/* What a debugger needs though the program may never have changed it: each image's header, and the vDSO, which has no
 * file. lldb also looks for the executable's strings only in the core. */
static void add_essentials(struct core *core, struct page_runs *kept)
{
    struct program *program = core->program;
    VEC_EACH (each, &program_modules(program)->list) {
        const struct module *module = *each;
        struct image *image = image_open_memory(&program->memory, module->header, NULL);
        if (!image)
            continue;
        uint64_t slide = module->header - image->base;
        bool is_executable = !strcmp(module->path, program->info->path);
        const struct image_section *strings = is_executable ? image_section_named(image, "__cstring") : NULL;
        keep(core, module->header, max_u64(image->macho.size, 1), kept);
        if (strings)
            keep(core, strings->address + slide, strings->size, kept);
        if (module->path[0] == '[' && image->segment_count) /* its section headers come after its segment */
            keep(core, module->header, image->segments[0].size + program->info->page_size, kept);
        for (size_t i = 0; is_executable && image->format == IMAGE_ELF && i < image->segment_count; i++)
            keep(core, image->segments[i].address + slide, image->segments[i].file_size, kept);
        image_close(image);
    }
    VEC_EACH (tid, &core->tids)
        keep(core, arch_sp(program->arch, program_general(program, *tid, NULL)), STACK_TOP, kept);
}

static void add_segment(struct core *core, const struct region *region, uint64_t start, uint64_t end, bool has_bytes)
{
    struct core_segment *last = core->segments.count ? &core->segments.items[core->segments.count - 1] : NULL;
    if (start < end && last && last->start >= region->start && last->has_bytes == has_bytes)
        last->end = end;
    else if (start < end)
        VEC_PUSH(&core->segments, (struct core_segment){start, end, region->protection, has_bytes});
}

static bool plan_segments(struct core *core, struct error *err)
{
    struct page_runs kept = {0};
    struct region region;
    bool ok = program_dirty_pages(core->program, 0, UINT64_MAX, &kept, err);
    add_essentials(core, &kept);
    sort_array(kept.list.items, kept.list.count, sizeof *kept.list.items, compare_keys);
    const struct page_run *runs = kept.list.items;
    size_t next = 0;
    PROGRAM_EACH_REGION (core->program, &region) {
        uint64_t done = region.start;
        for (; region.protection && next < kept.list.count && runs[next].start < region.end; next++) {
            uint64_t start = max_u64(runs[next].start, done), end = min_u64(runs[next].end, region.end);
            if (start < end) {
                add_segment(core, &region, done, start, start - done <= GAP_KEPT_MAX && done > region.start);
                add_segment(core, &region, start, done = end, true);
            }
            if (runs[next].end > region.end)
                break;
        }
        add_segment(core, &region, done, region.end, false);
    }
    VEC_FREE(&kept.list);
    return ok;
}

/* A page that cannot be read comes out as zeros. */
static bool write_segment(const struct core *core, const struct core_segment *segment, struct buf *out, int fd)
{
    size_t page = core->program->info->page_size;
    for (uint64_t at = segment->start; at < segment->end;) {
        size_t wanted = (size_t)min_u64(segment->end - at, PIECE);
        size_t got = program_read(core->program, at, buf_extend(out, wanted), wanted);
        size_t missing = (size_t)min_u64(wanted - got, page - got % page);
        out->len -= wanted - got;
        buf_put_zeros(out, missing);
        at += got + missing;
        if (out->len >= PIECE && !buf_write(out, fd))
            return false;
        out->len = out->len >= PIECE ? 0 : out->len;
    }
    return true;
}

static bool write_core(struct core *core, int fd)
{
    struct buf out = {0};
    (core->program->os == OS_DARWIN ? core_put_macho_head : core_put_elf_head)(core, &out);
    bool ok = true;
    VEC_EACH (segment, &core->segments)
        ok = ok && (!segment->has_bytes || write_segment(core, segment, &out, fd));
    ok = ok && buf_write(&out, fd);
    int saved_errno = errno;
    buf_free(&out);
    errno = saved_errno;
    return ok;
}

/* A device or a FIFO would be replaced, and not written to. */
static char *open_draft(const char *path, int *fd, struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        error_set(err, ERROR_DENIED, "cannot write the core %s: it is not a regular file", path);
        return NULL;
    }
    struct buf name = {0};
    buf_printf(&name, "%.*s.rspd-core-XXXXXX", (int)(path_basename(path) - path), path);
    if ((*fd = mkstemp(buf_text(&name))) >= 0) {
        fcntl(*fd, F_SETFD, FD_CLOEXEC);
        return buf_text(&name);
    }
    error_set_errno(err, "cannot write the core %s", path);
    buf_free(&name);
    return NULL;
}

bool core_check_path(const char *path, struct error *err)
{
    int fd;
    char *draft = open_draft(path, &fd, err);
    if (draft)
        close(fd);
    core_discard(draft);
    return draft != NULL;
}

static bool list_threads(struct core *core, struct error *err)
{
    uint64_t first = core->cause->tid, tid;
    if (first && program_general(core->program, first, NULL))
        VEC_PUSH(&core->tids, first);
    for (size_t i = 0; (tid = program_thread_at(core->program, i)); i++)
        if (tid != first && program_general(core->program, tid, NULL))
            VEC_PUSH(&core->tids, tid);
    return core->tids.count || fail(err, ERROR_BUSY, "a core needs a stopped thread, and the process has none");
}

char *core_draft(struct program *program, const struct crash_cause *cause, const char *path, struct error *err)
{
    struct core core = {.program = program, .cause = cause};
    int fd;
    char *draft = list_threads(&core, err) && plan_segments(&core, err) ? open_draft(path, &fd, err) : NULL;
    if (draft) {
        bool ok = write_core(&core, fd) || fail_errno(err, "cannot write the core %s", path);
        if ((close(fd) != 0 && ok && !fail_errno(err, "cannot write the core %s", path)) || !ok) {
            core_discard(draft);
            draft = NULL;
        }
    }
    VEC_FREE(&core.tids);
    VEC_FREE(&core.segments);
    return draft;
}

bool core_publish(char *draft, const char *path, struct error *err)
{
    bool ok = rename(draft, path) == 0 || fail_errno(err, "cannot write the core %s", path);
    if (ok)
        free(draft);
    else
        core_discard(draft);
    return ok;
}

void core_discard(char *draft)
{
    if (draft)
        unlink(draft);
    free(draft);
}
