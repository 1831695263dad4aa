# `make install`, `make uninstall` and `make dist`.
PREFIX ?= /usr/local
# Only bash expands the tilde of PREFIX=~/.local.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))
VERSION := $(shell sed -n 's/.*RSPD_VERSION "\(.*\)"/\1/p' server/base/version.h)

# Where the Homebrew formula says that the source tarball is. Set it to the folder of a release.
DIST_URL ?= file://$(abspath $(BUILD))/dist

# These goals install nothing, so they say what will.
ifneq ($(filter all model install,$(or $(MAKECMDGOALS),all)),)
ifeq ($(shell $(PKG_CONFIG) --exists libuv capstone 2>/dev/null && echo found),)
$(warning pkg-config does not find libuv and capstone. To install them, run: scripts/install-packages.sh build)
endif
endif

.PHONY: install uninstall dist dist-files
install: all
	@scripts/package/files.sh install $(HOST_OS) "$(DESTDIR)$(PREFIX)" $(BUILD)

uninstall:
	@scripts/package/files.sh uninstall $(HOST_OS) "$(DESTDIR)$(PREFIX)"

dist:
	@scripts/install-packages.sh dist
	@$(MAKE) $(SUBMAKE_FLAGS) dist-files

dist-files: all $(DARWIN_PRODUCTS)
	@scripts/package/dist.sh $(BUILD) $(VERSION) $(DIST_URL)
