"""Checks a Mach-O signature the way the kernel does, by the layouts of XNU's osfmk/kern/cs_blobs.h."""

import hashlib
import re
import struct
import subprocess

XML_SLOT, DER_SLOT = 5, 7
AD_HOC = 0x2


def output(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def verified_blobs(path):
    """The blobs of a thin file's signature by slot, without their headers, once every hash has been checked."""
    image = path.read_bytes()
    commands = output("llvm-objdump-19", "--macho", "--private-headers", path)
    start, size = map(int, re.search(r"LC_CODE_SIGNATURE\n.*\n *dataoff (\d+)\n *datasize (\d+)", commands).groups())
    signature = image[start : start + size]
    magic, length, count = struct.unpack_from(">III", signature)
    assert (magic, start + size) == (0xFADE0CC0, len(image)) and length <= size

    blobs = {}
    for index in range(count):
        slot, offset = struct.unpack_from(">II", signature, 12 + 8 * index)
        blobs[slot] = signature[offset : offset + struct.unpack_from(">I", signature, offset + 4)[0]]

    directory = blobs[0]
    fields = struct.unpack_from(">9I4B", directory)
    magic, _, _, flags, hashes, identifier, special_slots, pages, limit, hash_size, hash_type, _, page_shift = fields
    assert (magic, flags & AD_HOC, limit, hash_size, hash_type) == (0xFADE0C02, AD_HOC, start, 32, 2)
    assert directory[identifier:].split(b"\0")[0].startswith(b"rspd")

    def stored_hash(index):
        return directory[hashes + 32 * index :][:32]

    page = 1 << page_shift
    assert pages == -(-limit // page)
    for index in range(pages):
        assert stored_hash(index) == hashlib.sha256(image[index * page : min((index + 1) * page, limit)]).digest()
    assert all(slot <= special_slots for slot in blobs if slot < 0x1000)
    for slot in range(1, special_slots + 1):
        assert stored_hash(-slot) == (hashlib.sha256(blobs[slot]).digest() if slot in blobs else bytes(32))
    return {slot: blob[8:] for slot, blob in blobs.items()}


def der_entitlements(der):
    """The boolean entitlements, as OpenSSL parses them."""
    listing = subprocess.run(["openssl", "asn1parse", "-inform", "DER"], input=der, capture_output=True, check=True)
    text = listing.stdout.decode()
    assert re.match(r".*appl \[ 16 \].*\n.*INTEGER +:01\n.*cont \[ 16 \]", text)
    return {key: value == "255" for key, value in re.findall(r"UTF8STRING +:(.*)\n.*BOOLEAN +:(\d+)", text)}
