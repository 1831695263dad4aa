"""`make bench`: rspd, gdbserver and lldb-server take turns at the same work. docs/performance.md gives the method."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

os.environ.setdefault("RSPD_TIMEOUT", "600")

import report
import works
from rig import BUILD, PEERS, WrongOutputError

HERE = Path(__file__).resolve().parent
CHART_DELAY = 5


def contests(options):
    """Yields a work, the servers that take turns at it, and its other arguments."""
    quick = options.quick
    for delay in options.delays:
        # At 50 ms the peers would need minutes for each of the full sizes.
        threads, megabytes, library = (8, 2, 4) if quick or delay > CHART_DELAY else (64, 16, 50)
        for client, peer in PEERS.items():
            arguments = {"client": client, "delay": delay, "threads": threads, "megabytes": megabytes}
            yield works.session, [peer, "rspd", "link"], arguments
            yield works.large_program, [peer, "rspd", "link"], {"client": client, "delay": delay}
        count = 200 if quick or delay > CHART_DELAY else 2000
        yield works.list_mappings, ["lldb-server", "rspd", "link"], {"delay": delay, "count": count}
        yield works.pull, ["gdbserver", "rspd", "link"], {"delay": delay, "megabytes": library}
    for client in PEERS:
        yield works.session_on_the_model, ["rspd", "link"], {"client": client}
    yield works.next_with_gdb16, ["gdbserver", "rspd", "link"], {}
    yield works.stacks_without_frame_pointers, ["lldb-server", "rspd", "link"], {"threads": 8 if quick else 64}
    model = {"system": "model-arm64"}
    yield works.stacks_without_frame_pointers, ["rspd", "link"], {"threads": 8 if quick else 64, **model}
    yield works.list_mappings, ["rspd", "link"], {"delay": 0, "count": 200 if quick else 2000, **model}
    for client, threads in (("gdb", 1), ("gdb", 8), ("lldb", 1)):
        arguments = {"client": client, "threads": threads, "hits": 2000 if quick else 20000}
        yield works.false_conditions, [PEERS[client], "rspd"], arguments
    yield works.attach, [*PEERS.values(), "rspd"], {"threads": 100 if quick else 1000}
    yield works.images_without_copies, ["rspd", "link"], {"count": 50 if quick else 500}


def measure(options):
    """Returns the samples, and whether every run of rspd's was right."""
    samples, right = [], True
    for work, servers, arguments in contests(options):
        if options.only and work.__name__ not in options.only:
            continue
        print(work.__name__, arguments, file=sys.stderr, flush=True)
        for run in range(options.runs):
            # Each run starts with another server, so that none always follows the same one.
            for server in servers[run % len(servers) :] + servers[: run % len(servers)]:
                try:
                    samples += work(server=server, **arguments)
                except (WrongOutputError, AssertionError) as error:
                    print(f"not counted: {work.__name__} with {server}: {error}", flush=True)
                    right &= server in PEERS.values()
    return samples, right


def run_others(options):
    right = True
    for script in sorted(HERE.glob("bench_*.py")):
        if not options.only or script.stem in options.only:
            print(f"\n### {script.stem}\n", flush=True)
            right &= subprocess.run([sys.executable, script, *["--quick"] * options.quick]).returncode == 0
    return right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one run of small sizes, to see that all works")
    parser.add_argument("--runs", type=int, help="of each server at each work (default 3)")
    parser.add_argument("--delays", type=int, nargs="+", help="round-trip times in ms (default 0 5 50)")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="functions of works.py, or bench_NAME scripts")
    options = parser.parse_args()
    options.runs = options.runs or (1 if options.quick else 3)
    options.delays = options.delays or ([0, CHART_DELAY] if options.quick else [0, CHART_DELAY, 50])

    samples, right = measure(options)
    if samples:
        folder = BUILD / "bench"
        folder.mkdir(exist_ok=True)
        (folder / "results.md").write_text(report.tables(samples))
        (folder / "chart.svg").write_text(report.chart(samples, CHART_DELAY))
        print(report.tables(samples), f"These tables and a chart are in {folder}.", sep="\n")
    return 0 if run_others(options) and right else 1


if __name__ == "__main__":
    sys.exit(main())
