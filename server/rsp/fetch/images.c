/* What lldb reads from memory for a Mach-O image of which it has no copy: the load commands and the symbols. It reads
 * images in the loader's order. */
#include "rsp/fetch/fetch.h"

enum {
    COMMANDS_MAX = 0x40000,
    /* In the shared cache all images have one string table, far longer than this. lldb reads it name by name. */
    TABLE_MAX = 0x100000,
};

/* False if no image starts there. */
static bool add_image(struct fetch *fetch, uint64_t header)
{
    struct image *image = image_open_memory(&fetch->program->memory, header, NULL);
    bool is_image = image && image->format == IMAGE_MACHO;
    if (is_image && image->macho.size <= COMMANDS_MAX) {
        fetch_add_memory(fetch, header, image->macho.size);
        for (enum macho_table which = 0; which <= MACHO_FUNCTION_STARTS; which++) {
            struct macho_extent table = image->macho.tables[which];
            uint64_t address = table.size <= TABLE_MAX ? image_linkedit_address(image, table) : 0;
            if (address && table.size)
                fetch_add_memory(fetch, address, table.size);
        }
    }
    image_close(image);
    return is_image;
}

void fetch_add_images(struct fetch *fetch, uint64_t header, uint64_t count)
{
    struct loaded_images images = {0};
    if (fetch->program->os != OS_DARWIN || !add_image(fetch, header))
        return;
    buf_put_byte(&fetch->records, RECORD_IMAGES);
    bool follows = false;
    if (program_ask_loader(fetch->program, &images, NULL)) {
        for (size_t i = 0; i < images.list.count && count && fetch->budget; i++) {
            if (follows) {
                add_image(fetch, images.list.items[i].address);
                count--;
            }
            follows |= images.list.items[i].address == header;
        }
    }
    loaded_images_free(&images);
}
