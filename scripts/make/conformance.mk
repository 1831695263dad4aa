# `make conformance` scores rspd against gdbserver on GDB's own test suite. SUITE takes other files and options:
# SUITE="--compare gdb.base/break.exp 'gdb.server/*'".
SUITE ?=

.PHONY: conformance
conformance: $(BUILD)/rspd
	@scripts/install-packages.sh conformance
	@$(TEST_SCRIPT) tests/conformance/run.py $(SUITE)
