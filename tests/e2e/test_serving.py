"""The forms of rspd's command line, its addresses, and when it exits."""

import re
import signal
import socket

import pytest
from harness import Raw

pytestmark = pytest.mark.heavy


def run_to_exit(client):
    client.status()
    while (stop := client.resume()).kind == "T":
        assert "library" in stop.fields, stop
    return stop.kind, stop.number


def test_version_and_help(backend):
    status, version, _ = backend.run("--version")
    assert status == 0 and re.match(r"rspd \d+\.\d+", version)

    status, text, _ = backend.run("--help")
    assert status == 0
    for word in ("--attach", "--waitfor", "--once", "--linger", "--token-file", "--allow", "--log", "backtrace"):
        assert word in text


@pytest.mark.parametrize("separator", [[], ["--"]], ids=["bare", "dashes"])
def test_words_after_the_program_are_the_programs(backend, separator):
    server = backend.serve(*separator, backend.build("identity"), "--help", "two words", "", "*")
    server.close_input()

    assert run_to_exit(backend.connect(server, "lldb")) == ("W", 3)
    assert re.findall(r"argument \[(.*)\]", server.stdout.find("(?s).*finished")[0]) == ["--help", "two words", "", "*"]


@pytest.mark.parametrize(
    "form",
    [
        "ADDRESS --attach PID",
        "ADDRESS --attach=PID",
        "ADDRESS -a PID",
        "--attach ADDRESS PID",
        "ADDRESS --attach NAME",
    ],
)
def test_each_form_of_attach(backend, form):
    name = f"svc{backend.unique}"
    service = backend.service(backend.build("service").copy(backend.folder / name))
    words = form.replace("ADDRESS", "127.0.0.1:0").replace("PID", str(service.pid)).replace("NAME", name)
    server = backend.start(*words.split()).listening()
    client = backend.connect(server)

    assert client.status().thread.startswith(f"p{service.pid:x}.")
    client.detach()
    client.close()

    service.ask("3", "answer 9\n")
    assert (service.finish(), server.wait()) == (0, 0)


def test_waitfor_catches_the_next_process_of_that_name(backend):
    name = f"svc{backend.unique}"
    program = backend.build("service").copy(backend.folder / name)
    earlier, later = backend.service(program), backend.service(program, later=True)
    server = backend.start("127.0.0.1:0", "--waitfor", name)
    server.stderr.find("(?i)waiting|listening")

    later.start()

    client = backend.connect(server.listening())
    assert client.status().thread.startswith(f"p{later.pid:x}.")
    client.detach()
    later.ask("3", "answer 9\n")
    earlier.ask("4", "answer 16\n")


@pytest.mark.parametrize("address", ["-", "stdio"])
@pytest.mark.needs("host")
def test_on_stdio_the_program_gets_no_input_and_writes_to_stderr(backend, address):
    ours, theirs = socket.socketpair()
    with theirs:
        server = backend.start(address, backend.build("identity"), stdin=theirs, stdout=theirs)

    assert run_to_exit(backend.own(Raw(ours)).handshake()) == ("W", 3)
    ours.close()

    assert server.wait() == 0 and "reading\nfinished\n" in server.stderr.all()


@pytest.mark.parametrize("form", [[], ["--multi"]], ids=["no process", "multi"])
def test_with_no_process_it_serves_one_client_after_another_until_monitor_exit(backend, form):
    server = backend.serve(options=form)
    for dialect in ("gdb", "lldb", "gdb"):
        client = backend.connect(server, dialect)
        assert client.resume("vRun;" + bytes(backend.build("calls").path).hex()).kind == "T"
        assert run_to_exit(client) == ("W", 42)
        client.close()

    backend.connect(server).send("qRcmd," + b"exit".hex())

    assert server.wait() == 0


def test_extended_mode_outlives_the_process(backend):
    server = backend.launch("calls")
    client = backend.connect(server)
    client.ok("!")

    assert run_to_exit(client) == ("W", 42)
    assert client.resume("vRun;").kind == "T"
    assert run_to_exit(client) == ("W", 42)


def test_restart_runs_the_program_again_and_has_no_reply(backend):
    client, thread = backend.client("counter", 3, until="tick")
    client.ok("!")

    client.send("R00")

    assert client.status().thread != thread and len(client.threads()) == 1
    client.run_to("done")
    assert client.read_int(client.address("ticks")) == 3


@pytest.mark.backends("linux")
@pytest.mark.needs("system")
def test_a_wrapper_prepares_the_programs_environment(backend, gdb):
    gdb.launch("identity", options=["--wrapper", "env", "GREETING=wrapped", "--"])
    gdb.server.close_input()

    assert gdb.resume().status == 3
    gdb.server.stdout.expect(r"greeting \[wrapped\]")


def test_it_exits_when_its_process_has_ended(debugger):
    debugger.launch("calls", until=None)

    assert debugger.resume().status == 42
    assert debugger.server.wait() == 0


def test_once_exits_after_the_first_client_and_kills_what_it_launched(backend):
    client, _ = backend.client("calls", options=["--once"])

    client.close()

    assert client.server.wait() == 0
    assert "status" not in client.server.stdout.all()


def test_the_log_shows_packets(backend):
    log = backend.folder / "log"
    client, _ = backend.client("calls", options=["--log", log, "--log-packets"])

    client.server.signal(signal.SIGTERM)
    client.server.wait()

    text = backend.machine.read(log)
    assert b"qSupported" in text and b"vCont;c" in text


@pytest.mark.needs("system")
def test_under_nohup_it_serves_on_after_a_hangup(backend):
    client, _ = backend.client("calls", wrapper=["nohup"])

    client.server.signal(signal.SIGHUP)

    assert client.resume().text.startswith("W2a")


def test_monitor_help_lists_the_commands(debugger):
    debugger.launch("calls", until=None)

    text = debugger.monitor("help")

    assert all(word in text for word in ("bt", "condition", "catch", "exit"))
