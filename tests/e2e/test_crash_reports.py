"""`rspd crash`, and through it the stacks that signals and bad calls leave."""

import json
import re
import signal
import subprocess

import pytest
from harness import scaled, tool

SIGNAL_FRAME = "<signal frame>"


def crash(backend, how, opt="-O2", flags=("-fomit-frame-pointer",)):
    program = backend.build("crashes", opt=opt, flags=flags)
    status, out, _ = backend.run("crash", "--json", "--", program, how)
    report = json.loads(out)
    assert status == 128 + report["signal"]
    assert report["threads"][0]["tid"] == report["crashed_tid"]
    return report


def names(thread, last="main"):
    found = [SIGNAL_FRAME if frame.get("signal_frame") else frame["symbol"] for frame in thread["frames"]]
    return found[: found.index(last) + 1]


HANDLER = ["leaf", "on_fault", SIGNAL_FRAME]
STACKS = {
    "leaf": ["leaf"],
    "null": [None, "calls_pointer"],
    "handler": [*HANDLER, "leaf"],
    "handler-null": [*HANDLER, None, "calls_pointer"],
    "nested-handlers-on-alternate-stack": [*HANDLER * 3, "leaf"],
}


@pytest.mark.parametrize("opt", scaled(["-O2"], ["-O0", "-O2"]))
def test_a_report_has_every_frame_and_no_other(backend, opt):
    for how, expected in STACKS.items():
        (thread,) = crash(backend, how, opt)["threads"]
        assert names(thread) == [*expected, "outer", "main"], how
        assert thread["end"] == "outermost frame", how
        assert "frame-pointer" not in [frame["method"] for frame in thread["frames"]], how


@pytest.mark.heavy
def test_a_call_into_data_keeps_its_caller(backend):
    assert names(crash(backend, "data")["threads"][0])[1:] == ["calls_pointer", "outer", "main"]


@pytest.mark.heavy
def test_a_report_can_be_symbolicated_later(backend):
    program = backend.build("crashes", opt="-O2", flags=["-fomit-frame-pointer"])
    report = crash(backend, "leaf")
    assert (report["signal"], report["signal_name"], report["fault_address"]) == (11, "SIGSEGV", "0x1234")
    frame = report["threads"][0]["frames"][0]
    assert report["registers"]["rip" if backend.cpu == "x86_64" else "pc"] == frame["pc"]

    (image,) = (image for image in report["images"] if image["path"] == frame["module"])
    if backend.is_mach:
        assert f"UUID: {image['uuid']} " in subprocess.check_output([tool("llvm-dwarfdump"), "-u", program], text=True)
    else:
        assert f"Build ID: {image['build_id']}\n" in subprocess.check_output(["readelf", "-n", program], text=True)
    header = program.symbols.get("_mh_execute_header", 0)
    assert int(frame["pc"], 16) - int(image["address"], 16) == program.symbols["leaf"] - header + frame["offset"]


@pytest.mark.heavy
def test_a_fault_that_the_program_handles_is_no_crash(backend):
    output = backend.folder / "report.txt"
    assert backend.run("crash", "--output", output, "--", backend.build("crashes"), "recovers")[:2] == (7, "")
    assert not backend.machine.exists(output)


@pytest.mark.heavy
def test_a_stack_overflow_gives_a_short_report_with_both_ends(backend):
    status, out, _ = backend.run("crash", "--", backend.build("crashes", opt="-O2"), "overflow")
    assert status > 128
    assert "stack overflow" in out.splitlines()[0]
    assert len(out.splitlines()) < 150
    omitted = int(re.search(r"(\d+) frames omitted", out)[1])
    assert re.search(r"^#0 .* recurse ", out, re.MULTILINE)
    assert int(re.search(r"^#(\d+) .* main ", out, re.MULTILINE)[1]) > omitted > 1000


@pytest.mark.heavy
def test_an_overflow_that_leaves_no_room_for_the_handler_is_still_reported(backend):
    report = crash(backend, "overflow-handler")
    assert names(report["threads"][0])[-3:] == ["recurse", "outer", "main"]


@pytest.mark.seeds
def test_the_crashed_thread_comes_first(backend):
    crashed, other = crash(backend, "thread")["threads"]
    assert (crashed["name"], names(crashed, "in_thread")) == ("doomed", ["leaf", "in_thread"])
    assert names(other)[-2:] == ["outer", "main"]
    assert crashed["end"] == other["end"] == "outermost frame"


@pytest.mark.heavy
def test_abort_is_a_crash(backend):
    report = crash(backend, "abort")
    assert report["signal_name"] == "SIGABRT"
    assert [name.removesuffix(".cold") for name in names(report["threads"][0])[-3:]] == ["abort", "outer", "main"]


def test_a_smashed_stack_ends_with_the_reason_and_invents_nothing(backend):
    (thread,) = crash(backend, "smash", flags=["-fno-omit-frame-pointer"])["threads"]
    assert [frame["symbol"] for frame in thread["frames"] if frame["pc"] != "0x4140"] == ["leaf", "smashes"]
    # Without a table, a return address that follows no call is not shown at all.
    assert ("nor does the frame pointer" if backend.cpu == "armv7" else "0x4140 is not in executable") in thread["end"]


@pytest.mark.heavy
def test_an_attached_process_is_reported_to_a_file(backend):
    service, output = backend.service("crashes"), backend.folder / "report.json"
    watcher = backend.start("crash", "--json", f"--output={output}", "--attach", service.pid)
    watcher.stderr.expect(f"watching process {service.pid}\n")
    service.send("leaf")
    assert watcher.wait() == 128 + 11
    assert names(json.loads(backend.machine.read(output))["threads"][0]) == ["leaf", "outer", "main"]
    assert service.wait() == -11


@pytest.mark.heavy
@pytest.mark.seeds
def test_a_watched_process_outlives_rspd(backend):
    service = backend.service("parked")
    watcher = backend.start("crash", "--attach", service.pid)
    watcher.stderr.expect("watching process")
    watcher.signal(signal.SIGTERM)
    service.ask("still here", "still here\n")
    assert service.finish() == 0
    assert watcher.wait() == 128 + signal.SIGTERM


@pytest.mark.backends("linux")
def test_sigkill_leaves_a_message_in_place_of_a_report(backend):
    status, out, err = backend.run("crash", "--", backend.build("crashes"), "kill")
    assert (status, out) == (137, "")
    assert "killed by SIGKILL" in err


@pytest.mark.backends("linux")
@pytest.mark.needs("system")
def test_the_program_may_fork_exec_and_take_signals(backend):
    script = 'trap "echo got it" USR1; kill -USR1 $$; /bin/true; exec "$0" leaf'
    status, out, _ = backend.run("crash", "/bin/sh", "-c", script, backend.build("crashes"))
    assert status == 139
    assert re.match(r"got it\nProcess \d+ \(.*/crashes\) crashed with SIGSEGV at address 0x1234\n", out)


@pytest.mark.backends("native")
@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ([], 2, "no program to run"),
        (["--jsno", "x"], 2, "unknown option --jsno"),
        (["--output"], 2, "--output needs a file"),
        (["--attach", "1", "--", "x"], 2, "not both"),
        (["--", "./no-such-program"], 127, "no-such-program"),
        (["--output", "/no/such/folder/report", "--", "true"], 125, "cannot write /no/such/folder/report"),
    ],
)
def test_mistakes_are_named(backend, args, status, message):
    result = backend.run("crash", *args)
    assert result[0] == status
    assert message in result[2]
