# Included first, because the other fragments use these names in their rules.

# Tools that the system's packages lack. Each has a folder under TOOLS; naming $(call tool,NAME) as a prerequisite
# downloads it. Checkouts can share one copy by setting RSPD_TOOLS, which the tests read as well.
RSPD_TOOLS ?= $(CURDIR)/build/tools
export RSPD_TOOLS
TOOLS := $(RSPD_TOOLS)

tool = $(patsubst %,$(TOOLS)/%/.complete,$(1))

.PRECIOUS: $(TOOLS)/%/.complete
$(TOOLS)/%/.complete:
	@scripts/fetch-tool.sh $(TOOLS) $*

# Debian's Python modules belong to its own interpreter, whatever comes first on PATH.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)

# For the scripts under tests/, which import the harness.
TEST_SCRIPT = PYTHONPATH=$(CURDIR)/tests $(PYTHON)

# A target that installs packages does its building in a second make, which then finds them. That one uses every
# processor unless the caller chose a number.
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
SUBMAKE_FLAGS = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

# $(call llvm_program,NAME): LLVM 19's, as Debian or Homebrew names it.
llvm_program = $(if $(filter Darwin,$(HOST_OS)),$(shell brew --prefix llvm@19)/bin/$(1),$(1)-19)
