"""Stacks that start or end oddly, faults that are raised again, and threads that share a stack."""

import json
import re

import pytest
from harness.reports import crash_report, symbols

pytestmark = pytest.mark.heavy


def sample(backend, service, *options):
    return backend.start("backtrace", *options, service.pid)


@pytest.mark.backends("linux")
@pytest.mark.travels(full=True)
def test_a_fibres_stack_ends_cleanly(backend):
    service = backend.service(backend.build("linux_stacks", opt="-O2"), "fibre")
    (thread,) = json.loads(sample(backend, service, "--json").stdout.all())["threads"]
    assert (symbols(thread)[-3:-1], thread["end"]) == (["waiter", "fibre"], "outermost frame")


@pytest.mark.backends("linux")
@pytest.mark.needs("x86_64", "host")
@pytest.mark.parametrize("wrapper", [[], ["unshare", "-rpf"]], ids=["plain", "pid-namespace"])
def test_jit_code_is_named_from_its_perf_map(backend, wrapper):
    process = backend.execute(*wrapper, backend.build("linux_stacks"), "jit")
    process.stdout.expect("ready\n")
    pid = int(backend.machine.read(f"/proc/{process.pid}/task/{process.pid}/children")) if wrapper else process.pid
    (thread,) = json.loads(backend.run("backtrace", "--json", pid)[1])["threads"]
    frame = thread["frames"][symbols(thread).index("waiter") + 1]
    assert (frame["symbol"], frame["offset"], frame["module"]) == ("JS:*hot loop.js:3", 6, None)
    assert "main" in symbols(thread)
    process.close_input()
    assert process.wait() == 0


@pytest.mark.parametrize(("how", "signal"), [("raise", "SIGSEGV"), ("abort", "SIGABRT")])
def test_a_fault_that_its_handler_raises_again_keeps_its_address(backend, how, signal):
    report = crash_report(backend, backend.build("crash_logger"), how)
    assert (report["signal_name"], report["first_signal_name"], report["fault_address"]) == (
        signal,
        "SIGSEGV",
        "0x1230",
    )
    assert "culprit" in symbols(report["threads"][0])


def test_a_fault_that_the_program_got_over_is_not_blamed_later(backend):
    report = crash_report(backend, backend.build("crash_logger"), "later")
    assert report["signal_name"] == "SIGABRT" and "fault_address" not in report


@pytest.mark.seeds
def test_threads_with_the_same_stack_are_shown_once(backend):
    report = crash_report(backend, backend.build("inlined"), options=["--group"])
    assert report["groups"] == [[thread["tid"]] for thread in report["threads"]]
    service = backend.service("parked", 12, 3)
    text = sample(backend, service, "--group").stdout
    text.expect(r"^Thread \d+.*:\n")
    groups = [text.expect(r'^(?:Thread|(\d+) threads:) ([\d, ]+) "worker":\n(#.*\n)+End: outermost frame\n')]
    # A worker that has yet to block has a stack of its own.
    while sum(int(group[1] or 1) for group in groups) < 12:
        groups.append(text.expect(groups[0].re.pattern))
    assert len({tid for group in groups for tid in re.findall(r"\d+", group[2])}) == 12 > len(groups)
    assert all(group[0].count(" descend + ") == 3 for group in groups)
