# The decoder of exception messages makes no system call, so it can be fuzzed without the rest of its backend.
FUZZ_SOURCES_mach_message := server/target/mach/message.c
