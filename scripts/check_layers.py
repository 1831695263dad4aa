"""Holds the product's includes and calls to the table of folders in docs/architecture.md.

Usage: check_layers.py OBJECT_FOLDER

A folder may use the folders that its row names, and all that those may use. A row names only folders that it does use,
from the rows above it, so no two can use each other. Calls are read from the objects' symbols.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PAGE = "docs/architecture.md"
TARGET = "target"
BACKENDS = {"target/linux", "target/mach"}

# These folders ask the backend about the machine alone. They reach a process through its view, or through control.
KEPT_FROM_PROCESSES = ("rsp", "report")
ABOUT_THE_MACHINE = {"target_host", "target_list_processes"}


class Use(NamedTuple):
    source: Path
    folder: str
    verb: str
    name: str


def folder_of(path: Path) -> str:
    return path.parent.as_posix().removeprefix("server/")


def read_table() -> dict[str, set[str]]:
    rows = re.findall(r"^\| `([a-z/]+)/` \|[^|]*\|([^|]*)\|$", (ROOT / PAGE).read_text(), re.MULTILINE)
    return {folder.removeprefix("server/"): set(re.findall(r"`([a-z/]+)`", uses)) for folder, uses in rows}


def includes(source: Path) -> Iterator[Use]:
    for name in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', (ROOT / source).read_text(), re.MULTILINE):
        for header in (ROOT / source.parent / name, ROOT / name, ROOT / "server" / name):
            if header.is_file():
                yield Use(source, folder_of(header.resolve().relative_to(ROOT)), "includes", name)
                break


def symbols(objects: Path, source: Path, which: str) -> list[str]:
    listing = subprocess.check_output(["nm", "-g", "-P", which, objects / source.with_suffix(".o")], text=True)
    return [line.split()[0].removeprefix("_") for line in listing.splitlines()]


def calls(objects: Path, sources: list[Path]) -> Iterator[Use]:
    homes: dict[str, set[str]] = {}
    for source in sources:
        for name in symbols(objects, source, "--defined-only"):
            is_interface = folder_of(source) in BACKENDS and name.startswith("target_")
            homes.setdefault(name, set()).add(TARGET if is_interface else folder_of(source))
    for source in sources:
        for name in symbols(objects, source, "--undefined-only"):
            if name in homes and folder_of(source) not in homes[name]:
                yield Use(source, min(homes[name]), "calls", name)


def faults(table: dict[str, set[str]], uses: list[Use]) -> Iterator[str]:
    arrows = {(folder_of(use.source), use.folder) for use in uses}
    allowed: dict[str, set[str]] = {}
    for user, named in table.items():
        for folder in named - allowed.keys():
            yield f"{PAGE}: {user} names {folder}, which is not in a row above it"
        for folder in named:
            if (user, folder) not in arrows:
                yield f"{PAGE}: {user} names {folder}, which it does not use"
        allowed[user] = {user}.union(*(allowed.get(folder, set()) for folder in named))

    for use in uses:
        user = folder_of(use.source)
        is_about_a_process = (use.verb, use.folder) == ("calls", TARGET) and use.name not in ABOUT_THE_MACHINE
        if user not in allowed:
            yield f"{PAGE} has no row for {use.source.parent}/"
        elif use.folder not in allowed[user]:
            yield f"{use.source} {use.verb} {use.name}, but {user} may not use {use.folder}"
        elif is_about_a_process and user.startswith(KEPT_FROM_PROCESSES):
            yield f"{use.source} calls {use.name}: it must reach a process through program/ or control/"


def main() -> int:
    files = [path.relative_to(ROOT) for top in ("arch", "server", "transport") for path in (ROOT / top).rglob("*.[ch]")]
    uses = [use for source in files for use in includes(source)]
    uses += calls(Path(sys.argv[1]), [source for source in files if source.suffix == ".c"])
    found = sorted(set(faults(read_table(), uses)))
    for fault in found:
        print(fault, file=sys.stderr)
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
