# `make model`: rspd with the Mach backend, linked to the XNU model (docs/development/model.md).
XNU := $(BUILD)/xnu
XNU_FLAGS := -Itests/xnu/include
XNU_SOURCES := $(wildcard tests/xnu/kernel/*.c)
UNICORN_LIBS ?= -lunicorn
OBJCOPY ?= objcopy
HEAP_CALLS := malloc calloc realloc strdup strndup free

# Only the sources that call Darwin see the model's headers. The rest are the host build's own objects.
DARWIN_CALLERS := $(MACH_SOURCES) transport/sockets.c

.PHONY: model
model: $(BUILD)/rspd-model $(BUILD)/xnu-run

$(BUILD)/model/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(XNU_FLAGS) -c $< -o $@

$(BUILD)/rspd-model: $(call objects,host,$(filter-out $(DARWIN_CALLERS),$(SERVER_SOURCES))) \
	$(call objects,model,$(DARWIN_CALLERS) tests/xnu/heap.c) $(XNU)/kernel.o
	$(CC) $(CFLAGS) $(LDFLAGS) $(HEAP_CALLS:%=-Wl,--wrap=%) $^ $(SERVER_LIBS) $(UNICORN_LIBS) -o $@

$(BUILD)/xnu-run: $(BUILD)/model/tests/xnu/run.o $(XNU)/kernel.o
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(UNICORN_LIBS) -o $@

test-programs: $(BUILD)/xnu-mistakes
$(BUILD)/xnu-mistakes: $(call objects,model,$(wildcard tests/xnu/mistakes/*.c)) $(XNU)/kernel.o
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(UNICORN_LIBS) -o $@

# One object, in which only Apple's names are global.
$(XNU)/kernel.o: $(call objects,model,$(XNU_SOURCES)) $(XNU)/built_in.o
	@$(LD) -r $^ -o $@
	@$(OBJCOPY) --localize-hidden $@

# The stand-ins. Only Apple's linker can link armv7; until it is fetched, empty files leave that CPU out.
GUEST := tests/xnu/guest
GUEST_CPUS := arm64 x86_64 $(if $(wildcard $(call tool,apple-tools)),armv7)
GUEST_HEADERS := $(wildcard $(addprefix $(GUEST)/,*.h *.inc */*.h */*/*.h)) tests/xnu/cc
GUEST_FLAGS := -std=gnu11 -O2 -fno-builtin -fno-vectorize -fno-slp-vectorize $(WARNINGS)
LIBSYSTEM_UNITS := $(patsubst $(GUEST)/%,%.o,$(wildcard $(GUEST)/libsystem/*.[cS]))
guest_cc = XNU_RUNTIME=$(XNU) tests/xnu/cc
stand_ins = $(foreach cpu,$(1),$(addprefix $(XNU)/$(cpu)/,dyld libSystem.B.dylib idle))

# Apple's system libraries sign their return addresses, in plain arm64 processes too.
$(XNU)/arm64/libsystem/pthread.c.o $(XNU)/arm64/libsystem/signal.c.o: GUEST_FLAGS += -Xclang -fptrauth-returns
$(XNU)/%/dyld.c.o: GUEST_FLAGS += -fbuiltin

define guest_rules
$(XNU)/$(1)/%.o: $(GUEST)/% $(GUEST_HEADERS)
	@mkdir -p $$(@D)
	@$(guest_cc) $(1) $$(GUEST_FLAGS) -c $$< -o $$@

$(XNU)/$(1)/dyld: $(XNU)/$(1)/dyld.c.o $(XNU)/$(1)/dyld_start.S.o
	@$(guest_cc) $(1) -nostdlib -Wl,-dylib,-install_name,/usr/lib/dyld $$^ -o $$@

$(XNU)/$(1)/libSystem.B.dylib: $(addprefix $(XNU)/$(1)/,$(LIBSYSTEM_UNITS))
	@$(guest_cc) $(1) -nostdlib -Wl,-dylib,-install_name,/usr/lib/libSystem.B.dylib $$^ -o $$@

$(XNU)/$(1)/idle: $(XNU)/$(1)/idle.c.o $(XNU)/$(1)/libSystem.B.dylib
	@$(guest_cc) $(1) $$< -o $$@
endef
$(foreach cpu,$(GUEST_CPUS),$(eval $(call guest_rules,$(cpu))))

$(XNU)/built_in.o: tests/xnu/kernel/built_in.S $(call stand_ins,$(GUEST_CPUS))
	@mkdir -p $(XNU)/absent/armv7
	@cd $(XNU)/absent/armv7 && touch dyld libSystem.B.dylib idle
	$(CC) -Wa,-I$(XNU),-I$(XNU)/absent -c $< -o $@

darwin-products: | $(XNU)/headers/agree
$(XNU)/headers/agree: tests/xnu/check_headers.py $(wildcard tests/xnu/include/*.h tests/xnu/include/*/*.h) \
	$(GUEST_HEADERS) $(call tool,apple-headers)
	@$(PYTHON) $< $(DARWIN_CC) $(APPLE_HEADERS) $(@D)
	@touch $@

$(BUILD)/lint/tests/xnu/%: LINT_FLAGS = $(SOURCE_FLAGS) $(XNU_FLAGS)
$(BUILD)/lint/server/target/mach/%: LINT_FLAGS = $(SOURCE_FLAGS) $(LIBRARY_CFLAGS) $(XNU_FLAGS)
define guest_lint
$(BUILD)/lint/$(1)/%: LINT_FLAGS = -target arm64-apple-macos12 -nostdlibinc -isystem $(GUEST)/include $(GUEST_FLAGS)
$(BUILD)/lint/$(1)/%: LINT_CC = $$(call llvm_program,clang)
endef
$(foreach folder,$(GUEST) tests/xnu/programs,$(eval $(call guest_lint,$(folder))))
