"""How programs are built for one system and CPU, and where `make` puts rspd for it."""

import functools
import platform
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .settings import BUILD, ROOT, downloaded, tool

TRIPLETS = {
    "arm64": "aarch64-linux-gnu",
    "armv7": "arm-linux-gnueabihf",
    "x86_64": "x86_64-linux-gnu",
    "i386": "i686-linux-gnu",
}
OLDEST = {"macos": "11.0", "ios": "14.0"}


def cpu_named(machine):
    """Our name for what `uname -m` prints. An iPhone gives its model there."""
    return {"x86_64": "x86_64", "armv7l": "armv7", "armv8l": "armv7"}.get(machine, "arm64")


@dataclass(frozen=True)
class Toolchain:
    system: str  # linux, macos, ios or model
    cpu: str
    flags: tuple = ()

    def __str__(self):
        return f"{self.system}-{self.cpu}"

    @property
    def is_native(self):
        return (self.system, self.cpu) == (NATIVE.system, NATIVE.cpu)

    @property
    def is_mach(self):
        return self.system != "linux"

    @property
    def triplet(self):
        return TRIPLETS[self.cpu]

    @property
    def binaries(self):
        if self.is_native:
            return BUILD
        return BUILD / "darwin" / str(self) if self.is_mach else BUILD / "arm" / self.cpu

    def commands(self, source, output, flags, compiler, shared):
        """What builds `output`, with its debug information."""
        flags = ["-g", *flags, *self.flags]
        if self.is_mach and self.system != "model" and not self.is_native:
            steps = self._cross_to_darwin(source, output, flags, shared)
        else:
            steps = [[*self._driver(source, compiler), source, *flags, *["-shared", "-fPIC"] * shared, "-o", output]]
        return steps + [[tool("dsymutil"), output]] if self.is_mach and not self.is_native else steps

    def _driver(self, source, compiler):
        if self.system == "model":
            return [ROOT / "tests/xnu/cc", self.cpu]
        if source.suffix == ".cpp":
            return [tool("clang++" if compiler == "clang" else "c++"), "-pthread"]
        if self.is_native:
            driver = [tool(compiler or "cc")]
        else:
            driver = _cross_clang(self.triplet) if compiler == "clang" else [tool(f"{self.triplet}-gcc")]
        return [*driver, "-pthread", "-D_GNU_SOURCE"]

    def _cross_to_darwin(self, source, output, flags, shared):
        """With Apple's headers and libSystem, as `make darwin` builds. lldb reads the object file, so that is kept."""
        clang = [tool("clang"), "-target", f"{self.cpu}-apple-{self.system}{OLDEST[self.system]}", "-Qunused-arguments"]
        headers = downloaded("apple-headers/lib/zig/libc/include/any-macos-any")
        link = [*clang, "-fuse-ld=lld", "-mlinker-version=956", "-nostdlib", "-Wl,-adhoc_codesign", "-o", output]
        if shared:
            link += ["-dynamiclib", "-undefined", "dynamic_lookup"]
        return [
            [*clang, "-nostdlibinc", "-isystem", headers, *flags, "-c", source, "-o", f"{output}.o"],
            [*link, f"{output}.o", *flags, self.binaries / "libSystem.tbd"],
        ]


@functools.cache
def _cross_clang(triplet):
    runtime = subprocess.check_output([tool(f"{triplet}-gcc"), "-print-libgcc-file-name"], text=True).strip()
    return tool("clang"), f"--target={triplet}", f"--gcc-install-dir={Path(runtime).parent}"


NATIVE = Toolchain("macos" if sys.platform == "darwin" else "linux", cpu_named(platform.machine()))
