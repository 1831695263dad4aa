"""The runs that the unwinder is scored on, and how each is built. `make shadow` prints the manual's table."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, TOOLS

PROGRAMS = Path(__file__).parent / "programs"
APPLE_LD = TOOLS / "apple-tools/bin/arm64-apple-darwin20.0.0-ld"

TRIPLES = {"arm64": "aarch64-linux-gnu", "armv7": "arm-linux-gnueabihf", "x86_64": "x86_64-linux-gnu"}
LOADERS = {"arm64": "ld-linux-aarch64.so.1", "armv7": "ld-linux-armhf.so.3", "x86_64": "ld-linux-x86-64.so.2"}
FREESTANDING = ["-ffreestanding", "-fno-stack-protector", "-fno-builtin"]


def call(*command):
    result = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        timeout=int(os.environ.get("RSPD_TIMEOUT", "300")),
    )
    assert result.returncode == 0, f"{' '.join(result.args)}\n{result.stdout}{result.stderr}"
    return result


def build_elf(cpu, compiler, flags, source, output):
    gcc = f"{TRIPLES[cpu]}-gcc"
    driver = [gcc] if compiler == "gcc" else ["clang-19", f"--target={TRIPLES[cpu]}"]
    call(*driver, *FREESTANDING, "-fno-pie", "-fasynchronous-unwind-tables", *flags, "-c", source, "-o", f"{output}.o")
    # EHABI entries name personality routines, which never run here.
    routines = [f"-Wl,--defsym=__aeabi_unwind_cpp_pr{n}=0" for n in range(3)] if cpu == "armv7" else []
    aliases = [f"-Wl,--defsym=__aeabi_memcpy{n}=memcpy" for n in ("", "4", "8")] if cpu == "armv7" else []
    call(gcc, "-nostdlib", "-static", "-Wl,-e,main", *routines, *aliases, f"{output}.o", "-o", output)


def build_macho(cpu, _, flags, source, output):
    platform, version = ("ios", "9.0") if cpu == "armv7" else ("macos", "11.0")
    target = [f"--target={cpu}-apple-{platform}{version}", *(["-arch", "armv7"] if cpu == "armv7" else [])]
    tables = [] if cpu == "armv7" else ["-funwind-tables"]
    call("clang-19", *target, *FREESTANDING, *tables, *flags, "-c", source, "-o", f"{output}.o")
    linker = [APPLE_LD, "-static"] if cpu == "armv7" else ["ld64.lld-19"]
    call(
        *linker,
        "-arch",
        cpu,
        "-platform_version",
        platform,
        version,
        version,
        "-e",
        "_main",
        f"{output}.o",
        "-o",
        output,
    )


def build_pe(_cpu, _, flags, source, output):
    call(
        "clang-19",
        "--target=aarch64-pc-windows-msvc",
        *FREESTANDING,
        "-funwind-tables",
        *flags,
        "-c",
        source,
        "-o",
        f"{output}.o",
    )
    call("lld-link-19", "-nodefaultlib", "-entry:main", "-subsystem:console", f"{output}.o", f"-out:{output}")


BUILDERS = {"ELF": build_elf, "Mach-O": build_macho, "PE": build_pe}


@dataclass(frozen=True)
class Compiled:
    """programs/shapes.c under one compiler and set of flags."""

    format: str
    cpu: str
    compiler: str
    flags: tuple
    instructions = 60_000

    @property
    def code(self):
        return "test program, " + ("gcc and clang" if self.format == "ELF" else "clang")

    def __str__(self):
        return "-".join([self.format, self.cpu, self.compiler]) + "".join(self.flags)

    def prepare(self, folder):
        BUILDERS[self.format](self.cpu, self.compiler, self.flags, PROGRAMS / "shapes.c", folder / "shapes")
        return ["run", folder / "shapes"]


@dataclass(frozen=True)
class Hosted:
    """Debian's libraries, from the loader's first instruction on."""

    cpu: str
    format = "ELF"
    code = "Debian's ld.so, libc, libm, libstdc++"
    instructions = 5_000_000

    def __str__(self):
        return f"ELF-{self.cpu}-glibc"

    def prepare(self, folder):
        triple, program = TRIPLES[self.cpu], folder / "hosted"
        native = Path(f"/usr/lib/{triple}")
        libraries = native if (native / LOADERS[self.cpu]).exists() else Path(f"/usr/{triple}/lib")
        source = PROGRAMS / "hosted.cpp"
        call("clang-19", f"--target={triple}", "-nostdinc++", "-O2", "-fPIE", "-c", source, "-o", f"{program}.o")
        call(f"{triple}-gcc", "-shared-libgcc", f"{program}.o", libraries / "libstdc++.so.6", "-lm", "-o", program)
        return ["linux", libraries / LOADERS[self.cpu], "--inhibit-cache", "--library-path", libraries, program]


@dataclass(frozen=True)
class Library:
    """A shipped library: driven through its interface, or else forced."""

    format: str
    cpu: str
    code: str
    path: str
    is_driven: bool = False
    instructions = 1_000_000

    def __str__(self):
        return f"{self.format}-{self.cpu}-{Path(self.path).name.split('.')[0]}"

    def prepare(self, folder):
        if not self.is_driven:
            return ["force", TOOLS / self.path]
        build_macho(self.cpu, "clang", ["-O2"], PROGRAMS / "driver.c", folder / "driver")
        return ["run", folder / "driver", TOOLS / self.path]


def compiled_runs():
    for format, cpu in itertools.product(BUILDERS, TRIPLES):
        if format == "PE" and cpu != "arm64":
            continue
        compilers = ["gcc", "clang"] if format == "ELF" else ["clang"]
        pointers = [("-fno-omit-frame-pointer",), ("-fomit-frame-pointer",)]
        modes = [("-mthumb",), ("-marm",)] if cpu == "armv7" else [()]
        for compiler, level, pointer, mode in itertools.product(compilers, ["-O0", "-O2", "-Os"], pointers, modes):
            yield Compiled(format, cpu, compiler, (level, *pointer, *mode))
        if cpu == "arm64":
            yield Compiled(format, cpu, "clang", ("-Oz",))
            yield Compiled(format, cpu, "clang", ("-O2", "-mbranch-protection=standard"))


def library_runs():
    for cpu, conda, npm in [("arm64", "osx-arm64", "darwin-arm64"), ("x86_64", "osx-64", "darwin-x64")]:
        for name in ["libz.1.3.1", "libzstd.1.5.5", "libsqlite3.0"]:
            yield Library("Mach-O", cpu, "zlib, zstd, SQLite", f"{conda}/lib/{name}.dylib", is_driven=True)
        yield Library("Mach-O", cpu, "watcher, rollup (forced)", f"watcher-{npm}/package/watcher.node")
        yield Library("Mach-O", cpu, "watcher, rollup (forced)", f"rollup-{npm}/package/rollup.{npm}.node")
    native_script = "tns-ios/package/framework/internal/NativeScript.framework/NativeScript"
    yield Library("Mach-O", "armv7", "NativeScript (forced)", native_script)
    yield Library("Mach-O", "arm64", "NativeScript (forced)", native_script)
    for path in [
        "watcher-win32-arm64/package/watcher.node",
        "rollup-win32-arm64-msvc/package/rollup.win32-arm64-msvc.node",
        "sharp-win32-arm64/package/lib/libvips-42.dll",
    ]:
        yield Library("PE", "arm64", "watcher, rollup, libvips (forced)", path)
    rollup = "rollup-linux-arm-gnueabihf/package/rollup.linux-arm-gnueabihf.node"
    yield Library("ELF", "armv7", "rollup (forced)", rollup)


RUNS = [*compiled_runs(), *(Hosted(cpu) for cpu in TRIPLES), *library_runs()]


def score(run, instructions, options=()):
    """The counts of one run, and the places where most stacks were wrong."""
    with tempfile.TemporaryDirectory() as folder:
        result = call(ROOT / "build/shadow", *options, run.cpu, instructions, *run.prepare(Path(folder)))
    return json.loads(result.stdout), result.stderr


def main(patterns):
    totals = {}
    for run in RUNS:
        if all(pattern in str(run) for pattern in patterns):
            counts, misses = score(run, run.instructions)
            print(
                f"{run}: {counts['instructions'] - counts['exact']} of {counts['instructions']} wrong", file=sys.stderr
            )
            print(misses, end="", file=sys.stderr)
            totals.setdefault((run.format, run.cpu, run.code), Counter()).update(counts)
    print("| Format | CPU | Code | Instructions | Exact | With registers | Frame pointer walk |")
    print("|---|---|---|--:|--:|--:|--:|")
    for key, counts in sorted(totals.items(), key=lambda item: item[0][:2]):
        # Rounded down, so that 100% means every instruction.
        shares = [counts[name] * 100_000 // counts["instructions"] / 1000 for name in ("exact", "with_registers")]
        plain = 100 * counts["by_frame_pointer"] / counts["instructions"]
        print(
            f"| {' | '.join(key)} | {counts['instructions']:,} | {shares[0]:.3f}% | {shares[1]:.3f}% | {plain:.1f}% |"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
