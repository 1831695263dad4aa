"""Writes seeds for link.c into the folder given."""

import re
import struct
import sys
import zlib
from pathlib import Path


def text(data):
    return struct.pack("<I", len(data)) + data


def escaped(data):
    return re.sub(rb"[#$}*\n]", lambda match: bytes([0x7D, match[0][0] ^ 0x20]), data)


def fetched(*records):
    return b"%fetched:" + escaped(b"".join(records))


def reply(request, answer, thread=b""):
    return b"R" + text(thread) + text(request) + text(answer)


def packed(frames):
    deflater = zlib.compressobj(wbits=-15)
    return b"%%z:%x:" % len(frames) + escaped(deflater.compress(frames) + deflater.flush())


memory = b"M" + struct.pack("<Q", 0x1000) + text(b"E01;" * 256)
hole = b"H" + struct.pack("<QQ", 0, 0x1000) + text(b"E08")
shared = b"S" + struct.pack("<QQ", 0x8000, 0x9000)
pread = b"vFile:pread:3,400,%x"
SEEDS = {
    "reads": [
        b"cm1000,8",
        fetched(memory, hole, shared, b"A", b"I"),
        b"s00",
        b"cx1000,8",
        b"s0",
        b"cm10,1",
        b"cm8000,4",
    ],
    "sweep": [b"cx1000,8000", fetched(memory), b"sOK", b"s00", b"cx9000,8000", b"sOK", b"e"],
    "threads": [b"cvCont;s:p1.1", b"sO41", b"sT05thread:p1.1;", b"cHgp1.1", b"cg"]
    + [fetched(reply(b"g", b"00", b"p1.2"), reply(b"Tp1.2", b"OK")), b"s11", b"cHgp1.2", b"cg", b"cTp1.3", b"sOK"],
    "sites": [b"cZ0,1000,4", b"sOK", b"cz0,1000,4", b"cZ0,1004,4", b"cc", b"sW00", b"cqC", fetched(b"V"), b"sQC1"],
    "file": [b"c" + pread % 0, b"sF400;a", b"c" + pread % 0x400, b"sF400;a", b"c" + pread % 0x800]
    + [fetched(reply(pread % 0x800, b"F400;b")), b"sOK", b"cvFile:close:3"],
    "opening": [b"cqSupported", b"sbinary-upload+;SupportedCompressions=zlib", b"%beat", packed(b"+$OK#9a"), b"C\x03+-"]
    + [b"cQListThreadsInStopReply", b"sOK", b"cqXfer:threads:read::0,fff", b"sl", b"cQNonStop:1"],
    "alone": [b"a[::1]:80", b"aunix:/a", b"a10.0.0.0/9", b"a1;beat:a0;token:6162", b"aGET / HTTP", b"a\xff\xfea\0"],
}

for name, lines in SEEDS.items():
    (Path(sys.argv[1]) / name).write_bytes(b"\n".join(lines))
