"""Builds the programs of tests/programs/ for a system and CPU, once."""

import fcntl
import functools
import hashlib
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .settings import HOST_IS_MAC, ROOT, tool

SOURCES = ROOT / "tests/programs"


@dataclass(frozen=True)
class Program:
    path: Path
    source: Path | None = None

    def __fspath__(self):
        return str(self.path)

    def __str__(self):
        return str(self.path)

    def line(self, marker):
        """The number of the source line that carries the comment `/* marker */`."""
        lines = self.source.read_text().splitlines()
        (number,) = (number for number, text in enumerate(lines, 1) if f"/* {marker} */" in text)
        return number

    def at(self, marker):
        """That line as `file:line`."""
        return f"{self.source.name}:{self.line(marker)}"

    @functools.cached_property
    def symbols(self):
        """Addresses before any slide, by C name."""
        listing = subprocess.check_output(
            [tool("nm" if HOST_IS_MAC else "llvm-nm"), "--defined-only", self.path], text=True
        )
        prefix = "" if self.is_elf else "_"
        rows = (line.split() for line in listing.splitlines())
        return {row[2].removeprefix(prefix): int(row[0], 16) for row in rows if len(row) == 3}

    @property
    def is_elf(self):
        with self.path.open("rb") as file:
            return file.read(4) == b"\x7fELF"

    @property
    def entry(self):
        """An ELF header's e_entry."""
        with self.path.open("rb") as file:
            header = file.read(32)
        return int.from_bytes(header[24 : 24 + 4 * header[4]], "little")

    def copy(self, path):
        """The same program under another name, for tests that find a process by its name."""
        # Not copied by this process: a child forked meanwhile by another thread would keep the file busy.
        subprocess.run(["cp", self.path, path], check=True)
        if Path(f"{self.path}.dSYM").exists():
            shutil.copytree(f"{self.path}.dSYM", f"{path}.dSYM")
            dwarf = Path(f"{path}.dSYM/Contents/Resources/DWARF")
            (dwarf / self.path.name).rename(dwarf / Path(path).name)
        return Program(Path(path), self.source)


def _find_source(name):
    if isinstance(name, Path):
        return name
    (source,) = (path for path in SOURCES.glob(f"{name}.*") if path.suffix in (".c", ".m", ".cpp", ".s", ".S"))
    return source


@functools.cache
def _shared_inputs(for_model):
    """A digest of what, besides its source, goes into every program."""
    files = sorted(SOURCES.glob("*.h"))
    if for_model:
        files += [ROOT / "tests/xnu/cc", *sorted((ROOT / "tests/xnu/guest").rglob("*.*"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).digest()


@functools.cache
def build(toolchain, top, name, opt="-O0", flags=(), compiler=None, shared=False):
    """The program has a folder of its own below `top`, whose name says what went into it."""
    source = _find_source(name)
    flags = [opt, f"-I{SOURCES}", *flags]
    recipe = repr(toolchain.commands(source, "", flags, compiler, shared)).encode()
    digest = hashlib.sha256(recipe + source.read_bytes() + _shared_inputs(toolchain.system == "model")).hexdigest()
    folder = top / "programs" / str(toolchain) / f"{source.stem}-{digest[:12]}"
    output = folder / (source.stem + ((".dylib" if toolchain.is_mach else ".so") if shared else ""))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            for command in toolchain.commands(source, output, flags, compiler, shared):
                _run(command)
            (folder / "complete").touch()
    return Program(output, source)


def _run(command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, f"{' '.join(map(str, command))}\n{result.stdout}{result.stderr}"
