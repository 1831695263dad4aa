"""Each kind of address, and what the stream does for the server."""

import os
import pty
import re
import socket
import stat
import subprocess
import threading

import pytest
from harness import Raw, frame
from harness.linking import start_server, tcp_link, token_file, what_the_user_sees

pytestmark = pytest.mark.backends("native")


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def raw_over(backend, connection):
    return backend.own(Raw(connection))


def is_stopped(client):
    return client.handshake().status().kind == "T"


def bound_addresses(port):
    table = subprocess.run(["ss", "-Hltn", f"sport = :{port}"], capture_output=True, text=True, check=True).stdout
    return {line.split()[3].rpartition(":")[0] for line in table.splitlines()}


@pytest.mark.backends("linux", "model-arm64")
@pytest.mark.parametrize("address", ["localhost:0", ":0", "0"])
@pytest.mark.needs("host")
def test_loopback_is_the_default(backend, address):
    server = backend.start(address).listening()
    loopbacks = {"127.0.0.1", "[::1]"} if has_ipv6() else {"127.0.0.1"}
    assert bound_addresses(server.port) == loopbacks
    for host in loopbacks:
        client = raw_over(backend, socket.create_connection((host.strip("[]"), server.port)))
        assert client.request("vMustReplyEmpty") == ""
        client.close()
    assert "warning" not in server.stderr.text


@pytest.mark.backends("linux")
@pytest.mark.parametrize("address", ["*:0", "0.0.0.0:0"])
@pytest.mark.parametrize("with_token", [False, True])
@pytest.mark.needs("host")
def test_listening_everywhere_warns_unless_there_is_a_token(backend, address, with_token):
    options = ["--token-file", token_file(backend)] if with_token else []
    server = backend.start(*options, address, wrapper=["unshare", "--user", "--map-current-user", "--net"]).listening()
    assert "0.0.0.0:" in server.stderr.text
    server.stop()
    assert ("warning: there is no token" in server.stderr.all()) != with_token


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("192.0.2.1:1234", "--allow 192.0.2.1"),
        ("localhost:65536", "port from 0 to 65535"),
        ("localhost:", "port from 0 to 65535"),
        ("::1", r"\[::1\]:PORT"),
        ("unix:/" + "x" * 200, "longer than"),
    ],
)
def test_a_bad_address_names_the_remedy(backend, address, message):
    status, _, errors = backend.run(address)
    assert status != 0 and re.search(message, errors)


def test_a_port_in_use_names_the_remedy(backend):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, errors = backend.run(f"localhost:{backend.machine.expose(taken.getsockname()[1])}")
    assert status != 0 and "already in use" in errors and "another port" in errors


@pytest.mark.needs("host")
def test_a_unix_socket_is_for_its_owner_alone(backend):
    path = backend.folder / "socket"
    socket.create_server(str(path), family=socket.AF_UNIX).close()  # as a server that died would leave it
    server = backend.start(f"unix:{path}", "--", backend.build("calls"), umask=0).listening()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

    status, _, errors = backend.run(f"unix:{path}")
    assert status != 0 and "already in use" in errors

    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    assert is_stopped(raw_over(backend, connection))
    server.stop()
    assert not path.exists()


def test_a_file_in_the_way_of_a_unix_socket_is_kept(backend):
    path = backend.folder / "notes"
    path.write_text("precious")
    status, _, errors = backend.run(f"unix:{path}")
    assert status != 0 and "not a socket" in errors and backend.machine.read(path) == b"precious"


@pytest.mark.needs("host")
def test_gdb_over_a_pipe(backend, gdb):
    gdb.program = backend.build("calls")
    gdb.local_files = True
    gdb.open(f"| {backend.rspd} - {gdb.program}")
    assert gdb.run_to("inner").function == "inner"
    assert gdb.resume().status == 42


@pytest.mark.needs("host")
def test_stdio_from_a_file_to_a_file(backend):
    script, answers = backend.folder / "script", backend.folder / "answers"
    script.write_bytes(frame("vMustReplyEmpty") + b"+" + frame("QStartNoAckMode") + b"+")
    with script.open() as stdin, answers.open("w") as stdout:
        assert backend.start("stdio", stdin=stdin, stdout=stdout).wait() == 0
    assert answers.read_bytes() == b"+$#00+$OK#9a"


def test_stdio_that_ends_before_any_packet_ends_the_server(backend):
    server = backend.start("-", "--", backend.build("calls"), stdin=subprocess.DEVNULL)
    server.wait()
    assert server.stdout.all() == ""


