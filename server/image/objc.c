/* Names for Objective-C's methods and message stubs, from the metadata that the runtime needs and that `strip`
 * therefore leaves. The structures are those of objc4's objc-runtime-new.h. */
#include "base/search.h"
#include "image/format.h"
#include "image/macho_pointers.h"

#define CLASS_SYMBOL "_OBJC_CLASS_$_"
#define STUB_PREFIX "objc_msgSend$"
#define CLASS_IS_REALIZED 0x80000000U
#define METHODS_ARE_RELATIVE 0x80000000U
#define SELECTORS_ARE_DIRECT 0x40000000U

enum {
    NAME_PART_MAX = 1024,
    STEPS_MAX = 1 << 21, /* classes, lists and methods of one image. UIKit has about a tenth of that */
    ENTRY_SIZE_MASK = 0xfffc,
    LIST_HEADER_SIZE = 8,
    /* In words. */
    CLASS_DATA = 4,
    CATEGORY_CLASS = 1,
    CATEGORY_METHODS = 2, /* of instances, and then of the class */
};

struct metadata {
    struct image *image;
    const struct image_section *text;
    struct macho_pointers pointers;
    unsigned word;
    size_t steps_left;
    bool has_selector_base;
    uint64_t selector_base;
    struct buf name;
};

/* On to the next entry of a list. None starts with zeros, which is how what is unreadable reads. */
static bool take_step(struct metadata *metadata, uint64_t entry)
{
    return metadata->steps_left && metadata->steps_left-- &&
           macho_number_at(&metadata->pointers, entry, metadata->word);
}

static uint64_t word_of(struct metadata *metadata, uint64_t object, uint64_t index)
{
    return macho_pointer_at(&metadata->pointers, object + index * metadata->word);
}

static uint32_t u32_at(struct metadata *metadata, uint64_t address)
{
    return (uint32_t)macho_number_at(&metadata->pointers, address, 4);
}

static uint64_t relative_to(struct metadata *metadata, uint64_t base, uint64_t field)
{
    return base + (uint64_t)sign_extend(u32_at(metadata, field), 32);
}

static bool put_string(struct metadata *metadata, uint64_t address)
{
    return address && macho_string_at(&metadata->pointers, address, NAME_PART_MAX, &metadata->name);
}

static void add_symbol(struct metadata *metadata, uint64_t address)
{
    struct image *image = metadata->image;
    bool is_thumb = image->cpu == CPU_ARMV7 && (address & 1);
    const char *name = image_keep_name(image, &metadata->name);
    if (name)
        VEC_PUSH(&image->state->objc_symbols,
                 (struct image_symbol){name, address - is_thumb, .is_code = true, .is_thumb = is_thumb});
    else
        metadata->steps_left = 0;
}

/* A relative method names its selector through a pointer, but in the shared cache by an offset. */
static uint64_t selector_of(struct metadata *metadata, uint32_t list_flags, uint64_t method)
{
    if (!(list_flags & METHODS_ARE_RELATIVE))
        return word_of(metadata, method, 0);
    if (!(list_flags & SELECTORS_ARE_DIRECT))
        return word_of(metadata, relative_to(metadata, method, method), 0);
    if (!metadata->has_selector_base)
        metadata->selector_base = shared_cache_selector_base(metadata->image);
    metadata->has_selector_base = true;
    return relative_to(metadata, metadata->selector_base ? metadata->selector_base : method, method);
}

/* The name so far is "-[Class ". */
static void add_method_list(struct metadata *metadata, uint64_t list)
{
    uint32_t flags = u32_at(metadata, list), size = flags & ENTRY_SIZE_MASK;
    size_t prefix_len = metadata->name.len;
    uint64_t method = list + LIST_HEADER_SIZE;
    for (uint32_t left = size ? u32_at(metadata, list + 4) : 0; left && take_step(metadata, method);
         left--, method += size) {
        uint64_t code =
            flags & METHODS_ARE_RELATIVE ? relative_to(metadata, method + 8, method + 8) : word_of(metadata, method, 2);
        if (code - metadata->text->address < metadata->text->size &&
            put_string(metadata, selector_of(metadata, flags, method))) {
            buf_put_byte(&metadata->name, ']');
            add_symbol(metadata, code);
        }
        metadata->name.len = prefix_len;
    }
}

/* The shared cache attaches categories to their class beforehand, in a list of lists, which bit 0 marks. */
static void add_methods(struct metadata *metadata, uint64_t list)
{
    buf_put_byte(&metadata->name, ' ');
    if (list && !(list & 1))
        add_method_list(metadata, list);
    uint64_t entry = list - 1 + LIST_HEADER_SIZE;
    for (uint32_t left = list & 1 ? u32_at(metadata, entry - 4) : 0; left && take_step(metadata, entry);
         left--, entry += 8)
        add_method_list(metadata,
                        entry + (uint64_t)sign_extend(macho_number_at(&metadata->pointers, entry, 8) >> 16, 48));
}

/* The address of the name in a class's class_ro_t, which its methods follow. Once the class has been used, a class_rw_t
 * stands in between, and perhaps a class_rw_ext_t. */
