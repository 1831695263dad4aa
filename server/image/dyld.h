/* What dyld publishes beside its image list. */
#pragma once

#include "image/loader.h"

struct dyld_summary {
    bool has_started;        /* false at the launch stop, where nothing else here is set */
    bool libsystem_is_ready; /* from here on, the program's functions may be called */
    bool has_private_cache;
    uint64_t cache_address; /* of the shared cache; 0 if there is none */
    uint8_t cache_uuid[16];
};

bool dyld_summarize(const struct dyld_process *process, struct dyld_summary *summary, struct error *err);

/* Appends the images of an array of dyld_image_info, such as the notifier is given. */
bool dyld_read_entries(const struct dyld_process *process, uint64_t array, uint64_t count, struct loaded_images *images,
                       struct error *err);
