/* What debuggers ask as they meet a process, as they follow its loader, and at every stop. A wrong guess costs bytes.
 */
#include <inttypes.h>

#include "control/tracing.h"
#include "rsp/fetch/fetch.h"
#include "rsp/run/stacks.h"

enum {
    SMALL_CODE = 64 << 10,
    FEW_THREADS = 128,
    FEW_IMAGES = 16,
    DYLD_ADDING = 0,
    CALLERS = 4,
};

/* The auxiliary vector's numbers. */
enum {
    AT_PHDR = 3,
    AT_BASE = 7,
    AT_ENTRY = 9,
    AT_SYSINFO_EHDR = 33
};

static void add_queries(struct fetch *fetch, const char *const *queries)
{
    for (; *queries; queries++)
        fetch_add_reply(fetch, fetch->tid, cursor_over_text(*queries));
}

/* Up to `most` bytes of the mapping that holds an address, which lldb also asks about. */
static void add_mapping(struct fetch *fetch, uint64_t address, uint64_t most)
{
    struct region region;
    if (!address || !program_region(fetch->program, address, &region) || region.start > address)
        return;
    fetch_add_region(fetch, address);
    uint64_t start = region.end - region.start <= most ? region.start : address;
    fetch_add_memory(fetch, start, min_u64(region.end - start, most));
}

/* gdb reads the code wherever it is about to set a breakpoint, and has some of its own. */
static void add_functions_that_gdb_watches(struct fetch *fetch)
{
    static const struct {
        const char *library, *function;
    } watched[] = {{"ld-", "_dl_debug_state"}, {"libc.so", "longjmp"}};
    struct modules *modules = program_modules(fetch->program);
    VEC_EACH (module, &modules->list) {
        for (size_t i = 0; i < COUNT(watched); i++) {
            if (starts_with(path_basename((*module)->path), watched[i].library))
                fetch_add_memory(fetch, modules_symbol_in(modules, *module, watched[i].function, NULL), 1);
        }
    }
}

static void add_link_map(struct fetch *fetch)
{
    struct loaded_images images;
    size_t word = fetch->program->arch->pointer_size;
    program_ask_loader(fetch->program, &images, NULL);
    VEC_EACH (image, &images.list) {
        uint64_t name;
        fetch_add_memory(fetch, image->link_map, 5 * word);
        if (memory_read_le(&fetch->program->memory, image->link_map + word, word, &name))
            fetch_add_memory(fetch, name, strlen(image->path) + 2 * word);
    }
    loaded_images_free(&images);
}

static void add_elf_loader(struct fetch *fetch, enum briefing briefing)
{
    static const char *const queries[] = {"qXfer:auxv:read::" FETCH_WHOLE_OBJECT,
                                          "qXfer:libraries-svr4:read::" FETCH_WHOLE_OBJECT, NULL};
    struct program *program = fetch->program;
    struct buf auxv = {0};
    add_queries(fetch, queries);
    program_auxv(program, &auxv);
    struct cursor values = cursor_over(auxv.data, auxv.len);
    uint64_t headers = auxv_value(program->arch, values, AT_PHDR);
    fetch_add_memory(fetch, headers, FETCH_BLOCK);
    add_mapping(fetch, auxv_value(program->arch, values, AT_ENTRY), SMALL_CODE);
    if (briefing == BRIEF_OPENING) {
        add_mapping(fetch, auxv_value(program->arch, values, AT_SYSINFO_EHDR), SMALL_CODE);
        add_mapping(fetch, auxv_value(program->arch, values, AT_BASE), 0);
    }
    struct svr4_places places = svr4_find_places(program->arch, &program->memory, values);
    fetch_add_memory(fetch, places.dynamic, FETCH_BLOCK);
    fetch_add_memory(fetch, places.r_debug, FETCH_BLOCK / 2);
    buf_free(&auxv);
    if (fetch->client->dialect.lacks_xml)
        add_link_map(fetch);
    if (fetch->client->dialect.reads_before_breakpoints)
        add_functions_that_gdb_watches(fetch);
}

/* dyld tells its notifier of a mode, a count, and an array whose entries of three words each start with an address. */
static void add_new_images(struct fetch *fetch, const union general_regs *regs)
{
    const struct arch *arch = fetch->program->arch;
    uint64_t count = arch_argument(arch, regs, &fetch->program->memory, 1),
             array = arch_argument(arch, regs, &fetch->program->memory, 2);
    fetch_add_memory(fetch, array, min_u64(count, LOADED_IMAGES_MAX) * 3 * arch->pointer_size);
    if ((uint32_t)arch_argument(arch, regs, &fetch->program->memory, 0) != DYLD_ADDING || count > FEW_IMAGES)
        return;
    struct buf addresses = {0};
    for (uint64_t i = 0, address;
         i < count &&
         memory_read_le(&fetch->program->memory, array + i * 3 * arch->pointer_size, arch->pointer_size, &address);
         i++)
        buf_printf(&addresses, "%s%" PRIu64, i ? "," : "", address);
    fetch_add_query(fetch, 0, "jGetLoadedDynamicLibrariesInfos:{\"solib_addresses\":[%s]}]", buf_text(&addresses));
    buf_free(&addresses);
}

