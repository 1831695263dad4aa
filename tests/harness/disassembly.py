"""Where a binary's instructions begin, according to LLVM."""

import array
import bisect
import functools
import hashlib
import os
import re
import subprocess

from .programs import Program
from .settings import BUILD, tool

# Data among the code is listed as a directive, such as `.long`.
_INSTRUCTION = re.compile(rb"^ *([0-9a-f]+): *\t[a-z]", re.MULTILINE)
# x86's prefixes may get lines of their own, though what follows is the same instruction.
_AFTER_PREFIX = re.compile(rb"(?<=\t)(?:(?:lock|rep|repne|data16|addr32|rex64|[c-gs]s)\s*\n *[0-9a-f]+: *\t)+")


@functools.cache
def instructions(path):
    """Their addresses before any slide, in order. A large binary takes seconds, so the result is kept."""
    kept = BUILD / "cache/instruction-starts" / hashlib.sha256(path.read_bytes()).hexdigest()
    if not kept.exists() or not kept.stat().st_size:
        text = ["--section=.text"] if Program(path).is_elf else ["--macho"]
        # It would take a stripped file's installed debug symbols in its place, and those have no code.
        options = ["--no-show-raw-insn", "--no-debuginfod", f"--debug-file-directory={os.devnull}"]
        listing = subprocess.check_output([tool("llvm-objdump"), "-d", *options, *text, path])
        listing = _AFTER_PREFIX.sub(b"", listing)
        assert _INSTRUCTION.search(listing), f"llvm-objdump found no code in {path}"
        kept.parent.mkdir(parents=True, exist_ok=True)
        partial = kept.with_suffix(f".{os.getpid()}")
        partial.write_bytes(array.array("Q", (int(address, 16) for address in _INSTRUCTION.findall(listing))).tobytes())
        partial.rename(kept)
    return array.array("Q", kept.read_bytes())


def first_instructions(path, address, count):
    start = bisect.bisect_left(instructions(path), address)
    return instructions(path)[start : start + count]
