# `make` builds rspd and rspd-link for this host. docs/development/building.md lists the other targets, whose rules are in
# scripts/make/. Everything that is built or downloaded goes under build/.
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SUFFIXES:

BUILD := build
HOST_OS := $(shell uname -s)
PKG_CONFIG ?= pkg-config

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wformat=2
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

# What every compiler of our sources needs, whatever it builds for.
SOURCE_FLAGS := -std=gnu11 -I. -Iserver -D_GNU_SOURCE -D_DARWIN_C_SOURCE -D_FILE_OFFSET_BITS=64 $(WARNINGS)

# capstone's pkg-config file names the folder that holds capstone.h; the sources include <capstone/capstone.h>.
LIBRARY_CFLAGS ?= $(patsubst -I%,-isystem %,$(patsubst %/include/capstone,%/include, \
	$(shell $(PKG_CONFIG) --cflags libuv capstone 2>/dev/null)))
UV_LIBS ?= $(shell $(PKG_CONFIG) --libs libuv 2>/dev/null || echo -luv)

# Linux's shared capstone costs 5 MB of memory to relocate tables for CPUs that rspd never decodes. So the archive is
# preferred, with those CPUs' entry points defined away so that the linker leaves them out.
CAPSTONE_ARCHIVE := $(if $(filter Linux,$(HOST_OS)), \
	$(wildcard $(shell $(PKG_CONFIG) --variable=libdir capstone 2>/dev/null)/libcapstone.a))
OTHER_CPUS = $(shell nm $(CAPSTONE_ARCHIVE) | \
	awk '/ U .*_(global_init|option)$$/ && $$2 !~ /^(ARM|AArch64|X86|cs)_/ {print $$2}')
ifneq ($(strip $(CAPSTONE_ARCHIVE)),)
CAPSTONE_LIBS ?= $(foreach name,$(sort $(OTHER_CPUS)),-Wl,--defsym=$(name)=0) $(CAPSTONE_ARCHIVE)
else
CAPSTONE_LIBS ?= $(shell $(PKG_CONFIG) --libs capstone 2>/dev/null || echo -lcapstone)
endif
SERVER_LIBS ?= $(UV_LIBS) $(CAPSTONE_LIBS) -lz
COMPILE = $(CC) $(SOURCE_FLAGS) $(LIBRARY_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP

BASE_SOURCES := $(wildcard server/base/*.c)
TRANSPORT_SOURCES := $(wildcard transport/*.c)
LINUX_SOURCES := $(wildcard server/target/linux/*.c)
MACH_SOURCES := $(wildcard server/target/mach/*.c)
HOST_BACKEND_SOURCES := $(if $(filter Darwin,$(HOST_OS)),$(MACH_SOURCES),$(LINUX_SOURCES))

# All of rspd but its backend.
SERVER_SOURCES := $(filter-out $(LINUX_SOURCES) $(MACH_SOURCES),$(wildcard server/*.c server/*/*.c server/*/*/*.c)) \
	$(wildcard arch/*.c arch/*/*.c) $(TRANSPORT_SOURCES)

# $(call objects,VARIANT,SOURCES)
objects = $(patsubst %.c,$(BUILD)/$(1)/%.o,$(2))

.PHONY: all clean unit
all: $(BUILD)/rspd

$(BUILD)/host/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(BUILD)/rspd: $(call objects,host,$(SERVER_SOURCES) $(HOST_BACKEND_SOURCES))
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(SERVER_LIBS) -o $@

# Each tests/unit/test_NAME.c is a program, linked with what it uses of the product. A fragment adds other objects
# to one by naming them as its prerequisites.
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/test_*.c))

$(BUILD)/sanitized/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -O1 $(SANITIZERS) -c $< -o $@

$(BUILD)/sanitized/librspd.a: $(call objects,sanitized,$(filter-out server/main.c,$(SERVER_SOURCES)))
	rm -f $@
	$(AR) qcs $@ $^

$(UNIT_TESTS): $(BUILD)/unit/%: $(BUILD)/sanitized/tests/unit/%.o $(BUILD)/sanitized/tests/unit/check.o \
	$(BUILD)/sanitized/librspd.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) $(LDFLAGS) $(filter %.o,$^) $(filter %.a,$^) $(SERVER_LIBS) $(UNIT_LIBS) -o $@

unit: $(UNIT_TESTS)

clean:
	rm -rf $(BUILD)

include $(wildcard scripts/make/*.mk)
-include $(shell find $(BUILD) -maxdepth 7 -name '*.d' -type f -not -path '$(BUILD)/tools/*' 2>/dev/null)
