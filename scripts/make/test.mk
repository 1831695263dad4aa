# `make test`, `make demo` and `make check-capstone5`.

# Arguments for pytest, such as TESTS="tests/e2e -k watch".
TESTS ?=

TEST_TOOLS := apple-headers apple-tools capstone-source capstone5 gdb16 gdb18 libuv-source lldb21 nginx osx-64 osx-arm64 \
	libraries-arm64 libraries-armhf watcher-win32-arm64 watcher-darwin-arm64 watcher-darwin-x64 tns-ios \
	lldb-suite rollup-linux-arm-gnueabihf

# What the tests run. A fragment adds its own as a prerequisite of test-programs, or of test-programs-with-tools if
# it takes a download to build.
.PHONY: test test-programs test-programs-with-tools demo check-capstone5
test-programs: all unit
test-programs-with-tools: dist-files check-capstone5

ifeq ($(HOST_OS),Linux)
test-programs: model fuzzers
endif

# Without the downloads, the tests that need them are skipped and listed.
test:
	@scripts/install-packages.sh test
	@goals=test-programs; \
	if [ $(HOST_OS) = Linux ] && scripts/fetch-tool.sh $(TOOLS) $(TEST_TOOLS); then \
		goals="$$goals test-programs-with-tools"; \
	fi; \
	echo "Building the programs under test"; \
	$(MAKE) $(SUBMAKE_FLAGS) --silent $$goals
	@$(PYTHON) scripts/run_tests.py --jobs $(JOBS) -- $(TESTS)

demo:
	@scripts/install-packages.sh demo
	@echo "Building rspd"
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all $(if $(filter Linux,$(HOST_OS)),model)
	@scripts/demo.sh $(BUILD)

# Debian has capstone 4 and Homebrew has 5. Only arch/ includes it, so only arch/ is compiled again; the unit tests
# are linked to the result, and `make test` runs those that use it.
CAPSTONE5 := $(TOOLS)/capstone5
CAPSTONE5_OBJECTS := $(call objects,capstone5,$(wildcard arch/*.c arch/*/*.c))
CAPSTONE5_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/capstone5/unit/%,$(shell \
	grep -l -E '"(arch/(decoder|effect|step)|unwind/(analysis/code|verify/verify))\.h"' tests/unit/test_*.c 2>/dev/null))

$(BUILD)/capstone5/%.o: %.c | $(call tool,capstone5)
	@mkdir -p $(@D)
	$(CC) -isystem $(CAPSTONE5)/include $(SOURCE_FLAGS) -O1 -Werror -MMD -MP -c $< -o $@

$(BUILD)/capstone5/rspd: $(CAPSTONE5_OBJECTS) \
	$(call objects,host,$(filter-out arch/%,$(SERVER_SOURCES)) $(HOST_BACKEND_SOURCES))
	$(CC) $(LDFLAGS) $^ $(CAPSTONE5)/lib/libcapstone.a $(UV_LIBS) -lz -o $@

$(BUILD)/capstone5/unit/%: $(BUILD)/sanitized/tests/unit/%.o $(BUILD)/sanitized/tests/unit/check.o $(CAPSTONE5_OBJECTS) \
	$(BUILD)/sanitized/librspd.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) $(LDFLAGS) $(filter %.o,$^) $(filter %.a,$^) $(CAPSTONE5)/lib/libcapstone.a $(UV_LIBS) -lz \
		$(UNIT_LIBS) -o $@

check-capstone5: $(BUILD)/capstone5/rspd $(CAPSTONE5_TESTS)