@pytest.mark.needs("host")
def test_a_terminal_is_made_raw(backend):
    ours, theirs = pty.openpty()
    server = backend.start("--log", backend.folder / "log", "-", stdin=theirs, stdout=theirs)
    with open(ours, "r+b", buffering=0) as terminal, open(theirs):
        received = b""
        while b"+$#00" not in received:  # what is typed before rspd has set the mode waits for a newline
            terminal.write(frame("vMustReplyEmpty") + b"\n")
            received += terminal.read(100)
        terminal.write(frame("QStartNoAckMode"))
        while b"$OK#9a" not in received:
            received += terminal.read(100)
        server.stop()
    assert b"QStartNoAckMode" not in received


@pytest.mark.needs("host")
def test_an_inherited_connection(backend):
    ours, theirs = socket.socketpair()
    with theirs:
        server = backend.start("--fd", theirs.fileno(), "--", backend.build("calls"), pass_fds=[theirs.fileno()])
    assert is_stopped(raw_over(backend, ours))
    ours.close()
    assert server.wait() == 0


def test_a_descriptor_that_is_not_open(backend):
    status, _, errors = backend.run("--fd", 200)
    assert status != 0 and "descriptor 200 is not open" in errors


def test_reverse_connect(backend):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        port = backend.machine.expose(listener.getsockname()[1])
        backend.start("--reverse-connect", f"127.0.0.1:{port}", "--", backend.build("calls"))
        assert is_stopped(raw_over(backend, listener.accept()[0]))


@pytest.mark.backends("linux", "model-arm64")
@pytest.mark.needs("host")
def test_started_as_launchd_would(backend, debugger):
    token = token_file(backend)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        env = {"XNU_LAUNCHD": "Listener=3"} if backend.is_model else {"LISTEN_FDS": 1, "LISTEN_FDNAMES": "Listener"}
        as_third = ["bash", "-c", 'exec "$@" 3<&0 </dev/null', "bash"]
        options = ["--token-file", token, "--launchd", "Listener", "--", backend.build("calls")]
        server = backend.start(*options, env=env, wrapper=as_third, stdin=listener).listening()
        assert server.port == listener.getsockname()[1]
    server.program = backend.build("calls")

    assert "rspd-link" in backend.connect(server, None).request("?")
    wrong = tcp_link(backend, server, "--token-file", token_file(backend, "guess", name="wrong"))
    assert "wrong token" in what_the_user_sees(backend, debugger.name, f"127.0.0.1:{wrong.port}")

    debugger.connect(tcp_link(backend, server, "--token-file", token))
    assert debugger.run_to("inner").function == "inner"
    assert debugger.backtrace() == ["inner", "outer", "main"]


def test_launchd_mode_without_launchd(backend):
    status, _, errors = backend.run("--launchd", "Listener")
    assert status != 0 and "give it an address" in errors


@pytest.mark.backends("linux")
def test_a_program_inherits_no_socket_and_no_ignored_signal(backend):
    server = backend.start("--token-file", token_file(backend), "localhost:0").listening()
    backend.connect(server, None)
    client = backend.connect(tcp_link(backend, server, "--token-file", backend.folder / "token"))
    client.ok("!")
    pid = int(client.resume("vRun;" + os.fsencode(backend.build("calls")).hex()).thread[1:].partition(".")[0], 16)
    assert sorted(backend.machine.listdir(f"/proc/{pid}/fd")) == ["0", "1", "2"]
    assert re.search(rb"SigIgn:\s+0+\n", backend.machine.read(f"/proc/{pid}/status"))


def peak_megabytes(server):
    return int(re.search(rb"VmHWM:\s+(\d+)", server.machine.read(f"/proc/{server.pid}/status"))[1]) / 1024


@pytest.mark.backends("linux")
@pytest.mark.parametrize("through_link", [False, True])
def test_a_peer_that_does_not_read_cannot_grow_memory(backend, through_link):
    server = start_server(backend, "calls")
    entry = tcp_link(backend, server) if through_link else server
    client = backend.connect(entry)
    noise = backend.folder / "noise"
    noise.write_bytes(os.urandom(1 << 17).hex().encode())
    descriptor = client.request(f"vFile:open:{os.fsencode(backend.machine.put(noise)).hex()},0,0")[1:]

    # 100 MB of answers are asked for at once, and the server has a turn for each peer that it refuses meanwhile.
    request, count = frame(f"vFile:pread:{descriptor},40000,0"), 400
    client.write(request * count)
    assert "busy" in backend.connect(server, None).request("?")
    ends = 0
    while ends < count:
        ends += client.socket.recv(1 << 20).count(b"#")
    assert max(peak_megabytes(server), peak_megabytes(entry)) < 40


def test_a_link_that_is_full_in_both_directions_goes_on(backend):
    client = backend.connect(tcp_link(backend, start_server(backend, "calls")))
    echo, count = "qEcho:" + os.urandom(150_000).hex(), 100
    writer = threading.Thread(target=client.socket.sendall, args=(frame(echo) * count,), daemon=True)
    writer.start()
    ends = 0
    while ends < count:
        data = client.socket.recv(1 << 20)
        assert data
        ends += data.count(b"#")
    writer.join()
