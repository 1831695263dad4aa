# The part of `make lint` that holds the product to its layers. It reads objects, so that a call counts however it was
# declared.
$(BUILD)/layers/server/target/mach/%.o: LINT_FLAGS += $(XNU_FLAGS)
$(BUILD)/layers/%.o: %.c
	@mkdir -p $(@D)
	@$(CC) $(LINT_FLAGS) -MMD -MP -c $< -o $@

.PHONY: lint-layers
lint-layers: $(call objects,layers,$(shell find arch server transport -name '*.c'))
	@echo check_layers && $(PYTHON) scripts/check_layers.py $(BUILD)/layers
