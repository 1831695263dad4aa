/* What a debugger's packet can depend on and what it can change, for rspd and rspd-link alike. An unknown packet may
 * change anything. */
#pragma once

#include "base/cursor.h"

/* A name is how a packet starts, and the longest that matches decides, so no table depends on its order. A name that
 * starts with q, Q, v or j and ends in a letter matches whole words only, unless a `*` follows it. */
struct name_match {
    struct cursor packet;
    size_t len; /* of the best name so far */
};

bool name_matches_better(struct name_match *match, const char *name);

enum request_kind {
    REQUEST_OTHER,       /* may change anything, run the program, and be answered late */
    REQUEST_START,       /* like REQUEST_OTHER, and is answered by the first stop of a process */
    REQUEST_UNCOUNTABLE, /* afterwards replies can no longer be matched with requests */
    REQUEST_RESUME,      /* like REQUEST_OTHER, but leaves breakpoints as they are */
    /* The rest are answered at once. */
    REQUEST_SETTING,      /* may change the wording of any reply */
    REQUEST_WRITE,        /* changes memory, registers or the trace, or selects a trace frame */
    REQUEST_READ,         /* m or x */
    REQUEST_QUERY,        /* has the same reply for as long as nothing changes */
    REQUEST_THREAD_QUERY, /* the same, for as long as the same thread is selected */
    REQUEST_LISTING,      /* a query for the threads or their stop, which clients ask only when they show it */
    REQUEST_HARMLESS,     /* changes nothing that is cached, but is always for the server to answer */
    REQUEST_REGION,       /* qMemoryRegionInfo */
    REQUEST_SELECT,       /* Hg */
    REQUEST_INSERT,       /* Z0 */
    REQUEST_REMOVE,       /* z0 */
    REQUEST_FILE_READ,    /* vFile:pread */
    REQUEST_FILE_STATUS,  /* vFile:fstat */
    REQUEST_FILE_OPEN,
    REQUEST_FILE_CLOSE,
};

struct request {
    enum request_kind kind;
    struct cursor packet;
    uint64_t address,
        length; /* of a read, of a piece of a file or an object (offset, count), or of a breakpoint (address, kind) */
    uint64_t fd;
    struct cursor object;   /* of a qXfer query: all of the packet but the offset and count. Otherwise empty */
    const char *sure_reply; /* what rspd answers whatever its state, or null */
    bool is_noted;          /* a query that the server must be given even if its reply is known */
    bool only_reads;        /* REQUEST_FILE_OPEN */
    bool goes_on_with_list; /* REQUEST_QUERY: its reply stays the same only if a fetch has brought it unasked */
    bool is_step;           /* REQUEST_RESUME: some thread only steps */
    bool has_arguments;     /* REQUEST_INSERT: conditions or commands follow */
};

struct request request_parse(struct cursor packet);

/* Whether it changes nothing, and keeps its reply for as long as nothing else does. */
bool request_is_query(const struct request *request);

/* Whether the server answers at once, with one packet. */
bool request_is_immediate(const struct request *request);

/* Whether a packet is text for the user, with the real reply still to come. */
bool reply_is_output(struct cursor reply);
