# The decoder of exception messages makes no system call, so it can be fuzzed without the rest of its backend.
FUZZ_SOURCES_mach_message := server/target/mach/message.c

# This test program is for Darwin alone, so it is linted against the headers of the model's libSystem.
$(BUILD)/lint/tests/programs/darwin.c.ok: LINT_CC = $(call llvm_program,clang)
$(BUILD)/lint/tests/programs/darwin.c.ok: LINT_FLAGS = -target arm64-apple-macos12 -nostdlibinc \
	-isystem tests/xnu/guest/include $(WARNINGS)
