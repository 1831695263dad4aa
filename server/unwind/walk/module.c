#include "unwind/walk/module.h"

#include "base/search.h"
#include "image/debug_file.h"
#include "unwind/analysis/code.h"

struct module *module_new(const char *path, uint64_t header)
{
    struct module *module = xcalloc(1, sizeof *module);
    module->path = xstrdup(path);
    module->header = header;
    return module;
}

void module_close(struct module *module)
{
    if (module->code)
        code_close(module->code);
    table_close(module->table);
    image_close(module->image);
    image_close(module->debug);
    free(module->root);
    *module = (struct module){
        .path = module->path, .header = module->header, .serial = module->serial, .digest = module->digest};
}

void module_free(struct module *module)
{
    module_close(module);
    free(module->path);
    free(module);
}

static size_t count_loaded_by(const struct modules *modules, uint64_t address)
{
    return COUNT_LEADING(i, modules->list.count, modules->list.items[i]->header <= address);
}

void modules_add(struct modules *modules, struct module *module)
{
    size_t index = count_loaded_by(modules, module->header);
    VEC_PUSH(&modules->list, module);
    struct module **items = modules->list.items;
    memmove(items + index + 1, items + index, (modules->list.count - 1 - index) * sizeof *items);
    items[index] = module;
}

void modules_clear(struct modules *modules)
{
    VEC_EACH (module, &modules->list)
        module_free(*module);
    VEC_FREE(&modules->list);
}

bool modules_open(struct modules *modules, struct module *module)
{
    if (module->is_opened)
        return module->image;
    module->is_opened = true;
    modules->open(modules->context, module);
    if (!module->image)
        return false;
    module->slide = module->header - module->image->base;
    module->table = table_open(module->image);
    module->code = code_open(module->image, module->table);
    return true;
}

/* An image's code follows its header, even in the shared cache, where its data does not. */
struct module *modules_find(struct modules *modules, uint64_t address)
{
    size_t count = count_loaded_by(modules, address);
    struct module *module = count ? modules->list.items[count - 1] : NULL;
    if (!module || !modules_open(modules, module))
        return NULL;
    return image_segment_at(module->image, address - module->slide) ? module : NULL;
}

struct image *module_debug_file(struct module *module)
{
    struct error ignored;
    if (module->root && !module->has_sought_debug && !image_has_lines(module->image))
        module->debug = debug_file_find(module->image, module->root, module->path, &ignored);
    module->has_sought_debug = true;
    return module->debug;
}

const struct image_symbol *module_symbol_at(struct module *module, uint64_t address)
{
    const struct image_symbol *symbol = image_symbol_at(module->image, address - module->slide);
    return symbol || !module_debug_file(module) ? symbol : image_symbol_at(module->debug, address - module->slide);
}

uint64_t modules_symbol_in(struct modules *modules, struct module *module, const char *name, uint64_t *size)
{
    if (!modules_open(modules, module))
        return 0;
    const struct image_symbol *symbol = image_symbol_named(module->image, name);
    if (!symbol && !image_section_named(module->image, ".symtab") && module_debug_file(module))
        symbol = image_symbol_named(module->debug, name);
    if (symbol && size)
        *size = symbol->size;
    return symbol ? symbol->address + module->slide + symbol->is_thumb : 0;
}
