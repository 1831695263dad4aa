# Unicorn judges emulated and displaced instructions.
$(BUILD)/unit/test_step $(BUILD)/capstone5/unit/test_step: UNIT_LIBS += -lunicorn
