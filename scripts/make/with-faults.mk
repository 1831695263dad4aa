# rspd on the model, with tests/xnu/faults.c between the two. This file's name puts it after model.mk.
FAULTY_CALLS = $(shell sed -n 's/^WRAP.\([a-z_]*\),.*/\1/p' tests/xnu/faults.c)

$(BUILD)/rspd-model-faulty: $(call objects,host,$(filter-out $(DARWIN_CALLERS),$(SERVER_SOURCES))) \
	$(call objects,model,$(DARWIN_CALLERS) tests/xnu/faults.c) $(XNU)/kernel.o
	$(CC) $(CFLAGS) $(LDFLAGS) $(FAULTY_CALLS:%=-Wl,--wrap=%) $^ $(SERVER_LIBS) $(UNICORN_LIBS) -o $@

model: $(BUILD)/rspd-model-faulty
