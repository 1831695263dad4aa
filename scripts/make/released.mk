# The last release, from the project's history. The tests hold today's programs to its interface.
RELEASED_COMMIT := 346c0b3

$(BUILD)/released/build/rspd: scripts/make/released.mk
	@rm -rf $(BUILD)/released && mkdir -p $(BUILD)/released
	@git archive $(RELEASED_COMMIT) Makefile arch launchd scripts server transport | tar -x -C $(BUILD)/released
	@$(MAKE) -C $(BUILD)/released BUILD=build CFLAGS=-O0 CPPFLAGS= all

# A source archive or a shallow clone lacks that commit, and those tests are then skipped.
ifneq ($(shell git rev-parse --verify --quiet '$(RELEASED_COMMIT)^{commit}' 2>/dev/null),)
test-programs: $(BUILD)/released/build/rspd
endif