static uint64_t name_field_of(struct metadata *metadata, uint64_t class)
{
    uint64_t data = align_down(word_of(metadata, class, CLASS_DATA), metadata->word);
    if (metadata->pointers.is_fixed_up && (u32_at(metadata, data) & CLASS_IS_REALIZED)) {
        data = word_of(metadata, data + 8, 0);
        data = data & 1 ? word_of(metadata, data - 1, 0) : data;
    }
    return data + 8 + 2 * metadata->word;
}

static void begin_name(struct metadata *metadata, const char *start)
{
    metadata->name.len = 0;
    buf_put_text(&metadata->name, start);
}

static void add_class(struct metadata *metadata, uint64_t class)
{
    uint64_t name = word_of(metadata, name_field_of(metadata, class), 0);
    uint64_t owners[] = {class, align_down(word_of(metadata, class, 0), metadata->word)};
    for (size_t i = 0; i < COUNT(owners); i++) {
        begin_name(metadata, i ? "+[" : "-[");
        if (owners[i] && put_string(metadata, name))
            add_methods(metadata, word_of(metadata, name_field_of(metadata, owners[i]), 1));
    }
}

static void add_category(struct metadata *metadata, uint64_t category)
{
    uint64_t class = word_of(metadata, category, CATEGORY_CLASS);
    const char *import = class ? NULL : macho_bind_at(&metadata->pointers, category + CATEGORY_CLASS * metadata->word);
    for (unsigned i = 0; i < 2; i++) {
        begin_name(metadata, i ? "+[" : "-[");
        if (class)
            put_string(metadata, word_of(metadata, name_field_of(metadata, class), 0));
        else if (import && starts_with(import, CLASS_SYMBOL))
            buf_printf(&metadata->name, "%.*s", NAME_PART_MAX, import + strlen(CLASS_SYMBOL));
        buf_put_byte(&metadata->name, '(');
        put_string(metadata, word_of(metadata, category, 0));
        buf_put_byte(&metadata->name, ')');
        add_methods(metadata, word_of(metadata, category, CATEGORY_METHODS + i));
    }
}

static void add_listed(struct metadata *metadata, const struct image_section *list,
                       void (*add)(struct metadata *metadata, uint64_t object))
{
    uint64_t count = list && image_section_bytes(metadata->image, list) ? list->size / metadata->word : 0;
    for (uint64_t i = 0; i < count; i++)
        if (take_step(metadata, list->address + i * metadata->word)) /* A linker may leave a null. */
            add(metadata, word_of(metadata, list->address, i));
}

/* A stub starts by loading its selector as the second argument. 0 if none starts at `address`. */
static uint64_t selector_of_stub(struct metadata *metadata, uint64_t address)
{
    uint32_t first = u32_at(metadata, address);
    if (metadata->image->cpu == CPU_X86_64) /* mov rsi, [rip + offset] */
        return (first & 0xffffff) == 0x358b48 ? word_of(metadata, relative_to(metadata, address + 7, address + 3), 0)
                                              : 0;
    if ((first & 0x9f00001f) != 0x90000001) /* adrp x1, page */
        return 0;
    uint64_t pages = (uint64_t)sign_extend((first >> 5 & 0x7ffff) << 2 | (first >> 29 & 3), 21);
    uint64_t page = align_down(address, 4096) + (pages << 12);
    uint32_t second = u32_at(metadata, address + 4), operation = second & 0xffc003ff, offset = second >> 10 & 0xfff;
    if (operation == 0x91000021) /* add x1, x1, offset: the shared cache spares the load */
        return page + offset;
    return operation == 0xf9400021 ? word_of(metadata, page, offset) : 0; /* ldr x1, [x1, offset] */
}

static void add_stubs(struct metadata *metadata, const struct image_section *stubs)
{
    bool is_x86 = metadata->image->cpu == CPU_X86_64;
    for (uint64_t offset = 0; stubs && offset < stubs->size && take_step(metadata, stubs->address + offset);
         offset += is_x86 ? 1 : 4) {
        begin_name(metadata, STUB_PREFIX);
        if (put_string(metadata, selector_of_stub(metadata, stubs->address + offset))) {
            add_symbol(metadata, stubs->address + offset);
            offset += is_x86 ? 12 : 8; /* the shortest stub */
        }
    }
}

void objc_read_symbols(struct image *image)
{
    const struct image_section *classes = image_section_named(image, "__objc_classlist"),
                               *categories = image_section_named(image, "__objc_catlist"),
                               *selectors = image_section_named(image, "__objc_selrefs"),
                               *sample = classes && classes->size         ? classes
                                         : categories && categories->size ? categories
                                                                          : selectors;
    struct metadata metadata = {image, image_section_named(image, "__text"), .word = image->pointer_size,
                                .steps_left = STEPS_MAX};
    if (!sample || !metadata.text || image->kind == IMAGE_DEBUG || !image_check_decrypted(image, NULL))
        return;
    macho_pointers_open(&metadata.pointers, image, sample->address);
    /* The runtime points selectors at other images' copies, so they say nothing of dyld's work. */
    metadata.pointers.is_fixed_up |= image->in_memory && sample == selectors;
    add_listed(&metadata, classes, add_class);
    add_listed(&metadata, categories, add_category);
    add_stubs(&metadata, image_section_named(image, "__objc_stubs"));
    macho_pointers_close(&metadata.pointers);
    buf_free(&metadata.name);
}
