/* The symbol table of a view. */
#pragma once

#include "elfview/elf.h"
#include "image/image.h"

/* `section_numbers` gives the ELF section of each of the image's, or 0. `dsym` may be null. */
void symbols_add(struct elf *elf, const uint16_t *section_numbers, struct image *image, struct image *dsym);
