# The agent through which the tests use another machine, built beside each rspd, and `make test-remote`.
AGENT := tests/harness/machines/agent

$(BUILD)/agent: $(BUILD)/host/$(AGENT).o
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@

define arm_agent
$(BUILD)/arm/$(1)/agent: $(BUILD)/arm/$(1)/$(AGENT).o
$(BUILD)/arm/$(1)/init: $(BUILD)/arm/$(1)/tests/harness/machines/guest_init.o
$(BUILD)/arm/$(1)/agent $(BUILD)/arm/$(1)/init:
	@$(triplet_$(1))-gcc $$^ -o $$@

arm-$(1): $(BUILD)/arm/$(1)/agent $(BUILD)/arm/$(1)/init
endef
$(foreach cpu,arm64 armv7,$(eval $(call arm_agent,$(cpu))))

$(DARWIN)/%/agent: $(DARWIN)/%/$(AGENT).o $(DARWIN)/%/libSystem.tbd
	@$(darwin_link)
	@$(sign_$(slice_os))

darwin-products: $(foreach slice,macos-arm64 macos-x86_64 ios-arm64,$(DARWIN)/$(slice)/agent)
test-programs: $(BUILD)/agent

# MACHINE is what RSPD_MACHINE takes, such as ssh:me@mac.
.PHONY: test-remote
test-remote:
	@test -n "$(MACHINE)" || { echo "Name the machine: make test-remote MACHINE=ssh:USER@HOST" >&2; exit 2; }
	@scripts/install-packages.sh test
	@scripts/fetch-tool.sh $(TOOLS) $(TEST_TOOLS)
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all $$(RSPD_MACHINE='$(MACHINE)' $(TEST_SCRIPT) -m harness.machines)
	@RSPD_MACHINE='$(MACHINE)' $(PYTHON) scripts/run_tests.py --jobs $(JOBS) -- $(or $(TESTS),tests/e2e)
