/* The walker on made-up memory, in code that belongs to no image. */
#include "base/buf.h"
#include "check.h"
#include "report/demangle.h"
#include "unwind/walk/walk.h"

enum {
    CODE = 0x10000,
    STACK = 0x11000,
    MEMORY_END = 0x13000,
    FP = 29,
    LR = 30,
    SP = 31,
};

#define ARM64_BLR 0xd63f0200U
#define ARM64_BRK 0xd4200000U

static uint8_t memory[MEMORY_END - CODE];
static struct modules no_modules;

static size_t read_memory(UNUSED void *context, uint64_t address, void *out, size_t len)
{
    if (address < CODE || address >= MEMORY_END)
        return 0;
    len = min_u64(len, MEMORY_END - address);
    memcpy(out, memory + (address - CODE), len);
    return len;
}

static bool is_executable(UNUSED const void *context, uint64_t address)
{
    return address >= CODE && address < STACK;
}

static void put(uint64_t address, size_t size, uint64_t value)
{
    store_le(memory + (address - CODE), size, value);
}

static struct unwinder unwinder_for(enum cpu cpu)
{
    return (struct unwinder){.cpu = cpu,
                             .os = OS_LINUX,
                             .address_mask = (UINT64_C(1) << 47) - 1,
                             .memory = {read_memory, NULL},
                             .modules = &no_modules,
                             .is_executable = is_executable};
}

/* Calls alternate with traps, so the code itself tells nothing. */
static struct frame opaque_arm64(void)
{
    memset(memory, 0, sizeof memory);
    for (uint64_t address = CODE; address < STACK; address += 8)
        put(address, 8, (uint64_t)ARM64_BRK << 32 | ARM64_BLR);
    return (struct frame){.values = {[UNWIND_PC] = CODE + 4, [SP] = STACK}, .known = unwind_abi(CPU_ARM64)->columns};
}

/* Each caller's offset into the code and its method, then why the walk ended. */
static void check_walk(enum cpu cpu, const struct frame *frame, const char *expected)
{
    static struct walk walk;
    struct unwinder unwinder = unwinder_for(cpu);
    struct buf text = {0};
    struct error err;
    for (walk_begin(&walk, &unwinder, frame); walk_step(&walk, &err) == WALK_CALLER;)
        buf_printf(&text, "%d %s, ", (int)(walk.frame.values[UNWIND_PC] - CODE), unwind_method_name(walk.frame.method));
    buf_put_text(&text, err.text);
    CHECK_TEXT("walk", buf_text(&text), expected);
    buf_free(&text);
    unwinder_free(&unwinder);
}

TEST(frame_records_with_signed_return_addresses)
{
    struct frame frame = opaque_arm64();
    frame.values[FP] = STACK + 32;
    put(STACK + 32, 8, STACK + 96);
    put(STACK + 40, 8, UINT64_C(0x3b5a800000000000) | (CODE + 12));
    put(STACK + 104, 8, CODE + 20);
    check_walk(CPU_ARM64, &frame, "12 frame-pointer, 20 frame-pointer, outermost frame");
}

TEST(a_guess_must_lead_to_an_address_after_a_call)
{
    struct frame frame = opaque_arm64();
    frame.values[FP] = STACK + 32;
    put(STACK + 40, 8, CODE + 16);
    check_walk(CPU_ARM64, &frame,
               "0x10004 is in no image, and no path from it returns; nor does the frame pointer lead to a caller");
}

TEST(a_record_that_points_to_itself)
{
    struct frame frame = opaque_arm64();
    frame.values[FP] = STACK + 32;
    put(STACK + 32, 8, STACK + 32);
    put(STACK + 40, 8, CODE + 12);
    check_walk(CPU_ARM64, &frame,
               "12 frame-pointer, 0x1000c is in no image, and no path from it returns; nor does the frame pointer lead "
               "to a caller");
}

TEST(a_signal_frame_that_interrupted_itself)
{
    struct frame frame = opaque_arm64();
    put(CODE, 8, UINT64_C(0xd4000001d2801168));
    put(STACK + 560, 8, STACK);
    put(STACK + 568, 8, CODE + 4);
    check_walk(CPU_ARM64, &frame, "4 signal, the frames form a loop: the stack is corrupt");
}

