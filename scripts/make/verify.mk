# Unicorn judges the effects of instructions, their emulation and their copies, and mutated unwind tables.
UNICORN_TESTS := $(foreach folder,unit capstone5/unit,$(addprefix $(BUILD)/$(folder)/,test_effect test_step test_trampoline))
$(UNICORN_TESTS): $(BUILD)/sanitized/tests/harness/emulator.o
$(UNICORN_TESTS): UNIT_LIBS += -lunicorn

$(BUILD)/verify/parts.a: $(call objects,host,$(BASE_SOURCES) $(wildcard arch/*.c server/image/*.c server/unwind/*/*.c))
	@mkdir -p $(@D)
	rm -f $@
	$(AR) qcs $@ $^

VERIFY_JUDGES := $(BUILD)/verify/mutate $(BUILD)/verify/derive

$(VERIFY_JUDGES): $(BUILD)/verify/%: $(BUILD)/host/tests/binaries/verify/%.o \
	$(call objects,host,tests/binaries/verify/trace.c tests/harness/emulator.c) $(BUILD)/verify/parts.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(CAPSTONE_LIBS) -lz -lunicorn -o $@

test-programs: $(VERIFY_JUDGES)

# The figures of docs/development/unwinding.md: every real binary, and the long mutation test.
FIGURE_TOOLS := osx-64 osx-arm64 $(addprefix watcher-,darwin-arm64 darwin-x64 win32-arm64) sharp-win32-arm64 tns-ios \
	$(addprefix rollup-,darwin-arm64 darwin-x64 win32-arm64-msvc linux-arm-gnueabihf)

.PHONY: check-unwind-figures
check-unwind-figures: $(BUILD)/rspd $(VERIFY_JUDGES) $(call tool,$(FIGURE_TOOLS))
	RSPD_FULL=1 $(PYTHON) -m pytest -q -s tests/binaries/verify/test_real_binaries.py
