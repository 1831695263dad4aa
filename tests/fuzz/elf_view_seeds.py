"""Writes small Mach-O programs and libraries, with stubs, into the folder named."""

import subprocess
import sys
import tempfile

from harness import ROOT

SOURCE = ROOT / "tests/programs/frame_shapes.c"

with tempfile.TemporaryDirectory() as scratch:
    for cpu in ("arm64", "x86_64"):
        for kind in ("-execute", "-dylib"):
            compiled = f"{scratch}/{cpu}.o"
            target = f"--target={cpu}-apple-macos11"
            subprocess.run(
                ["clang-19", target, "-O2", "-fstack-protector-all", "-c", SOURCE, "-o", compiled], check=True
            )
            options = (
                f"-arch {cpu} -platform_version macos 13 13 -undefined dynamic_lookup -fixup_chains {kind}".split()
            )
            subprocess.run(["ld64.lld-19", *options, compiled, "-o", f"{sys.argv[1]}/{cpu}{kind}"], check=True)