/* The kernel's rt_sigframe has x0 at 312 and pc at 568. */
TEST(an_arm64_signal_frame_gives_each_register_and_its_place)
{
    static struct walk walk;
    struct unwinder unwinder = unwinder_for(CPU_ARM64);
    struct frame frame = opaque_arm64();
    struct error err;
    put(CODE, 8, UINT64_C(0xd4000001d2801168));
    put(STACK + 312 + 8 * 19, 8, 19);
    put(STACK + 312 + 8 * LR, 8, CODE + 44);
    put(STACK + 560, 8, STACK + 4096);
    walk_begin(&walk, &unwinder, &frame);
    REQUIRE(walk_step(&walk, &err) == WALK_CALLER);
    CHECK_EQUAL("x19", walk.frame.values[19], 19);
    CHECK_EQUAL("its place", walk.frame.saved_at[19], STACK + 312 + 8 * 19);
    CHECK((walk.frame.saved & COLUMN_BIT(19)) && !walk.frame.pc_is_return);
    unwinder_free(&unwinder);
    check_walk(CPU_ARM64, &frame, "-65536 signal, 44 leaf, outermost frame"); /* it interrupted a call through null */
}

/* pop {r4, pc} in Thumb was interrupted; the context is at 160 for rt_sigreturn, and cpsr follows pc. */
TEST(an_armv7_signal_frame_gives_the_instruction_set)
{
    struct frame frame = {.values = {[UNWIND_PC] = CODE, [13] = STACK}, .known = unwind_abi(CPU_ARMV7)->columns};
    memset(memory, 0xde, STACK - CODE);
    memset(memory + (STACK - CODE), 0, MEMORY_END - STACK);
    put(CODE, 8, UINT64_C(0xef000000e3a070ad));
    put(CODE + 32, 2, 0xbd10);
    put(CODE + 62, 2, 0x4798); /* blx r3 */
    put(STACK + 160 + 4 * 13, 4, STACK + 1024);
    put(STACK + 160 + 4 * 15, 4, CODE + 32);
    put(STACK + 160 + 4 * 16, 4, ARMV7_CPSR_THUMB);
    put(STACK + 1028, 4, CODE + 65);
    check_walk(CPU_ARMV7, &frame,
               "32 signal, 64 code, 0x10040 is in no image, and no path from it returns; nor does the frame pointer "
               "lead to a caller");
}

TEST(walks_over_random_stacks_end_and_say_why)
{
    static struct walk walk;
    struct unwinder unwinder = unwinder_for(CPU_ARM64);
    uint64_t seed = 1, longest = 0;
    for (int round = 0; round < 300; round++) {
        struct frame frame = opaque_arm64();
        put(CODE + 16, 8, UINT64_C(0xd4000001d2801168));
        for (uint64_t address = STACK; address < MEMORY_END; address += 8) {
            uint64_t pick = check_random(&seed);
            put(address, 8, address % 16 ? CODE + 4 + pick % 8 * 4 : STACK + pick % 500 * 16);
        }
        frame.values[FP] = STACK;
        struct error err = {0};
        uint64_t depth = 0;
        for (walk_begin(&walk, &unwinder, &frame); walk_step(&walk, &err) == WALK_CALLER;)
            REQUIRE(++depth < 100000);
        CHECK(err.text[0]);
        longest = max_u64(longest, depth);
    }
    CHECK(longest > 2);
    unwinder_free(&unwinder);
}

static char *demangle(const char *name)
{
    char *readable;
    demangle_all(&name, 1, &readable);
    return readable;
}

TEST(a_name_that_would_explode_stays_mangled)
{
    struct buf name = {0};
    buf_put_text(&name, "_Z1f1AIiE");
    for (int i = 0; i < 35; i++)
        buf_printf(&name, "S_IS%c_S%c_E", "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[i],
                   "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[i]);
    CHECK(!demangle(buf_text(&name)));
    buf_free(&name);

    char *ordinary = demangle("_ZNSt6vectorISt4pairIiPKcESaIS3_EE9push_backERKS3_");
    CHECK_CONTAINS("name", ordinary ? ordinary : "", "::push_back(std::pair<int, char const*> const&)");
    free(ordinary);
}
