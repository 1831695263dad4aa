/* The private packet with which rspd-link gets in one round trip what a debugger would ask for in many.
 *
 *   vRspdFetch;ITEM;ITEM...     each item is a letter and its fields; a PACKET is its length in hex, a colon and itself
 *   %fetched:RECORDS            any number of these come before the reply; binary, with the protocol's escapes
 *
 * The reply is that of the FETCH_CLIENT item, or OK if there is none. If that item runs the program, the items after
 * it are carried out at the stop.
 *
 * A server whose reply to qSupported lacks FETCH_FEATURE knows nothing that is marked "later" here, ignores the items
 * after a resume, and takes as deferred only packets that start with H, Q, Z or z. */
#pragma once

#define FETCH_PACKET "vRspdFetch"
#define FETCH_FEATURE FETCH_PACKET "+"
#define FETCH_NOTIFICATION "fetched:"

/* The offset and count with which a query asks for all of a qXfer object. */
#define FETCH_WHOLE_OBJECT "0,fffff"

/* Memory travels in aligned blocks. A block lies within one page, so all of it is readable or none. */
#define FETCH_BLOCK 1024

/* gdb opens a program three times. */
#define FETCH_VIEW_HANDLES 2

/* Items are carried out in order. Those after FETCH_CLIENT only read, and are hints that the server may cut short. */
enum fetch_item {
    FETCH_DEFERRED = 'd', /* PACKET: one that the link has already answered */
    FETCH_CLIENT = 'c',   /* PACKET: the one that the debugger waits for */
    FETCH_QUERY = 'q',    /* PACKET: gives a RECORD_REPLY */
    FETCH_EACH = 'e',     /* PACKET: a query whose JSON names a "thread", repeated for every thread */
    FETCH_MEMORY = 'm',   /* ADDRESS,LENGTH */
    FETCH_REGIONS = 'r',  /* ADDRESS: the mappings from there on, and the selected thread's stack */
    FETCH_TOP = 't',      /* the selected thread's innermost stack and code */
    FETCH_STACKS = 's',   /* every thread's stack, and the code that it returns to */
    FETCH_THREADS = 'g',  /* every thread's answers to T and g */
    FETCH_NEAR = 'n',     /* ADDRESS,COUNT,STACKS: COUNT images if one starts there; if STACKS is 1 and it is in another
                             thread's stack, as FETCH_STACKS */

    /* Later. */
    FETCH_BRIEFING = 'b', /* enum briefing: what this kind of debugger asks at such a stop */
    FETCH_CODE = 'x',     /* the ranges in which a breakpoint is sure to be accepted */
    FETCH_MAP = 'R',      /* ADDRESS,COUNT: that many mappings from there on, and the gaps between them */
    FETCH_FILE = 'f',     /* the status and first bytes of the file that the FETCH_CLIENT item has opened */
};

enum briefing {
    BRIEF_OPENING, /* the debugger has yet to resume this process */
    BRIEF_LOADING, /* it has, and has yet to show its user a stop: it is following the loader */
    BRIEF_RUNNING,
    BRIEF_STEPPING,
};

/* A record is its letter and its fields. An ADDRESS is 8 bytes, little-endian; TEXT is a length of 4, and the bytes. */
enum fetch_record {
    RECORD_MEMORY = 'M',   /* ADDRESS, TEXT: whole blocks */
    RECORD_HOLE = 'H',     /* ADDRESS, ADDRESS, TEXT: every read that starts in this range gets this error */
    RECORD_SHARED = 'S',   /* ADDRESS, ADDRESS: another process may change this range */
    RECORD_REGION = 'G',   /* ADDRESS, ADDRESS, TEXT: the reply to qMemoryRegionInfo anywhere in this range */
    RECORD_REPLY = 'R',    /* TEXT, TEXT, TEXT: the thread that was selected if not the current one, request, reply */
    RECORD_VOLATILE = 'V', /* something runs, so no answer stays true */
    RECORD_STACKS = 'A',   /* all the stacks have been sent */
    RECORD_IMAGES = 'I',   /* images have been sent */

    /* Later. */
    RECORD_CODE = 'X', /* ADDRESS, ADDRESS, a byte: Z0 of that kind succeeds at each aligned address in this range */
    RECORD_FILE = 'F', /* TEXT, TEXT, a byte: the reply to vFile:fstat, the first bytes, and 1 if they are all */
    RECORD_ELF = 'E',  /* ADDRESS, TEXT: that file is an ELF one, and has these last bytes from that offset on */
    RECORD_VIEW = 'W', /* FETCH_VIEW_HANDLES numbers of 8 bytes: that file never changes, and opening it again succeeds,
                          with these handles unless another is opened or closed */
};
