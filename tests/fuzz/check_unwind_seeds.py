"""Writes libraries with right and wrong unwind tables, in every format, into the folder named."""

import shutil
import sys
import tempfile
from pathlib import Path

from binaries.verify.checker import assemble
from binaries.verify.test_seeded_faults import CASES, library_source

with tempfile.TemporaryDirectory() as scratch:
    for target in CASES:
        shutil.copy(assemble(target, library_source(target), Path(scratch)), sys.argv[1])
