"""`rspd crash --` as a wrapper that changes nothing, and its watch over children."""

import json
import os
import signal
import subprocess

import pytest
from harness import until
from harness.reports import symbolicate, symbols

on_the_host = pytest.mark.needs("host")
on_linux = pytest.mark.backends("linux")


def check_family(reports, err):
    assert [report["signal_name"] for report in reports] == ["SIGSEGV", "SIGABRT"]
    for report, worker in zip(reports, ["faulty_worker", "aborting_worker"], strict=True):
        assert any(name.startswith(worker) for name in symbols(report["threads"][0]) if name)
        assert f"{report['pid']} died of {report['signal']}\n" in err
    assert reports[0]["fault_address"] == "0x1230" and " died of 15\n" in err


def test_each_crash_of_a_descendant_gives_one_report_and_one_core(backend):
    output, core = backend.folder / "reports", backend.folder / "core"
    options = ["--json", "--children", "--output", output, "--core", core]
    status, _, err = backend.run("crash", *options, "--", backend.build("family_crashes"))
    reports = [json.loads(line) for line in backend.machine.read(output).splitlines()]
    check_family(reports, err)
    assert (status, [report["core"] for report in reports]) == (3, [str(core), f"{core}.{reports[1]['pid']}"])
    assert all(backend.machine.exists(report["core"]) for report in reports)
    assert symbolicate("-", input=backend.machine.read(output).decode()).stdout.count("crashed with") == 2


@pytest.mark.heavy
def test_children_are_not_watched_unless_that_is_asked_for(backend):
    assert backend.run("crash", "--", backend.build("family_crashes"))[:2] == (3, "")


@on_linux
@on_the_host
def test_an_attach_takes_in_the_children_that_are_already_there(backend):
    process = backend.execute(backend.build("family_crashes"), "wait")
    process.stdout.expect("ready\n")
    watcher = backend.start("crash", "--json", "--children", "--attach", process.pid)
    watcher.stderr.expect("watching process")
    process.send("go")
    assert (watcher.wait(), process.wait()) == (3, 3)
    check_family([json.loads(line) for line in watcher.stdout.all().splitlines()], process.stderr.all())


@on_linux
@on_the_host
@pytest.mark.parametrize("options", [[], ["--children"]])
def test_a_descendant_outlives_the_program_and_rspd(backend, options):
    script = "exec 3<&0; (read line <&3; grep TracerPid /proc/self/status) & exit 4"
    wrapper = backend.start("crash", *options, "--", "sh", "-c", script)
    assert wrapper.wait() == 4
    wrapper.send("go on")
    assert wrapper.stdout.all() == "TracerPid:\t0\n"


@on_linux
@on_the_host
def test_the_program_starts_as_it_would_from_env(backend):
    (script := backend.folder / "ls").write_text("echo the one in this folder\n")
    script.chmod(0o755)

    def arrange():
        for number in signal.SIGPIPE, signal.SIGHUP, signal.SIGCHLD:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM, signal.SIGRTMIN])
        os.dup2(1, 9)
        os.close(0)

    state = [
        "grep",
        "-hE",
        "^Sig(Blk|Ign)|^Umask|^NSpgid|^NSsid|^Max|^0000",
        *(f"/proc/self/{n}" for n in ("status", "limits", "personality")),
    ]
    for command in state, ["ls", "/proc/self/fd"], ["./ls"], ["env"]:
        outcomes = [
            subprocess.check_output([*wrapper, *command], preexec_fn=arrange, close_fds=False, cwd=backend.folder)
            for wrapper in (["env"], [backend.rspd, "crash", "--"])
        ]
        assert outcomes[0] == outcomes[1]


@on_linux
@on_the_host
def test_a_pipe_that_the_program_closes_is_closed(backend):
    read_end, write_end = os.pipe()
    wrapper = backend.start("crash", "--", "bash", "-c", f"exec {write_end}>&-; read line", pass_fds=[write_end])
    os.close(write_end)
    with open(read_end, "rb") as pipe:
        assert pipe.read() == b"" and wrapper.running


COUNTER = """
import os, signal, sys
for number in signal.SIGUSR1, signal.SIGTERM, signal.SIGTSTP:
    signal.signal(number, lambda *_: None)
heard, told = os.pipe2(os.O_NONBLOCK)
os.set_blocking(heard, True)
signal.set_wakeup_fd(told)
print(os.getpid(), flush=True)
while (number := os.read(heard, 1)[0]) != signal.SIGTERM:
    print(signal.Signals(number).name, flush=True)
    if number == signal.SIGTSTP:
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGSTOP)
        print("continued", flush=True)
sys.exit(5)
"""


@on_linux
@on_the_host
def test_signals_reach_the_program_once_and_a_stop_shows(backend):
    wrapper = backend.start("crash", "--", "/usr/bin/python3", "-c", COUNTER)
    pid = int(wrapper.stdout.expect(r"\d+")[0])
    for send in os.kill, os.killpg:
        send(wrapper.pid, signal.SIGUSR1)
        wrapper.stdout.expect("SIGUSR1\n")
    wrapper.signal(signal.SIGTSTP)
    backend.machine.await_state(wrapper.pid, "T")
    until(lambda: backend.machine.state(pid) in "tT", "the program has not stopped")
    wrapper.signal(signal.SIGCONT)
    wrapper.stdout.expect("continued\n")
    wrapper.signal(signal.SIGTERM)
    assert (wrapper.wait(), wrapper.stdout.all().split()[1:]) == (5, ["SIGUSR1", "SIGUSR1", "SIGTSTP", "continued"])


@pytest.mark.heavy
def test_a_program_that_is_told_to_quit_has_not_crashed(backend):
    wrapper = backend.start("crash", "--", backend.build("parked"))
    wrapper.stdout.expect("ready\n")
    wrapper.signal(signal.SIGTERM)
    assert (wrapper.wait(), wrapper.stdout.all()) == (143, "ready\n")


@on_linux
@on_the_host
def test_leak_sanitizer_is_warned_of(backend):
    program = backend.build("counter", flags=["-fsanitize=address"])
    assert f"rspd: {program} has LeakSanitizer" in subprocess.getoutput(f"{backend.rspd} crash -- env {program}")
    assert backend.run("crash", "--", program, env={"LSAN_OPTIONS": "detect_leaks=0"})[2] == ""
