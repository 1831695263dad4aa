# `make darwin`: signed binaries for macOS and iOS, built on Debian against Apple's headers, with libuv and capstone
# linked in. On a Mac, plain `make` builds for that Mac and signs the result.
MACOS_SIGNING := --force --sign - --identifier rspd --entitlements launchd/macos.entitlements

ifeq ($(HOST_OS),Darwin)
all: $(BUILD)/host/signed

$(BUILD)/host/signed: $(BUILD)/rspd launchd/macos.entitlements
	codesign $(MACOS_SIGNING) $<
	@touch $@
endif

DARWIN := $(BUILD)/darwin
DARWIN_CC ?= clang-19
DARWIN_CFLAGS ?= -O2
APPLE_HEADERS := $(TOOLS)/apple-headers/lib/zig/libc/include/any-macos-any
APPLE_EXPORTS := $(TOOLS)/apple-headers/lib/zig/libc/darwin/libSystem.tbd
APPLE_TOOL := $(TOOLS)/apple-tools/bin/arm64-apple-darwin20.0.0-
APPLE_SDK_VERSION := 15.5
CODESIGN := $(TOOLS)/apple-tools/bin/codesign
DARWIN_TOOLS := $(call tool,apple-headers apple-tools libuv-source capstone-source)

# A slice is named OS-CPU.
DARWIN_SLICES := macos-arm64 macos-x86_64 ios-arm64 ios-arm64e
oldest_macos := 11.0
oldest_ios := 14.0
slice_os = $(firstword $(subst -, ,$(SLICE)))
slice_cpu = $(lastword $(subst -, ,$(SLICE)))

# Apple's compiler turns these on for arm64e, and the system's libraries expect signed function pointers.
flags_arm64e := -fptrauth-calls -fptrauth-returns -fptrauth-intrinsics -fptrauth-auth-traps -fptrauth-indirect-gotos
# From iOS 14 an arm64e file must declare version 0 of the signing ABI, in the top bit of its CPU subtype. clang 19
# follows that ABI for C, but leaves the bit clear.
finish_arm64e = printf '\200' | dd of=$@ bs=1 seek=11 conv=notrunc status=none

darwin_compile = $(DARWIN_CC) -target $(slice_cpu)-apple-$(slice_os)$(oldest_$(slice_os)) $(flags_$(slice_cpu)) \
	-nostdlibinc -isystem $(APPLE_HEADERS) -isystem $(LIBUV)/include -isystem $(CAPSTONE)/include $(DARWIN_CFLAGS)
darwin_link = $(APPLE_TOOL)ld -arch $(slice_cpu) -platform_version $(slice_os) $(oldest_$(slice_os)) \
	$(APPLE_SDK_VERSION) -fatal_warnings -dead_strip -dead_strip_dylibs -no_adhoc_codesign -Z \
	$(filter %.o,$^) $(filter %.a %.tbd,$^) -o $@

sign_macos = $(CODESIGN) $(MACOS_SIGNING) $@
sign_ios = $(PYTHON) scripts/sign_ios.py $(CODESIGN) launchd/ios.entitlements $@
$(DARWIN)/%: export CODESIGN_ALLOCATE := $(APPLE_TOOL)codesign_allocate

LIBUV := $(TOOLS)/libuv-source
LIBUV_FLAGS := -I$(LIBUV)/src -D_DARWIN_UNLIMITED_SELECT=1 -D_DARWIN_USE_64_BIT_INODE=1 -fno-strict-aliasing
LIBUV_UNITS := $(addprefix src/,fs-poll idna inet random strscpy strtok threadpool timer uv-common \
	uv-data-getter-setters version $(addprefix unix/,async bsd-ifaddrs core darwin darwin-proctitle dl fs fsevents \
	getaddrinfo getnameinfo kqueue loop loop-watcher pipe poll process proctitle random-devurandom random-getentropy \
	signal stream tcp thread tty udp))

# Only our CPUs: the tables of the others would be most of the binary, and of its resident memory.
CAPSTONE := $(TOOLS)/capstone-source
CAPSTONE_FLAGS := -DCAPSTONE_HAS_ARM -DCAPSTONE_HAS_ARM64 -DCAPSTONE_HAS_X86 -DCAPSTONE_X86_ATT_DISABLE \
	-DCAPSTONE_USE_SYS_DYN_MEM
CAPSTONE_UNITS := cs utils MCInst MCInstrDesc MCRegisterInfo SStream \
	$(addprefix arch/ARM/ARM,Disassembler InstPrinter Mapping Module) \
	$(addprefix arch/AArch64/AArch64,BaseInfo Disassembler InstPrinter Mapping Module) \
	$(addprefix arch/X86/X86,Disassembler DisassemblerDecoder IntelInstPrinter Mapping Module)

# The sources of the two libraries do not exist until they are downloaded, so no rule can name them.
define darwin_slice
$(DARWIN)/$(1)/%: SLICE := $(1)

