/* What the stand-ins ask of the model, through system calls that Darwin does not have. */
#ifndef XNU_LOADER_CALLS_H
#define XNU_LOADER_CALLS_H

#define SYS_LOADER 0x7000
#define SYS_THREAD_LOCAL 0x7001 /* (descriptor): the variable's address */
#define SYS_GETCWD 0x7002
#define SYS_SET_EXCEPTION_PORTS 0x7003
#define SYS_PORT_ALLOCATE 0x7004
#define SYS_SEND 0x7005
#define SYS_REPLY 0x7006
#define SYS_HANG 0x7007 /* (descriptor): sleeps uninterruptibly, as on a dead file server, until it is readable */

#ifndef __ASSEMBLER__
enum loader_request {
    LOADER_REBASE_SELF,
    LOADER_ALLOCATE,  /* (size) */
    LOADER_MAP_CACHE, /* (struct shared_cache *): whether dyld should move there */
    LOADER_SET_INFO,  /* (address): task_set_dyld_info */
    LOADER_UNMAP_OLD_DYLD,
    LOADER_LINK_PROGRAM, /* the address of main, or 0 */
    LOADER_OPEN,         /* (path): its header, or 0 */
    LOADER_CLOSE,        /* (header) */
    LOADER_SYMBOL,       /* (header or 0 for any, name without the underscore) */
    LOADER_NEXT_ADDED,   /* (struct image_info *): whether there was one */
    LOADER_NEXT_REMOVED, /* likewise */
    LOADER_UNMAP_REMOVED,
    LOADER_NEXT_INITIALIZER, /* a function, or 0 */
    LOADER_ERROR,            /* (buffer, size): the length of the last failure's text, which is then forgotten */
};

/* The words of struct shared_cache. */
enum {
    CACHE_BASE,
    CACHE_SLIDE,
    CACHE_DYLD,
    CACHE_INFOS,
    CACHE_START,
    CACHE_WORDS
};
enum {
    CACHE_UUID_OFFSET = 88
};
#endif

#endif
