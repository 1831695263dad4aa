# `make fuzz` runs each tests/fuzz/NAME.c for FUZZ_SECONDS and reports its coverage. FUZZ="NAME..." picks some.
# A fragment gives a target more than the backend-free product with FUZZ_SOURCES_NAME, FUZZ_CFLAGS_NAME (for those
# sources and the target itself) and FUZZ_LIBS_NAME.
FUZZ ?= $(patsubst tests/fuzz/%.c,%,$(wildcard tests/fuzz/*.c))
FUZZ_SECONDS ?= 60
FUZZ_CC ?= $(call llvm_program,clang)
FUZZ_FLAGS := -O1 -gline-tables-only $(SANITIZERS) -fprofile-instr-generate -fcoverage-mapping
FUZZERS = $(FUZZ:%=$(BUILD)/fuzz/%)
fuzz_compile = $(FUZZ_CC) $(SOURCE_FLAGS) $(LIBRARY_CFLAGS) $(CPPFLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MMD -MP

$(BUILD)/fuzzed/%.o: %.c
	@mkdir -p $(@D)
	$(fuzz_compile) -c $< -o $@

$(BUILD)/fuzzed/librspd.a: $(call objects,fuzzed,$(filter-out server/main.c,$(SERVER_SOURCES)))
	rm -f $@
	$(AR) qcs $@ $^

# The prerequisites are expanded late, because the fragments that set the variables may come after this one.
.SECONDEXPANSION:
define fuzz_target
$(BUILD)/fuzzed-$(1)/%.o: %.c
	@mkdir -p $$(@D)
	$$(fuzz_compile) $$(FUZZ_CFLAGS_$(1)) -c $$< -o $$@

$(BUILD)/fuzz/$(1): $$$$(call objects,fuzzed-$(1),tests/fuzz/$(1).c $$$$(FUZZ_SOURCES_$(1))) $(BUILD)/fuzzed/librspd.a
	@mkdir -p $$(@D)
	$$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer $$(filter %.o,$$^) $$(filter %.a,$$^) $$(SERVER_LIBS) \
		$$(FUZZ_LIBS_$(1)) -o $$@
endef
$(foreach name,$(FUZZ),$(eval $(call fuzz_target,$(name))))

.PHONY: fuzz fuzzers
fuzzers: $(FUZZERS)

fuzz:
	@scripts/install-packages.sh fuzz
	@$(MAKE) $(SUBMAKE_FLAGS) fuzzers
	@$(PYTHON) scripts/fuzz.py --build $(BUILD) --seconds $(FUZZ_SECONDS) --jobs $(JOBS) \
		--profdata $(call llvm_program,llvm-profdata) --cov $(call llvm_program,llvm-cov) $(FUZZ)
