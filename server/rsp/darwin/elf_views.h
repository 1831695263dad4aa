/* Presents a Darwin process's images, as ELF files, to a client that cannot read Mach-O.
 *
 * The client is given the images' real paths, and gets a view when it opens one on the process's behalf.
 * PATH.elf names the view to any reader. */
#pragma once

#include "rsp/client/packets.h"

struct served_view;

/* For a read-only vFile:open under the vFile:setfs of `pid`. Leaves *view null if the real file is meant. */
bool elf_views_open(struct client *client, int pid, const char *path, struct served_view **view, struct error *err);

/* An open view stays readable after its process has gone. */
uint64_t served_view_size(const struct served_view *view);
size_t served_view_read(const struct served_view *view, uint64_t offset, void *out, size_t len);
void served_view_close(struct served_view *view);

/* The process has become another program, whose slide the client will not ask for. */
void elf_views_note_exec(struct program *program);

/* Call before reporting a stop. True if the client needs libraries to make sense of it that it has not been told of. */
bool elf_libraries_precede(struct client *client, const struct stop *stop);

/* monitor libraries [all|NAME] */
bool elf_libraries_command(struct client *client, struct cursor name, struct buf *out, struct error *err);
