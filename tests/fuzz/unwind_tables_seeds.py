import struct
import sys
from pathlib import Path

from small_images import images, sections

CHOICES = {"__unwind_info": [0, 1], ".eh_frame": [2, 3, 6], ".ARM.exidx": [4], ".eh_frame_hdr": [7]}
folder = Path(sys.argv[1])

for name, contents in images().items():
    for section, (_, table) in sections(contents).items():
        for choice in CHOICES.get(section, []):
            (folder / f"{name}-{choice}").write_bytes(bytes([choice]) + table)

# A full and a packed PE entry, and an EHABI entry with its opcodes out of line.
xdata = struct.pack("<2I", 0x10400020, 0x18) + bytes.fromhex("e1e6c8028102e9e4")
(folder / "pdata").write_bytes(b"\5" + struct.pack("<4I", 0x100, 16, 0x200, 0x416101ED) + xdata)
(folder / "exidx").write_bytes(b"\4" + struct.pack("<7I", 0x100, 12, 0x200, 0x80A8B0B0, 0x81019740, 0x8409C981, 0))
