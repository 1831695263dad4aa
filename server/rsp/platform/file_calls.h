/* The system calls behind the file packets. Each is an errand, so a file system that has hung fails it with EIO. */
#pragma once

#include <sys/stat.h>

#include "base/buf.h"
#include "target/target.h"

enum file_operation {
    FILE_OPEN,      /* path, flags, mode */
    FILE_REPLACE,   /* the same, but a program that is there gets a new file, since the old one may be running */
    FILE_CLOSE,     /* fd */
    FILE_CLOSE_ALL, /* bytes: the descriptors */
    FILE_READ,      /* fd, offset; fills `bytes` up to its length */
    FILE_WRITE,     /* fd, offset, bytes */
    FILE_FSTAT,     /* fd */
    FILE_STAT,      /* path, as have the rest */
    FILE_LSTAT,
    FILE_READLINK,
    FILE_REALPATH,
    FILE_UNLINK,
    FILE_MKDIR,   /* mode */
    FILE_CHMOD,   /* mode */
    FILE_SYMLINK, /* bytes: what it points to */
    FILE_MD5,
    FILE_COMPLETE, /* gives the paths that start so, each ended by a zero byte, and a folder's by a slash before that */
};

struct file_call {
    enum file_operation operation;
    char path[2 * TARGET_PATH_MAX]; /* one that was cut to fit is too long for the system, which will say so */
    char root[TARGET_NAME_MAX];     /* of the process whose path it is, or empty */
    int fd, flags;
    unsigned mode;
    uint64_t offset;
    struct buf bytes; /* in and out; the caller frees it */
    struct stat status;
    int64_t result;
    int error;
};

/* Returns the call's result, or -1 with errno set. */
int64_t file_call(struct file_call *call);
