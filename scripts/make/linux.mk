# rspd for ARM Linux, with Debian's static builds of libuv, capstone and zlib.
# The tests boot an arm64 kernel and, with RSPD_FULL=1, an armv7 one too.
# They are unoptimised unless ARM_CFLAGS says otherwise, since that builds faster.
ARM_CFLAGS ?= -O0
triplet_arm64 := aarch64-linux-gnu
triplet_armv7 := arm-linux-gnueabihf

# $(call arm_build,CPU,DEBIAN_ARCHITECTURE)
define arm_build
$(BUILD)/arm/$(1)/%.o: %.c | $(call tool,libraries-$(2))
	@mkdir -p $$(@D)
	@$(triplet_$(1))-gcc $(SOURCE_FLAGS) -idirafter $(TOOLS)/libraries-$(2)/usr/include $(CPPFLAGS) $(ARM_CFLAGS) \
		-MMD -MP -c $$< -o $$@

$(BUILD)/arm/$(1)/rspd: $(call objects,arm/$(1),$(SERVER_SOURCES) $(LINUX_SOURCES))
	@echo "link $$@"
	@$(triplet_$(1))-gcc $$^ -L$(TOOLS)/libraries-$(2)/usr/lib/$(triplet_$(1)) -luv_a -l:libcapstone.a -l:libz.a -o $$@

arm-$(1): $(BUILD)/arm/$(1)/rspd
endef
$(eval $(call arm_build,arm64,arm64))
$(eval $(call arm_build,armv7,armhf))

.PHONY: arm-arm64 arm-armv7
ifeq ($(HOST_OS),Linux)
test-programs-with-tools: arm-arm64 $(if $(RSPD_FULL),arm-armv7)
endif

# The relocations of capstone's tables take 200 KB of memory unless they are packed, which needs binutils 2.38 and
# glibc 2.36.
PACKED_RELOCATIONS := -Wl,-z,pack-relative-relocs
ifeq ($(HOST_OS),Linux)
$(BUILD)/rspd: SERVER_LIBS += $(shell probe=$$(mktemp) && \
	printf '\043include <elf.h>\nint main(void) { return !DT_RELR; }\n' | \
	$(CC) -x c - $(PACKED_RELOCATIONS) -Wl,--fatal-warnings -o $$probe 2>/dev/null && echo $(PACKED_RELOCATIONS); \
	rm -f $$probe)
endif
