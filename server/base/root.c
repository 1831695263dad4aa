#include "base/root.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    LINKS_MAX = 40 /* as in Linux */
};

static bool refuse(int number)
{
    errno = number;
    return false;
}

bool path_under_root(const char *root, const char *path, bool follows_last, char *out, size_t size)
{
    char left[2 * PATH_MAX], target[PATH_MAX];
    if (!root[0] || path[0] != '/')
        return copy_text(out, size, path) || refuse(ENAMETOOLONG);
    if (!copy_text(out, size, root) || !copy_text(left, sizeof left, path))
        return refuse(ENAMETOOLONG);
    char *const top = out + strlen(root);
    int links = 0;
    for (char *rest = left; *rest;) {
        rest += strspn(rest, "/");
        size_t len = strcspn(rest, "/");
        char *end = top + strlen(top), *name = rest;
        rest += len;
        if (len == 2 && starts_with(name, "..") && end > top)
            *strrchr(top, '/') = '\0';
        if (len && len <= 2 && strspn(name, ".") == len)
            continue;
        size_t room = size - (size_t)(end - out);
        if ((size_t)snprintf(end, room, "/%.*s", (int)len, name) >= room)
            return refuse(ENAMETOOLONG);
        ssize_t target_len = len && (*rest || follows_last) ? readlink(out, target, sizeof target) : -1;
        if (target_len <= 0)
            continue;
        if (++links > LINKS_MAX)
            return refuse(ELOOP);
        if ((size_t)target_len + strlen(rest) >= sizeof left)
            return refuse(ENAMETOOLONG);
        *(target[0] == '/' ? top : end) = '\0';
        memmove(left + target_len, rest, strlen(rest) + 1);
        rest = memcpy(left, target, (size_t)target_len);
    }
    /* The root itself may be a link of the kernel's, as /proc/PID/root is. */
    return *top || copy_text(top, size - strlen(root), "/") || refuse(ENAMETOOLONG);
}
