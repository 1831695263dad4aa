# rspd-link, and the benchmarks. Where libusbmuxd is missing, rspd-link is built for --tcp alone.
USBMUXD_PACKAGE := $(firstword $(foreach name,libusbmuxd-2.0 libusbmuxd, \
	$(shell $(PKG_CONFIG) --exists $(name) 2>/dev/null && echo $(name))))
USBMUXD_CFLAGS ?= $(if $(USBMUXD_PACKAGE),$(shell $(PKG_CONFIG) --cflags $(USBMUXD_PACKAGE)),-DWITHOUT_USBMUXD)
USBMUXD_LIBS ?= $(if $(USBMUXD_PACKAGE),$(shell $(PKG_CONFIG) --libs $(USBMUXD_PACKAGE)))

LINK_SOURCES := $(wildcard transport/link/*.c)
# The part that does no I/O.
RELAY_SOURCES := $(addprefix transport/link/,cache.c forecast.c relay.c sites.c store.c views.c)

all: $(BUILD)/rspd-link

$(BUILD)/rspd-link: $(call objects,host,$(LINK_SOURCES) $(TRANSPORT_SOURCES) $(BASE_SOURCES))
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(UV_LIBS) $(USBMUXD_LIBS) -lz -o $@

# The name of this file records whether libusbmuxd was found, so that installing it rebuilds what uses it.
USBMUXD_STAMP := $(BUILD)/host/usbmuxd-$(or $(USBMUXD_PACKAGE),missing).stamp
$(USBMUXD_STAMP):
	@mkdir -p $(@D) && rm -f $(@D)/usbmuxd-*.stamp && touch $@

$(BUILD)/host/transport/link/device.o: SOURCE_FLAGS += $(USBMUXD_CFLAGS)
$(BUILD)/host/transport/link/device.o: $(USBMUXD_STAMP)

FUZZ_SOURCES_link := $(RELAY_SOURCES)

# BENCH takes the options of tests/bench/run.py, such as --quick.
.PHONY: bench
bench: all model $(call tool,gdb16)
	$(TEST_SCRIPT) tests/bench/run.py $(BENCH)
