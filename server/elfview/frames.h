/* The call frame information of a view. Mach-O's tables describe only the bodies of functions, and armv7 has none,
 * so the rows come from the code wherever it can be followed, and from the tables elsewhere. */
#pragma once

#include "base/buf.h"
#include "elfview/view.h"

/* Appends the contents of .debug_frame. */
void frames_describe(struct image *image, const struct view_options *options, struct buf *out);
