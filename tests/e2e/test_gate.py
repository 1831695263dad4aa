"""Who becomes a client, and what everyone else is told."""

import contextlib
import socket
import ssl
import time

import pytest
from harness import Raw, frame
from harness.linking import HELLO, LINK, SECRET, start_server, tcp_link, token_file, what_the_user_sees

pytestmark = pytest.mark.backends("native")

PEERS_MAX = 64
KILL = frame("k")


def guarded(backend, *options):
    return start_server(backend, "calls", options=["--token-file", token_file(backend), *options])


def proved(backend, server):
    client = backend.connect(server, None)
    assert client.request(HELLO) == "rspd:1"
    return client


def client_hello():
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(incoming, outgoing, server_hostname="localhost").do_handshake()
    return outgoing.read()


OPENINGS = {
    "post": lambda: b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5\r\n\r\n",
    "in-the-path": lambda: b"GET /",
    "other-method": lambda: b"PROPFIND /a HTTP/1.1\r\n\r\n",
    "http2": lambda: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "tls": client_hello,
    "stun": lambda: bytes.fromhex("000300082112a442") + bytes(12),
}


@pytest.mark.parametrize("opening", OPENINGS)
def test_a_browsers_connection_runs_no_packet(backend, opening):
    server = start_server(backend, "calls", options=["--once"])
    browser = backend.connect(server, None)
    browser.write(OPENINGS[opening]() + KILL)
    assert browser.until_closed() == b""
    assert backend.connect(server).status().kind == "T"


@pytest.mark.backends("native", "model-arm64")
def test_only_a_valid_packet_makes_a_client(backend):
    server = start_server(backend, "calls", options=["--once"])
    backend.connect(server, None).close()
    silent, garbled = backend.connect(server, None), backend.connect(server, None)
    garbled.write(b"+hello\x03$k#00")
    assert garbled.read_byte() == b"-"
    garbled.close()

    silent.write(b"noise\n+")
    assert silent.handshake().status().kind == "T"


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_allow_takes_only_the_named_peers(backend):
    server = start_server(backend, "calls", options=["--allow", "127.0.0.4/30", "--allow", "127.0.0.9"])

    def peer_at(address):
        return backend.own(Raw(socket.create_connection(("127.0.0.1", server.port), source_address=(address, 0))))

    for address in ("127.0.0.1", "127.0.0.3", "127.0.0.8"):
        assert peer_at(address).until_closed() == b""
    server.stderr.find("refused 127.0.0.1:.*--allow")
    for address in ("127.0.0.7", "127.0.0.9"):
        peer = peer_at(address)
        assert peer.handshake().status().kind == "T"
        peer.close()


def test_no_packet_is_served_without_the_token(backend):
    server = guarded(backend)
    stranger = backend.connect(server, None)
    for packet in ("k", "?", "qSupported", HELLO):
        assert stranger.request(packet).startswith("E.this rspd needs a token")
    assert proved(backend, server).handshake().status().kind == "T"


@pytest.mark.parametrize("guess", ["0" * 32, SECRET[:-1], SECRET + "0"])
def test_a_wrong_token_is_answered_late_and_what_follows_it_is_dropped(backend, guess):
    server = guarded(backend)
    stranger = backend.connect(server, None)
    start = time.monotonic()
    stranger.write(frame(f"qRspdLink:1;token:{guess.encode().hex()}") + frame(HELLO) + KILL)
    assert b"wrong token" in stranger.until_closed()
    assert time.monotonic() - start > 0.4
    assert proved(backend, server).handshake().status().kind == "T"


@pytest.mark.parametrize("client", ["gdb", "lldb", "lldb21"])
def test_a_debugger_without_the_token_is_told_to_use_the_link(backend, client):
    seen = what_the_user_sees(backend, client, f"127.0.0.1:{guarded(backend).port}")
    assert "needs a token: connect through rspd-link" in seen


@pytest.mark.parametrize("client", ["gdb", "lldb"])
def test_a_second_debugger_is_told_why_not(backend, client):
    server = start_server(backend, "calls")
    first = backend.connect(server)
    assert "another client is already connected" in what_the_user_sees(backend, client, f"127.0.0.1:{server.port}")
    assert first.resume().text.startswith("W2a")


def test_a_client_that_reconnects_at_once_is_served(backend):
    server = start_server(backend, "calls")
    for _ in range(50):
        client = backend.connect(server, None)
        assert client.status().kind == "T"
        client.close()


def test_idle_and_guessing_strangers_cannot_lock_the_owner_out(backend):
    server = guarded(backend)
    strangers = [backend.connect(server, None) for _ in range(4 * PEERS_MAX)]
    for stranger in strangers[-PEERS_MAX:]:
        stranger.send("qRspdLink:1;token:00")
    assert proved(backend, server).handshake().status().kind == "T"
    assert strangers[0].until_closed() == b""
    assert backend.machine.usage(server.pid).descriptors < 2 * PEERS_MAX + 30


def test_a_silent_stranger_is_dropped_but_an_idle_client_is_not(backend):
    server = start_server(backend, "calls")
    client = backend.connect(server)
    assert backend.connect(server, None).until_closed() == b""
    assert client.status().kind == "T"


def test_the_token_is_in_no_log(backend):
    log = backend.folder / "log"
    server = guarded(backend, "--log", log, "--log-packets")
    backend.connect(server, None).request(HELLO.replace(":1;", ":2;"))
    link = tcp_link(backend, server, "--token-file", backend.folder / "token")
    assert backend.connect(link).resume().kind == "W"
    server.wait()
    link.stop()
    text = backend.machine.read(log).decode() + server.stderr.all() + link.stderr.all()
    assert "vCont;c" in text and SECRET not in text and SECRET.encode().hex() not in text


@pytest.mark.parametrize(
    ("contents", "mode", "message"),
    [
        (SECRET, 0o644, "chmod 600"),
        (SECRET, 0o640, "chmod 600"),
        (SECRET, 0o602, "chmod 600"),
        (" \n", 0o600, "empty"),
        (f"# the device\n{SECRET}\n", 0o600, "more than one line"),
        (b"\x01\x02" + SECRET.encode(), 0o600, "not printable"),
        ("a" * 100_000, 0o600, "longer than"),
    ],
    ids=["644", "640", "602", "empty", "two-lines", "binary", "huge"],
)
def test_a_bad_token_file_is_refused_by_both_programs(backend, contents, mode, message):
    path = token_file(backend, contents, mode)
    server = backend.start("--token-file", path, ":0")
    link = backend.spawn(LINK, "--token-file", path, "--tcp", "127.0.0.1", "--listen", ":0", 1)
    for process in (server, link):
        assert process.wait() != 0
        assert message in process.stderr.all() and str(path) in process.stderr.text
        assert SECRET not in process.stderr.text


def test_a_token_copied_by_way_of_windows_works(backend):
    copy = token_file(backend, f"\ufeff  {SECRET.upper()} \r\n\r\n", name="copy")
    assert backend.connect(tcp_link(backend, guarded(backend), "--token-file", copy)).status().kind == "T"
