"""Runs libFuzzer targets for a time, and reports how much of its parser each one reached.

The source of a target names its parser in a comment: `Covers: PATTERN...`. An input that makes a target fail is
written to tests/fuzz/regressions/NAME/, which `make test` replays.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "tests/fuzz"
LIMITS = ["-timeout=25", "-rss_limit_mb=2048", "-malloc_limit_mb=256"]


def target_names() -> list[str]:
    return sorted(source.stem for source in SOURCES.glob("*.c"))


def starting_inputs(name: str, scratch: Path) -> list[Path]:
    """Generates a target's seeds in `scratch`, and returns that folder and the committed ones."""
    scratch.mkdir(parents=True, exist_ok=True)
    generator = SOURCES / f"{name}_seeds.py"
    if generator.exists():
        environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
        subprocess.run([sys.executable, generator, scratch], check=True, cwd=ROOT, env=environment)
    return [folder for folder in (scratch, SOURCES / "seeds" / name, SOURCES / "regressions" / name) if folder.is_dir()]


def covered_files(name: str) -> list[Path]:
    comment = re.search(r"Covers:(.*?)\*/", (SOURCES / f"{name}.c").read_text(), re.DOTALL)
    patterns = [word for word in comment[1].split() if "/" in word] if comment else []
    return sorted({path for pattern in patterns for path in ROOT.glob(pattern)})


def line_coverage(name: str, raw_profile: Path, options: argparse.Namespace) -> str:
    profile = raw_profile.with_suffix(".profdata")
    program = options.build / "fuzz" / name
    subprocess.run([options.profdata, "merge", "--sparse", raw_profile, "--output", profile], check=True)
    sources = [program, f"--instr-profile={profile}", *covered_files(name)]
    with open(raw_profile.with_name("coverage.txt"), "w") as listing:
        subprocess.run([options.cov, "show", *sources], check=True, stdout=listing)
    summary = subprocess.run([options.cov, "export", "--summary-only", *sources], check=True, stdout=subprocess.PIPE)
    lines = json.loads(summary.stdout)["data"][0]["totals"]["lines"]
    return f"{lines['covered']} of {lines['count']} lines ({lines['percent']:.0f}%)"


def fuzz(name: str, options: argparse.Namespace) -> bool:
    work = options.build.resolve() / "fuzz" / f"{name}.work"
    corpus = work / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    finding = work / "finding"
    finding.unlink(missing_ok=True)
    dictionary = SOURCES / f"{name}.dict"
    command = [
        options.build / "fuzz" / name,
        *LIMITS,
        f"-max_total_time={options.seconds}",
        f"-exact_artifact_path={finding}",
        "-print_final_stats=1",
        *([f"-dict={dictionary}"] if dictionary.exists() else []),
        corpus,
        *starting_inputs(name, work / "seeds"),
    ]
    environment = os.environ | {"LLVM_PROFILE_FILE": str(work / "run.profraw")}
    with open(work / "log", "w") as log:
        status = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment).returncode

    if status != 0:
        kept = f", input kept as {keep(name, finding)}" if finding.exists() else ""
        print(f"{name:<16} FAILED: see {work / 'log'}{kept}", flush=True)
        return False
    runs = re.findall(r"number_of_executed_units: (\d+)", (work / "log").read_text(errors="replace"))[-1]
    coverage = line_coverage(name, work / "run.profraw", options)
    print(f"{name:<16} no finding in {options.seconds} s, {int(runs):>11,} inputs, {coverage}", flush=True)
    return True


def keep(name: str, finding: Path) -> Path:
    data = finding.read_bytes()
    path = SOURCES / "regressions" / name / hashlib.sha256(data).hexdigest()[:12]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path.relative_to(ROOT)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--seconds", type=int, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("--profdata", required=True, help="llvm-profdata")
    parser.add_argument("--cov", required=True, help="llvm-cov")
    parser.add_argument("names", nargs="+", choices=target_names())
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")

    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda name: fuzz(name, options), options.names))
    print(f"Each target's log, corpus and line-by-line coverage are in {options.build}/fuzz/NAME.work")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
