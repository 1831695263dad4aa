"""rspd in debugserver's place: the flags that lldb passes, and lldb starting it."""

import os
import signal
import socket

import pytest
from harness import Raw, Stream

pytestmark = pytest.mark.heavy

LLDB_FLAGS = ["--native-regs", "--setsid"]


def launch_and_finish(backend, connection):
    """As lldb does with a debugserver, which lacks vRun."""
    client = backend.own(Raw(connection)).handshake("lldb")
    path = bytes(backend.build("calls").path).hex()
    client.ok(f"A{len(path)},0,{path}")
    client.ok("qLaunchSuccess")
    assert client.status().kind == "T"
    assert client.resume().text.startswith("W2a")
    assert client.output.replace("\r", "") == "status 42\n"
    client.close()


@pytest.mark.parametrize("form", ["--fd={}", "--fd {}"])
@pytest.mark.needs("host")
def test_an_inherited_connection(backend, form):
    ours, theirs = socket.socketpair()
    log = backend.folder / "log"
    with theirs:
        words = [*form.format(theirs.fileno()).split(), *LLDB_FLAGS, f"--log-file={log}", "--log-flags=0x800e09e"]
        server = backend.start(*words, pass_fds=[theirs.fileno()])

    launch_and_finish(backend, ours)

    assert server.wait() == 0 and log.exists()


@pytest.mark.backends("native")
@pytest.mark.needs("host")
def test_in_lldb_servers_place_it_lets_go_and_then_dies_of_sigterm(backend):
    service = backend.service("service")
    ours, theirs = socket.socketpair()
    with theirs:
        words = ["gdbserver", f"--fd={theirs.fileno()}", "--attach", service.pid]
        server = backend.start(*words, pass_fds=[theirs.fileno()])
    assert backend.own(Raw(ours)).handshake("lldb").status().kind == "T"

    assert server.stop() == -signal.SIGTERM

    service.ask("3", "answer 9\n")


def test_reverse_connect(backend):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        port = backend.machine.expose(listener.getsockname()[1])
        server = backend.start(*LLDB_FLAGS, "--reverse-connect", f"127.0.0.1:{port}")
        connection = listener.accept()[0]

    launch_and_finish(backend, connection)

    assert server.wait() == 0


@pytest.mark.needs("host")
def test_the_port_is_written_to_a_named_pipe(backend):
    path = backend.folder / "port"
    os.mkfifo(path)
    announced = Stream("the named pipe", os.open(path, os.O_RDWR))
    backend.start("127.0.0.1:0", *LLDB_FLAGS, "--named-pipe", path)

    port = int(announced.expect(r"^(\d+)\0")[1])

    launch_and_finish(backend, socket.create_connection(("127.0.0.1", port)))


@pytest.mark.backends("native")
@pytest.mark.parametrize("version", ["lldb", "lldb21"])
@pytest.mark.needs("host")
def test_lldb_starts_rspd_to_launch(backend, new_debugger, version):
    lldb = new_debugger(version, env={"LLDB_DEBUGSERVER_PATH": backend.rspd})
    lldb.command(f"target create {backend.build('calls')}")
    lldb.break_at("inner")

    assert lldb.run("process launch").function == "inner"
    assert "condition" in lldb.monitor("help")
    assert lldb.value("add(n, 1)") == 7
    assert lldb.resume().status == 42
    assert "status 42" in lldb.output("status 42")


@pytest.mark.backends("native")
@pytest.mark.needs("host")
def test_lldb_starts_rspd_to_attach(backend, new_debugger):
    service = backend.service("service")
    lldb = new_debugger("lldb", env={"LLDB_DEBUGSERVER_PATH": backend.rspd})

    lldb.command(f"process attach --pid {service.pid}")
    assert "condition" in lldb.monitor("help")
    service.send("3")
    lldb.run_to("handle")
    lldb.detach()

    service.stdout.expect("answer 9\n")
    assert service.finish() == 0
