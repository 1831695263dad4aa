# `make shadow` scores the unwinder against a shadow stack, and prints the table of docs/development/unwinding.md.
# SHADOW="WORD..." keeps the runs whose names have all those words.
SHADOW_SOURCES := $(wildcard tests/binaries/shadow/*.c tests/harness/emulator.c server/unwind/*/*.c server/image/*.c arch/*.c) $(BASE_SOURCES)
SHADOW_TOOLS := apple-tools osx-64 osx-arm64 rollup-darwin-arm64 rollup-darwin-x64 rollup-linux-arm-gnueabihf \
	rollup-win32-arm64-msvc sharp-win32-arm64 tns-ios watcher-darwin-arm64 watcher-darwin-x64 watcher-win32-arm64

$(BUILD)/shadow: $(call objects,host,$(SHADOW_SOURCES))
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(CAPSTONE_LIBS) -lz -lunicorn -o $@

.PHONY: shadow
shadow:
	@scripts/install-packages.sh test
	@scripts/fetch-tool.sh $(TOOLS) $(SHADOW_TOOLS)
	@$(MAKE) $(SUBMAKE_FLAGS) --silent $(BUILD)/shadow
	@$(TEST_SCRIPT) tests/binaries/shadow/runs.py $(SHADOW)

ifeq ($(HOST_OS),Linux)
bench: $(BUILD)/shadow
test-programs: $(BUILD)/shadow
endif
