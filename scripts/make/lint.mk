# `make lint` and `make format`. Both take FILES="..." to work on just those. Each C file's result is kept under
# build/lint, so a second run checks only what has changed.
FILES ?= $(shell find arch server transport tests scripts .ci .github -type f -not -path '*/__pycache__/*' | sort)

CLANG_FORMAT ?= $(call llvm_program,clang-format)
CLANG_TIDY ?= $(call llvm_program,clang-tidy)
RUFF ?= $(TOOLS)/ruff/bin/ruff

c_files = $(filter %.c %.h %.cpp,$(FILES))
workflows = $(filter .github/workflows/%,$(FILES))
python_files = $(filter %.py,$(FILES))
shell_files = $(if $(FILES),$(shell grep -l -E -m 1 '^(.!/bin/(ba)?sh|.!/usr/bin/env bash|. shellcheck shell=)' \
	$(filter-out %.py %.c %.md,$(FILES)) /dev/null))

# $(call if_any,COMMAND,FILES)
if_any = $(if $(2),@echo $(notdir $(firstword $(1))) $(word 2,$(1)) && $(1) $(2))

.PHONY: lint format lint-files lint-format lint-python lint-shell lint-workflows
lint:
	@scripts/install-packages.sh lint
	@$(MAKE) $(SUBMAKE_FLAGS) --keep-going lint-files

lint-files: lint-format lint-python lint-shell lint-workflows

lint-format:
	$(call if_any,$(CLANG_FORMAT) --dry-run --Werror,$(c_files))

lint-python: $(call tool,ruff)
	$(call if_any,$(RUFF) check --quiet,$(python_files))
	$(call if_any,$(RUFF) format --quiet --diff,$(python_files))
	$(call if_any,mypy --strict --no-error-summary --cache-dir $(BUILD)/cache/mypy,$(filter-out tests/%,$(python_files)))

lint-shell:
	$(call if_any,shellcheck --external-sources,$(shell_files))

lint-workflows: $(if $(workflows),$(call tool,actionlint))
	$(call if_any,$(TOOLS)/actionlint/bin/actionlint -oneline,$(workflows))

format: $(call tool,ruff)
	$(call if_any,$(CLANG_FORMAT) -i,$(c_files))
	$(call if_any,$(RUFF) check --quiet --select I --fix,$(python_files))
	$(call if_any,$(RUFF) format --quiet,$(python_files))

# A C file goes through the host's compiler and through clang-tidy, which reports clang's warnings too. A fragment
# sets LINT_FLAGS on $(BUILD)/lint/FILE.ok for a file that needs other flags, and LINT_CC if only clang can compile it.
LINT_FLAGS = $(SOURCE_FLAGS) $(LIBRARY_CFLAGS)
LINT_CC = $(CC)

ifneq ($(filter lint-files,$(MAKECMDGOALS)),)
lint-files: $(patsubst %,$(BUILD)/lint/%.ok,$(filter %.c,$(FILES)))
lint-files: $(if $(filter arch/% server/% transport/%,$(FILES)),lint-layers)
endif

$(BUILD)/lint/%.c.ok: %.c .clang-tidy
	@mkdir -p $(@D)
	@$(LINT_CC) $(LINT_FLAGS) -Werror -fsyntax-only -MMD -MP -MT $@ -MF $(@:.ok=.d) $<
	@$(CLANG_TIDY) --quiet $< -- $(LINT_FLAGS) -fno-caret-diagnostics
	@touch $@
