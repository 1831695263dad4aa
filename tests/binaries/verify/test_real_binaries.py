"""The checker on shipped code, and the mutation test. -s prints the figures of docs/development/unwinding.md."""

import re

import pytest
from binaries.verify.checker import BINARIES, binary, report, run
from harness import FULL, ROOT


def is_known_fault(name, finding):
    """The faults that docs/development/unwinding.md shows to be true. Debian strips the first one's names."""
    if name == "libc-x86_64":
        return (finding["previous"], finding["instruction"]) == ("push rbx", "push rbp") and "rsp+8" in finding["table"]
    return name == "libc-arm64" and finding["function"] == "rawmemchr"


@pytest.mark.parametrize("name", BINARIES)
def test_nearly_all_is_checked_and_no_finding_is_false(name):
    result = report(binary(name))
    print(f"\n{name}: {result['functions']} functions, {result['checked']} checked, {len(result['findings'])} findings")

    assert result["functions"] > 100
    assert result["checked"] >= 0.99 * result["functions"]
    assert [finding for finding in result["findings"] if not is_known_fault(name, finding)] == []


@pytest.mark.parametrize("name", [name for name in BINARIES if name != "NativeScript"])
def test_mutations_that_alter_an_unwind_are_found(name):
    count = 1000 if FULL else 200
    output = run(ROOT / "build/verify/mutate", binary(name), str(count), "1")
    tried, altering, found = map(int, re.search(r"tried (\d+) altering (\d+) found (\d+)", output).groups())
    print(f"\n{name}: {tried} mutations, {altering} altering, {found} found")

    assert altering == count
    assert found >= 0.95 * altering, output


@pytest.mark.parametrize(
    "name", ["libc-x86_64", "libc-arm64", "libstdc++-armhf", "libz-osx-arm64", "watcher-darwin-x64"]
)
def test_rows_derived_from_code_give_back_the_caller(name):
    output = run(ROOT / "build/verify/derive", binary(name), "1000" if FULL else "100", "1")
    states, right, wrong = map(int, re.search(r"states (\d+) right (\d+) wrong (\d+)", output).groups())

    assert states > 5000
    assert right >= 0.99 * states, output
    assert wrong <= 0.001 * states, output
