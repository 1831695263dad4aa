/* What a debugger's packet can depend on and what it can change. An unknown packet may change anything. */
#pragma once

#include "base/cursor.h"

enum request_kind {
    REQUEST_OTHER,        /* may change anything, run the program, and be answered late */
    REQUEST_UNCOUNTABLE,  /* afterwards replies can no longer be matched with requests */
    REQUEST_RESUME,       /* like REQUEST_OTHER, but leaves breakpoints as they are */
    REQUEST_SETTING,      /* may change the wording of any reply */
    REQUEST_WRITE,        /* changes memory or registers */
    REQUEST_READ,         /* m or x */
    REQUEST_QUERY,        /* has the same reply for as long as nothing changes */
    REQUEST_THREAD_QUERY, /* the same, for as long as the same thread is selected */
    REQUEST_HARMLESS,     /* changes nothing that is cached, but is always for the server to answer */
    REQUEST_REGION,       /* qMemoryRegionInfo */
    REQUEST_SELECT,       /* Hg */
    REQUEST_INSERT,       /* Z0 */
    REQUEST_REMOVE,       /* z0 */
    REQUEST_FILE_READ,    /* vFile:pread */
    REQUEST_FILE_CHANGE,  /* changes what a file descriptor means */
};

struct request {
    enum request_kind kind;
    struct cursor packet;
    uint64_t address, length; /* of a read, of a file read (offset, count), or of a breakpoint (address, kind) */
    uint64_t fd;
    bool cannot_fail;   /* rspd always answers OK */
    bool is_step;       /* REQUEST_RESUME: some thread only steps */
    bool has_arguments; /* REQUEST_INSERT: conditions or commands follow */
};

struct request request_parse(struct cursor packet);

/* Whether the server answers at once, with one packet. */
bool request_is_immediate(const struct request *request);

/* Whether a packet is text for the user, with the real reply still to come. */
bool reply_is_output(struct cursor reply);
