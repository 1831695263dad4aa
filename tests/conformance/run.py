"""`make conformance`: in each file of GDB's suite, rspd must have gdbserver's passes and no more failures."""

import argparse
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import suite
from harness import RSPD


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="such as gdb.base/break.exp or 'gdb.server/*'; default: the recorded")
    parser.add_argument("--server", default=RSPD, help="the program under test")
    parser.add_argument("--compare", action="store_true", help="run gdbserver even where its score is recorded")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    return parser.parse_args()


def expand(patterns):
    for pattern in patterns:
        matches = sorted(path for path in suite.TESTSUITE.glob(pattern) if path.suffix == ".exp")
        if not matches:
            sys.exit(f"no file of the suite matches {pattern}; see {suite.TESTSUITE}")
        yield from (str(path.relative_to(suite.TESTSUITE)) for path in matches)


def main():
    arguments = parse_arguments()
    if problem := suite.missing_prerequisite():
        sys.exit(problem)
    suite.unpack()
    recorded = suite.recorded_scores()
    names = list(expand(arguments.files or recorded))
    server = os.path.abspath(arguments.server)

    def judge(name):
        reference = None if arguments.compare else recorded.get(name)
        reference = reference or suite.run(name, shutil.which("gdbserver"))
        score = suite.run(name, server)
        verdict = "ok" if score.matches(reference) else "WORSE"
        lines = [
            f"{name:58} {score.passes:5} {score.failures:4} {reference.passes:9} {reference.failures:4}"
            f" {score.seconds:5.0f} s  {verdict}"
        ]
        if verdict != "ok":
            lines += [f"    {line}" for line in score.failed if line not in reference.failed][:8]
            lines.append(f"    see {suite.results_folder(name, server)}/gdb.log")
        print("\n".join(lines), flush=True)
        return score.matches(reference)

    print(f"{'passes and failures of':58} {os.path.basename(server):>10} {'gdbserver':>14}", flush=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(judge, names))
    print(f"{sum(verdicts)} of {len(names)} files are at least as good as with gdbserver")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
