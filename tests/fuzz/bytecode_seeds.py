"""A condition on a local, as gdb compiles it, and a dprintf."""

import sys
from pathlib import Path

FORMAT = b"%-5d %#llx %.3s %c\\n\0"
folder = Path(sys.argv[1])
(folder / "condition").write_bytes(bytes.fromhex("26000616202204031916202300aa1327"))
(folder / "dprintf").write_bytes(
    bytes.fromhex("2241 240010001c 260005 2207 2200 2200 340400") + bytes([len(FORMAT)]) + FORMAT + b"\x27"
)
