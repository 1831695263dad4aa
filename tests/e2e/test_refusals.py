"""What rspd cannot do ends it with a non-zero status, the cause and the remedy."""

import re
import socket

import pytest
from harness import OWN_NETWORK

pytestmark = pytest.mark.heavy


def assert_refused(server, *patterns):
    assert server.wait() not in (0, 86)
    message = server.stderr.all()
    assert "Listening" not in message
    for pattern in patterns:
        assert re.search(pattern, message, re.IGNORECASE), message


def test_port_in_use(backend):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = backend.machine.expose(taken.getsockname()[1])
        server = backend.start(f"127.0.0.1:{port}", backend.build("calls"))

        assert_refused(server, str(port), "in use", "another|other|port 0")
    assert server.stdout.all() == ""


def test_no_such_program(backend):
    server = backend.start("127.0.0.1:0", backend.folder / "absent")

    assert_refused(server, "absent", "no such|not found|does not exist", "check|path")


@pytest.mark.parametrize(
    ("mode", "cause"), [(0o644, "chmod"), (0o755, "format|not an? .*(executable|program)")], ids=["mode", "format"]
)
def test_a_file_that_cannot_run(backend, mode, cause):
    path = backend.folder / "notes"
    path.write_bytes(b"\0 not a program")
    path.chmod(mode)

    assert_refused(backend.start("127.0.0.1:0", path), "notes", cause)


def test_no_such_pid_or_name(backend):
    beyond_any_pid = "99999999"
    assert_refused(backend.start("127.0.0.1:0", "--attach", beyond_any_pid), beyond_any_pid, "no (such )?process")
    assert_refused(backend.start("127.0.0.1:0", "--attach", f"x{backend.unique}"), backend.unique, "--waitfor")


def test_a_name_that_two_processes_have(backend):
    program = backend.build("service").copy(backend.folder / f"svc{backend.unique}")
    twins = [backend.service(program, traits=["outlives"]) for _ in range(2)]

    server = backend.start("127.0.0.1:0", "--attach", program.path.name)

    server.stderr.find(program.path.name)
    assert [twin.finish() for twin in twins] == [0, 0]
    assert_refused(server, *(str(twin.pid) for twin in twins))


@pytest.mark.backends("native")
def test_a_process_that_is_already_traced(backend):
    service = backend.service("service")
    first = backend.attach(service)

    assert_refused(backend.start("127.0.0.1:0", "--attach", service.pid), "already", "detach")

    backend.connect(first).detach()
    service.ask("3", "answer 9\n")


@pytest.mark.backends("model")
def test_no_entitlement(backend):
    service = backend.service("service", traits=["outlives"])

    server = backend.start("127.0.0.1:0", "--attach", service.pid, env={"XNU_WITHHOLD": "debugger,root"})

    server.stderr.find("rspd: ")
    service.ask("3", "answer 9\n")
    assert service.finish() == 0
    assert_refused(server, "entitlement")


@pytest.mark.backends("linux", "model")
@pytest.mark.needs("host")
def test_an_address_that_is_not_ours_points_to_allow(backend):
    server = backend.start("192.0.2.1:1234", wrapper=OWN_NETWORK)

    assert_refused(server, r"192\.0\.2\.1", "--allow")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "usage|address"),
        (["--frobnicate", ":0"], "--frobnicate"),
        ([":99999"], "99999"),
        (["localhost:"], "port"),
        (["--linger", "soon", ":0"], "soon"),
        (["--linger", "-1", ":0"], "-1"),
        (["--wrapper", "env", ":0"], "-- after"),
        ([":0", "--attach"], "--attach"),
        (["--allow", "127.0.0.1/40", ":0"], "/40"),
        (["--log", "/dev/null/log", ":0"], "/dev/null/log"),
        ([":0", "-x", "backboard", "app"], "--waitfor|no app has that bundle id"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_bad_command_line(backend, words, cause):
    assert_refused(backend.start(*words), cause)
