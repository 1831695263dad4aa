# The decoder of exception messages makes no system call, so it can be fuzzed without the rest of its backend.
FUZZ_SOURCES_mach_message := server/target/mach/message.c

# These test programs are for Darwin alone, so they are linted against the headers of the model's libSystem.
DARWIN_PROGRAM_LINTS := $(patsubst %,$(BUILD)/lint/tests/programs/%.c.ok,darwin last_words mach_handler sleepers stuck)
$(DARWIN_PROGRAM_LINTS): LINT_CC = $(call llvm_program,clang)
$(DARWIN_PROGRAM_LINTS): LINT_FLAGS = -target arm64-apple-macos12 -nostdlibinc \
	-isystem tests/xnu/guest/include $(WARNINGS)
