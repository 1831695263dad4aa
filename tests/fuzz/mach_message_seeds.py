"""Requests of mach_exception_raise, laid out as mach_exc.defs describes, each with its trailer."""

import struct
import sys
from pathlib import Path


def request(kind, codes):
    descriptors = b"".join(struct.pack("<IIHBB", name, 0, 0, 17, 0) for name in (0x1103, 0x1203))
    body = struct.pack("<I", 2) + descriptors + bytes([0, 0, 0, 0, 1, 0, 0, 0])
    body += struct.pack(f"<II{len(codes)}Q", kind, len(codes), *codes)
    return struct.pack("<6I", 0x80001112, 24 + len(body), 0x1303, 0x903, 0, 2405) + body + struct.pack("<II", 0, 8)


def identity_protected_request(kind, codes):
    body = struct.pack("<IIIHBB", 1, 0x1103, 0, 0, 17, 0) + bytes([0, 0, 0, 0, 1, 0, 0, 0])
    body += struct.pack(f"<QII{len(codes)}Q", 0x4321, kind, len(codes), *codes)
    return struct.pack("<6I", 0x80001112, 24 + len(body), 0x1303, 0x903, 0, 2408) + body + struct.pack("<II", 0, 8)


folder = Path(sys.argv[1])
(folder / "breakpoint").write_bytes(request(6, [1, 0x100003F00]))
(folder / "signal").write_bytes(request(5, [0x10003, 17]))
(folder / "one-code").write_bytes(request(7, [99]))
(folder / "identity-protected").write_bytes(identity_protected_request(6, [1, 0x100003F00]))
