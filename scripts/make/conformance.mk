# `make conformance` scores rspd against gdbserver and lldb-server, each on its debugger's own test suite.
# SUITE takes other files and options: SUITE="--compare gdb.base/break.exp 'gdb.server/*'".
SUITE ?=

.PHONY: conformance
conformance: $(BUILD)/rspd $(call tool,lldb-suite)
	@scripts/install-packages.sh conformance
	@$(TEST_SCRIPT) tests/conformance/run.py $(SUITE)
