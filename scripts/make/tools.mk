# Tools that the system's packages lack. Each has a folder under TOOLS; naming $(call tool,NAME) as a prerequisite
# downloads it. Checkouts can share one copy by setting RSPD_TOOLS, which the tests read as well.
RSPD_TOOLS ?= $(CURDIR)/build/tools
export RSPD_TOOLS
TOOLS := $(RSPD_TOOLS)

tool = $(patsubst %,$(TOOLS)/%/.complete,$(1))

.PRECIOUS: $(TOOLS)/%/.complete
$(TOOLS)/%/.complete:
	@scripts/fetch-tool.sh $(TOOLS) $*
