$(BUILD)/unit/test_run_control: $(call objects,sanitized,$(wildcard tests/unit/scripted_*.c))
$(BUILD)/unit/test_run_control: UNIT_LIBS += -Wl,--wrap=program_find_symbol

# Fuzzed packets reach a real process, but no file outside a folder of their own and no other process.
FUZZ_SOURCES_packets := $(LINUX_SOURCES)
FUZZ_LIBS_packets := $(foreach name,open64 unlink mkdir chmod symlink,-Wl,--wrap=$(name))

$(BUILD)/patchable: $(call objects,host,tests/bench/patchable.c $(BASE_SOURCES) $(wildcard arch/*.c arch/*/*.c server/image/*.c))
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(SERVER_LIBS) -o $@

bench: $(BUILD)/patchable
