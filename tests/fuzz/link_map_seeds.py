"""A process with one program header, a dynamic section, r_debug and two libraries."""

import struct
import sys
from pathlib import Path

DYNAMIC, R_DEBUG, FIRST, SECOND, NAME = 64, 96, 144, 184, 224
words = [0x100, 2, 0, DYNAMIC, 0, 0, 0, 0]
words += [21, R_DEBUG, 0, 0]
words += [2, FIRST, 0x4000, 0, 0, 0]
words += [0, NAME, DYNAMIC, SECOND, 0]
words += [0x7000, NAME, 0x7100, 0, FIRST]
(Path(sys.argv[1]) / "two_libraries").write_bytes(struct.pack(f"<{len(words)}Q", *words) + b"/lib/libc.so.6\0")
