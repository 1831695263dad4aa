"""What the tests of `rspd check-unwind` share: running it, building libraries for it, and the real binaries."""

import json
import subprocess
from pathlib import Path

import pytest
from harness import FULL, RSPD, TOOLS

TRIPLES = {
    "x86_64-elf": "x86_64-linux-gnu",
    "arm64-elf": "aarch64-linux-gnu",
    "armv7-elf": "armv7-linux-gnueabihf",
    "x86_64-macho": "x86_64-apple-macos12",
    "arm64-macho": "arm64-apple-macos12",
    "arm64-pe": "aarch64-pc-windows-msvc",
}

DEBIAN = {
    "x86_64": "/usr/lib/x86_64-linux-gnu",
    "arm64": "/usr/aarch64-linux-gnu/lib",
    "armhf": "/usr/arm-linux-gnueabihf/lib",
}

BINARIES = {
    **{
        f"{name}-{cpu}": Path(f"{folder}/{name}.so.6")
        for cpu, folder in DEBIAN.items()
        for name in ("libc", "libm", "libstdc++")
    },
    **{
        f"{name}-{platform}": TOOLS / f"{platform}/lib/{name}.{version}.dylib"
        for platform in ("osx-arm64", "osx-64")
        for name, version in (("libz", "1.3.1"), ("libsqlite3", "0"), ("libzstd", "1.5.5"))
    },
    **{
        f"watcher-{kind}": TOOLS / f"watcher-{kind}/package/watcher.node"
        for kind in ("darwin-arm64", "darwin-x64", "win32-arm64")
    },
}
del BINARIES["libm-armhf"]  # It has no table.

# These are too large to download for every run.
LARGE_BINARIES = {
    **{
        f"rollup-{kind}": TOOLS / f"rollup-{kind}/package/rollup.{kind}.node"
        for kind in ("darwin-arm64", "darwin-x64", "win32-arm64-msvc", "linux-arm-gnueabihf")
    },
    "libvips-win32-arm64": TOOLS / "sharp-win32-arm64/package/lib/libvips-42.dll",
    "NativeScript": TOOLS / "tns-ios/package/framework/internal/NativeScript.framework/NativeScript",
}
if FULL:
    BINARIES |= LARGE_BINARIES


def binary(name):
    if not BINARIES[name].exists():
        pytest.skip(f"{BINARIES[name]} is missing; `make test` or `make check-unwind-figures` fetches it")
    return BINARIES[name]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def check_unwind(*arguments):
    return subprocess.run([RSPD, "check-unwind", *arguments], capture_output=True, text=True, timeout=120)


def report(*arguments):
    """The JSON report, once it is known to agree with itself and with the exit status."""
    result = check_unwind("--json", *arguments)
    assert result.stderr == ""
    parsed = json.loads(result.stdout)
    assert result.returncode == (1 if parsed["findings"] else 0)
    assert parsed["functions"] == parsed["checked"] + parsed["unchecked"]
    assert parsed["unchecked"] == len(parsed["unchecked_functions"])
    return parsed


def link(target, objects, output):
    """Makes a library of object files, leaving their imports undefined."""
    cpu, container = target.split("-")
    if container == "elf":
        run("ld.lld-19", "-shared", "-Bsymbolic", "--eh-frame-hdr", "-o", output, *objects)
    elif container == "macho":
        options = f"-dylib -arch {cpu} -platform_version macos 12.0 12.0 -undefined dynamic_lookup".split()
        run("ld64.lld-19", *options, "-o", output, *objects)
    else:
        options = ["-dll", "-noentry", "-nodefaultlib", "-noimplib", "-machine:arm64", "-opt:noicf,noref"]
        run("lld-link-19", *options, f"-out:{output}", *objects)
    return output


def assemble(target, source, folder):
    (folder / "source.s").write_text(source)
    run("clang-19", f"--target={TRIPLES[target]}", "-c", folder / "source.s", "-o", folder / "source.o")
    return link(target, [folder / "source.o"], folder / f"{target}.library")
