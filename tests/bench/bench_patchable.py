"""The share of line-table addresses at which a hot condition can be compiled in, in real optimised programs."""

import re
import subprocess
import sys
from pathlib import Path

from harness import BUILD

PROGRAMS = [
    ("x86-64", "glibc", "/usr/lib/x86_64-linux-gnu/libc.so.6"),
    ("x86-64", "libasan", "/usr/lib/x86_64-linux-gnu/libasan.so.8"),
    ("arm64", "libasan", "/usr/aarch64-linux-gnu/lib/libasan.so.8"),
]


def output(*command, text_in=None):
    return subprocess.run(command, input=text_in, capture_output=True, text=True, check=True).stdout


def addresses(path):
    """Each direct branch's target, marked, and then each address at which a statement starts."""
    build_id = re.search(r"Build ID: (..)(\w+)", output("readelf", "-n", path))
    debug_file = Path(f"/usr/lib/debug/.build-id/{build_id[1]}/{build_id[2]}.debug")
    table = output("llvm-dwarfdump-19", "--debug-line", debug_file if debug_file.exists() else path)
    rows = set(re.findall(r"^0x0*(\w+) (?!.*end_sequence).*is_stmt", table, re.MULTILINE))
    code = output("llvm-objdump-19", "-d", "--no-show-raw-insn", "--debug-file-directory=/dev/null", path)
    instructions = set(re.findall(r"^ *(\w+):", code, re.MULTILINE))
    targets = set(re.findall(r"\t(?:j\w+|call\w*)\t0x(\w+)", code))
    return "".join([*(f">{target}\n" for target in targets), *(f"{row}\n" for row in rows & instructions)])


print("| CPU | Program | Free memory | Addresses | Outcome | Share |\n|---|---|---|---|---|---|")
for cpu, name, path in PROGRAMS[1:] if "--quick" in sys.argv else PROGRAMS:
    places = addresses(path)
    for layout in ("below", "above"):
        lines = output(BUILD / "patchable", path, layout, text_in=places).splitlines()
        counts = sorted(((int(count), text) for count, text in (line.split("\t") for line in lines)), reverse=True)
        total = sum(count for count, _ in counts)
        for count, text in counts:
            print(f"| {cpu} | {name} | {layout} | {total:,} | {text} | {count / total:.2%} |", flush=True)