static void add_dyld(struct fetch *fetch, enum briefing briefing, const union general_regs *regs)
{
    struct program *program = fetch->program;
    struct loaded_images images;
    program_ask_loader(program, &images, NULL);
    bool are_few = images.list.count <= FEW_IMAGES, lists_by_json = !fetch->client->dialect.needs_elf;
    if (lists_by_json && (briefing == BRIEF_OPENING || are_few))
        fetch_add_query(fetch, 0, "jGetLoadedDynamicLibrariesInfos:{\"fetch_all_solibs\":true}]");
    if (!lists_by_json)
        fetch_add_query(fetch, 0, "qXfer:libraries:read::" FETCH_WHOLE_OBJECT);
    if (lists_by_json && regs && arch_pc(program->arch, regs) == (images.notifier & ~UINT64_C(1)))
        add_new_images(fetch, regs);
    fetch_add_memory(fetch, program_dyld(program).infos_address, FETCH_BLOCK / 2);
    for (size_t i = 0; i < images.list.count && (are_few || !i); i++) {
        add_mapping(fetch, images.list.items[i].address, SMALL_CODE);
        if (lists_by_json && i)
            fetch_add_images(fetch, images.list.items[i].address, 0);
    }
    loaded_images_free(&images);
}

/* Where it has no unwind table, lldb checks that each frame lies in a stack and returns to code. */
static void add_frame_regions(struct fetch *fetch)
{
    struct walk walk;
    struct error err;
    if (!program_begin_quick_walk(fetch->program, fetch->tid, &walk, &err))
        return;
    fetch_add_region(fetch, walk.frame.values[walk.abi->sp]);
    for (int depth = 0; depth < CALLERS && (!depth || walk_step(&walk, &err) == WALK_CALLER); depth++)
        fetch_add_region(fetch, walk.frame.values[UNWIND_PC]);
}

static void add_thread_list(struct fetch *fetch, enum briefing briefing)
{
    struct client *client = fetch->client;
    struct program *program = fetch->program;
    if (program_thread_at(program, FEW_THREADS) && briefing != BRIEF_OPENING)
        return;
    if (client->dialect.lacks_xml) {
        add_queries(fetch, (const char *const[]){"qfThreadInfo", "qsThreadInfo", NULL});
    } else if (!client->dialect.takes_thread_lists) {
        fetch_add_query(fetch, 0, "qXfer:threads:read::" FETCH_WHOLE_OBJECT);
    } else if (briefing == BRIEF_OPENING || !program_thread_at(program, 1) ||
               !stacks_plan_list(client, client_find_process(client, program->pid, NULL))) {
        /* One that brings stacks is too large to send for a stop that lldb may pass by itself. */
        fetch_add_query(fetch, 0, "jThreadsInfo");
        if (program->os == OS_DARWIN)
            fetch_add_query(fetch, 0, "jThreadExtendedInfo:{\"thread\":%" PRIu64 "}]", fetch->tid);
    }
}

/* Selects the thread that `?` will. */
static void add_opening(struct fetch *fetch)
{
    static const char *const queries[] = {"qProcessInfo",
                                          "qC",
                                          "p0",
                                          "qOffsets",
                                          "qAttached",
                                          "qXfer:features:read:target.xml:" FETCH_WHOLE_OBJECT,
                                          "qXfer:exec-file:read::" FETCH_WHOLE_OBJECT,
                                          NULL};
    struct client *client = fetch->client;
    fetch_add_query(fetch, 0, "?");
    if (dispatch_packet(client, cursor_over_text("?"), &(struct error){0}))
        fetch->tid = (uint64_t)client->selected.tid;
    add_queries(fetch, queries);
    if (client->dialect.reads_all_registers)
        fetch_add_query(fetch, fetch->tid, "g");
    fetch_add_query(fetch, 0, "qAttached:%x", (unsigned)fetch->program->pid);
    fetch_add_query(fetch, 0, "qXfer:exec-file:read:%x:" FETCH_WHOLE_OBJECT, (unsigned)fetch->program->pid);
}

/* The link gives one reply to every request for the next variable, so that must be the end of the list. */
static void add_trace_definitions(struct fetch *fetch)
{
    static const char *const queries[] = {"qTfP", "qTfV", "qTsV", NULL};
    const struct trace *trace = control_trace(fetch->client->control);
    if (!trace->tracepoints.count && trace->variables.count == 1)
        add_queries(fetch, queries);
}

void fetch_add_briefing(struct fetch *fetch, enum briefing briefing)
{
    static const char *const about_rspd[] = {"qHostInfo",
                                             "vCont?",
                                             "x0,0",
                                             "qTStatus",
                                             "qVAttachOrWaitSupported",
                                             "qStructuredDataPlugins",
                                             "jThreadExtendedInfo:",
                                             "jGetLoadedDynamicLibrariesInfos:",
                                             NULL};
    static const char *const about_loader[] = {"qSymbol::", "qShlibInfoAddr", NULL};
    struct thread_id selected = fetch->client->selected;
    if (briefing == BRIEF_OPENING) {
        add_queries(fetch, about_rspd);
        add_trace_definitions(fetch);
    }
    if (!fetch->program)
        return;
    if (briefing == BRIEF_OPENING)
        add_opening(fetch);
    fetch_add_top(fetch);
    add_thread_list(fetch, briefing);
    if (briefing <= BRIEF_LOADING) {
        add_queries(fetch, about_loader);
        if (fetch->program->os == OS_DARWIN)
            add_dyld(fetch, briefing, program_general(fetch->program, fetch->tid, NULL));
        else
            add_elf_loader(fetch, briefing);
    }
    if (briefing != BRIEF_STEPPING)
        fetch_add_code(fetch, briefing != BRIEF_RUNNING);
    if (fetch->client->dialect.takes_thread_lists && (briefing == BRIEF_OPENING || fetch->program->os == OS_DARWIN))
        add_frame_regions(fetch);
    fetch->client->selected = selected;
}
