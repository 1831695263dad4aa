"""Signs an iOS executable ad hoc, with its entitlements in both of the forms that the kernel reads.

sigtool stores entitlements as XML alone, and from iOS 15 on the kernel wants them in DER too. So we have sigtool sign
with XML that is padded, and then use the room for the DER form. No byte that the signature covers moves.
The layouts are those of XNU's osfmk/kern/cs_blobs.h.
"""

import argparse
import hashlib
import plistlib
import struct
import subprocess
import tempfile
from pathlib import Path

LC_CODE_SIGNATURE = 0x1D
SIGNATURE_MAGIC = 0xFADE0CC0
XML_MAGIC = 0xFADE7171
DER_MAGIC = 0xFADE7172
DIRECTORY_SLOT = 0
XML_SLOT = 5
DER_SLOT = 7
HASH_SIZE = 32


def der(tag: int, content: bytes) -> bytes:
    if len(content) < 0x80:
        return bytes([tag, len(content)]) + content
    length = len(content).to_bytes((len(content).bit_length() + 7) // 8, "big")
    return bytes([tag, 0x80 | len(length)]) + length + content


def der_entitlements(entitlements: dict[str, object]) -> bytes:
    """A version, then a dictionary in the order of its keys."""
    pairs = b""
    for key, value in sorted(entitlements.items()):
        if not isinstance(value, bool):
            raise SystemExit(f"sign_ios: the value of {key} is not a boolean, and no other type is supported")
        pairs += der(0x30, der(0x0C, key.encode()) + der(0x01, b"\xff" if value else b"\x00"))
    return der(0x70, der(0x02, b"\x01") + der(0xB0, pairs))


def blob(magic: int, content: bytes) -> bytes:
    return struct.pack(">II", magic, 8 + len(content)) + content


def find_signature(image: bytes) -> slice:
    (command_count,) = struct.unpack_from("<I", image, 16)
    position = 32
    for _ in range(command_count):
        command, command_size, offset, size = struct.unpack_from("<4I", image, position)
        if command == LC_CODE_SIGNATURE:
            return slice(offset, offset + size)
        position += command_size
    raise SystemExit("sign_ios: codesign left no signature")


def split_signature(signature: bytes) -> dict[int, bytes]:
    (count,) = struct.unpack_from(">I", signature, 8)
    blobs = {}
    for slot, offset in struct.iter_unpack(">II", signature[12 : 12 + 8 * count]):
        (size,) = struct.unpack_from(">I", signature, offset + 4)
        blobs[slot] = signature[offset : offset + size]
    return blobs


def join_signature(blobs: dict[int, bytes]) -> bytes:
    index = content = b""
    for slot, data in sorted(blobs.items()):
        index += struct.pack(">II", slot, 12 + 8 * len(blobs) + len(content))
        content += data
    return blob(SIGNATURE_MAGIC, struct.pack(">I", len(blobs)) + index + content)


def rehash_directory(blobs: dict[int, bytes]) -> bytes:
    """The hashes of the other blobs stand before those of the pages, last slot first."""
    directory = blobs[DIRECTORY_SLOT]
    pages_offset, identifier_offset, special_count = struct.unpack_from(">III", directory, 16)
    head = bytearray(directory[: pages_offset - special_count * HASH_SIZE])
    special = b"".join(
        hashlib.sha256(blobs[slot]).digest() if slot in blobs else bytes(HASH_SIZE) for slot in range(DER_SLOT, 0, -1)
    )
    pages = directory[pages_offset:]
    struct.pack_into(">I", head, 4, len(head) + len(special) + len(pages))
    struct.pack_into(">III", head, 16, len(head) + len(special), identifier_offset, DER_SLOT)
    return bytes(head) + special + pages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("codesign", help="sigtool's codesign")
    parser.add_argument("entitlements", type=Path)
    parser.add_argument("executable", type=Path, help="a thin 64-bit Mach-O file, signed in place")
    arguments = parser.parse_args()

    xml = arguments.entitlements.read_bytes()
    with tempfile.NamedTemporaryFile() as padded:
        padded.write(xml + b"\n" * (len(xml) + 8 * HASH_SIZE))
        padded.flush()
        options = ["--force", "--sign", "-", "--identifier", "rspd", "--entitlements", padded.name]
        subprocess.run([arguments.codesign, *options, arguments.executable], check=True)

    image = arguments.executable.read_bytes()
    room = find_signature(image)
    blobs = split_signature(image[room])
    blobs[XML_SLOT] = blob(XML_MAGIC, xml)
    blobs[DER_SLOT] = blob(DER_MAGIC, der_entitlements(plistlib.loads(xml)))
    blobs[DIRECTORY_SLOT] = rehash_directory(blobs)
    signature = join_signature(blobs)
    assert len(signature) <= room.stop - room.start
    arguments.executable.write_bytes(
        image[: room.start] + signature.ljust(room.stop - room.start, b"\0") + image[room.stop :]
    )


if __name__ == "__main__":
    main()
