/* The stand-in's dispatch queue, and the table by which a debugger finds its fields (libdispatch's
 * dispatch_queue_offsets). The layout is the same on every CPU. */
#ifndef XNU_QUEUE_LAYOUT_H
#define XNU_QUEUE_LAYOUT_H

#include <stdint.h>

struct dispatch_queue_s {
    uint64_t reserved[7];
    uint64_t serial_number, target;
    union {
        const char *label;
        uint64_t label_room;
    };
    uint16_t width;
};

struct queue_offsets {
    uint16_t version;
    struct {
        uint16_t offset, size;
    } label, flags, serial_number, width, running, suspend_count, target, priority;
};

#define QUEUE_OFFSETS                                                                                                  \
    {                                                                                                                  \
        .version = 6, .label = {72, sizeof(void *)}, .serial_number = {56, 8}, .width = {80, 2}, .target = {           \
            64,                                                                                                        \
            sizeof(void *)                                                                                             \
        }                                                                                                              \
    }

#endif