$(DARWIN)/$(1)/libuv/%.o: $(DARWIN_TOOLS)
	@mkdir -p $$(@D)
	@$$(darwin_compile) $(LIBUV_FLAGS) -c $(LIBUV)/$$*.c -o $$@
	@$$(finish_$$(slice_cpu))

$(DARWIN)/$(1)/capstone/%.o: $(DARWIN_TOOLS)
	@mkdir -p $$(@D)
	@$$(darwin_compile) $(CAPSTONE_FLAGS) -c $(CAPSTONE)/$$*.c -o $$@
	@$$(finish_$$(slice_cpu))

$(DARWIN)/$(1)/libuv.a: $(LIBUV_UNITS:%=$(DARWIN)/$(1)/libuv/%.o)
$(DARWIN)/$(1)/libcapstone.a: $(CAPSTONE_UNITS:%=$(DARWIN)/$(1)/capstone/%.o)

$(DARWIN)/$(1)/%.o: %.c | $(DARWIN_TOOLS) $(DARWIN)/include/usbmuxd.h
	@mkdir -p $$(@D)
	@echo "compile $$< for $(1)"
	@$$(darwin_compile) $(SOURCE_FLAGS) -isystem $(DARWIN)/include -Werror -MMD -MP -c $$< -o $$@
	@$$(finish_$$(slice_cpu))

$(DARWIN)/$(1)/rspd: $(call objects,darwin/$(1),$(SERVER_SOURCES) $(MACH_SOURCES)) \
	$(addprefix $(DARWIN)/$(1)/,libuv.a libcapstone.a libz.tbd libSystem.tbd) $(wildcard launchd/*.entitlements)
	@echo "link and sign $$@"
	@$$(darwin_link)
	@$$(sign_$$(slice_os))

$(DARWIN)/$(1)/rspd-link: $(call objects,darwin/$(1),$(wildcard transport/link/*.c) $(TRANSPORT_SOURCES) $(BASE_SOURCES)) \
	$(addprefix $(DARWIN)/$(1)/,libuv.a libusbmuxd.tbd libz.tbd libSystem.tbd)
	@echo "link and sign $$@"
	@$$(darwin_link) -rpath /opt/homebrew/lib -rpath /usr/local/lib -rpath /opt/local/lib
	@$(CODESIGN) --force --sign - --identifier rspd-link $$@
endef
$(foreach slice,$(DARWIN_SLICES),$(eval $(call darwin_slice,$(slice))))

$(DARWIN)/%.a:
	@rm -f $@
	@llvm-ar-19 --format=darwin qcs $@ $^

# The export list names only macOS, whose libSystem is taken to export what that of iOS does.
$(DARWIN)/%/libSystem.tbd: $(DARWIN_TOOLS)
	@mkdir -p $(@D)
	@sed -E 's/(arm64e?)-macos/\1-$(slice_os)/g' $(APPLE_EXPORTS) >$@

# $(call export_list,INSTALL_NAME,COMMAND): describes a library to the linker, with the functions that COMMAND prints.
export_list = mkdir -p $(@D) && printf '%s\n' '--- !tapi-tbd' 'tbd-version: 4' 'targets: [ $(slice_cpu)-$(slice_os) ]' \
	"install-name: '$(1)'" 'exports:' '  - targets: [ $(slice_cpu)-$(slice_os) ]' \
	"    symbols: [ $$($(2) | sort -u | sed 's/^/_/' | paste -s -d ,) ]" '...' >$@

$(DARWIN)/%/libz.tbd: $(DARWIN_TOOLS)
	@$(call export_list,/usr/lib/libz.1.dylib,sed -n 's/^ZEXTERN.*ZEXPORT *\([a-zA-Z0-9_]*\).*/\1/p' $(APPLE_HEADERS)/zlib.h)

# rspd-link loads the libusbmuxd of Homebrew or MacPorts. Its header is the same on every system.
USBMUXD_HEADER ?= /usr/include/usbmuxd.h
$(DARWIN)/include/usbmuxd.h: $(USBMUXD_HEADER)
	@mkdir -p $(@D)
	@cp $< $@

$(DARWIN)/%/libusbmuxd.tbd: $(USBMUXD_HEADER)
	@$(call export_list,@rpath/libusbmuxd-2.0.dylib,grep -o "[a-z]*usbmuxd_[a-z_]*" $<)

# What the iOS packages hold. The kernel takes the arm64e slice where the CPU has it.
$(DARWIN)/ios-universal/rspd: $(DARWIN)/ios-arm64/rspd $(DARWIN)/ios-arm64e/rspd
	@mkdir -p $(@D)
	@$(APPLE_TOOL)lipo -create $^ -output $@

DARWIN_PRODUCTS := $(DARWIN_SLICES:%=$(DARWIN)/%/rspd) $(DARWIN)/ios-universal/rspd \
	$(DARWIN)/macos-arm64/rspd-link $(DARWIN)/macos-x86_64/rspd-link

.PHONY: darwin darwin-products
darwin:
	@scripts/install-packages.sh darwin
	@$(MAKE) $(SUBMAKE_FLAGS) darwin-products

darwin-products: $(DARWIN_PRODUCTS)
	@ls -l $^
