"""`make conformance`: in each file of GDB's and LLDB's suites, rspd must have the passes of that debugger's own server,
and no more failures."""

import argparse
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import gdb_suite
import lldb_suite
from harness import RSPD

SUITES = {"gdb": gdb_suite, "lldb": lldb_suite}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="such as gdb.base/break.exp or 'commands/process/**/*'")
    parser.add_argument("--only", choices=SUITES, help="leave the other suite out")
    parser.add_argument("--server", default=RSPD, help="the program under test")
    parser.add_argument("--compare", action="store_true", help="run the peer even where its score is recorded")
    parser.add_argument("--platform", action="store_true", help="run LLDB's suite alone, through `platform connect`")
    parser.add_argument("--extended", action="store_true", help="run GDB's suite alone, on its extended-remote board")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    return parser.parse_args()


def files_of(suite, patterns):
    paths = (path for pattern in patterns or suite.recorded_scores() for path in sorted(suite.TESTSUITE.glob(pattern)))
    tests = (path for path in paths if path.suffix == suite.SUFFIX and (suite is gdb_suite or path.name[:4] == "Test"))
    return [(suite, str(path.relative_to(suite.TESTSUITE))) for path in tests]


def judge(suite, name, arguments):
    server = os.path.abspath(arguments.server)
    options = {"through_platform": True} if arguments.platform else {"extended": True} if arguments.extended else {}
    score = suite.run(name, server, **options)
    reference = None if arguments.compare or arguments.extended else suite.recorded_scores().get(name)
    # The recorded scores are of local runs, and a remote platform skips or fails some tests whatever the server.
    if not reference or (arguments.platform and not score.matches(reference)):
        reference = suite.run(name, shutil.which(suite.PEER), **options)
    verdict = "ok" if score.matches(reference) else "WORSE"
    lines = [
        f"{score.passes:5} {score.failures:4} {reference.passes:7} {reference.failures:4} {score.seconds:5.0f} s"
        f"  {verdict:5} {name}"
    ]
    if verdict != "ok":
        lines += [f"    {line}" for line in score.failed if line not in reference.failed][:8]
        lines.append(f"    see {suite.log_of(name, server)}")
    print("\n".join(lines), flush=True)
    return score.matches(reference)


def main():
    arguments = parse_arguments()
    only = "lldb" if arguments.platform else "gdb" if arguments.extended else arguments.only
    suites = [SUITES[only]] if only else SUITES.values()
    for suite in suites:
        if problem := suite.missing_prerequisite():
            sys.exit(problem)
    for pattern in arguments.files:
        if not any(files_of(suite, [pattern]) for suite in suites):
            sys.exit(f"no test file matches {pattern}; see {' and '.join(str(suite.TESTSUITE) for suite in suites)}")
    files = [file for suite in suites for file in files_of(suite, arguments.files)]

    print(f"{os.path.basename(arguments.server):>10} {'its peer':>12}  (passes and failures)", flush=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(lambda file: judge(*file, arguments), files))
    print(f"{sum(verdicts)} of {len(files)} files are at least as good as with the debugger's own server")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
