"""Whatever holds up a log, a file or a name, rspd answers its client and ends when it is told to."""

import os
import re
import signal

import pytest
from harness import is_error, until
from harness.process import Stream

pytestmark = [pytest.mark.heavy, pytest.mark.needs("host")]


def hexed(text):
    return str(text).encode().hex()


@pytest.fixture
def full_pipe(backend):
    """(path, descriptor) of a FIFO that has a reader and no room."""
    os.mkfifo(path := backend.folder / "full")
    fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(fd, bytes(512))
    os.set_blocking(fd, True)
    yield path, fd
    os.close(fd)


def serve_without_stderr(backend, *words, **popen):
    file = backend.folder / "port"
    server = backend.start("--socket-file", file, "127.0.0.1:0", *words, **popen)
    server.port = int(until(lambda: file.exists() and file.read_text(), "rspd never listened"))
    return server


@pytest.mark.backends("native")
@pytest.mark.parametrize("stream", ["stderr", "log"])
def test_a_log_that_nobody_reads(backend, full_pipe, stream):
    path, fd = full_pipe
    service = backend.service("service")
    words, popen = (["--log", path], {}) if stream == "log" else ([], {"stderr": fd})
    server = serve_without_stderr(backend, "--log-packets", *words, "--attach", service.pid, **popen)
    client = backend.connect(server)

    for _ in range(40):
        assert client.request("qEcho:" + "ab" * 50_000).startswith("qEcho")

    server.signal(signal.SIGTERM)
    service.ask("3", "answer 9\n")
    assert (service.finish(), server.wait()) == (0, 0)


def test_a_log_says_what_it_had_to_drop(backend, full_pipe):
    path, fd = full_pipe
    client = backend.connect(backend.serve(options=["--log", path, "--log-packets"]))
    for _ in range(40):
        client.request("qEcho:" + "ab" * 50_000)

    log = Stream("the log", os.dup(fd))

    until(lambda: client.request("qEcho:1") and "lines were dropped" in log.text[-9000:], "the loss went unmentioned")


def test_output_that_nobody_reads_after_the_client_is_lost(backend, full_pipe):
    server = backend.serve(stdout=full_pipe[1])
    client = backend.connect(server, "lldb")
    client.resume("vRun;" + hexed(backend.build("identity")))
    client.send("c")
    client.close()
    server.stderr.find("the client is gone")

    assert backend.connect(server, "lldb").status().kind == "T"


def test_a_named_pipe_as_a_file(backend):
    os.mkfifo(path := backend.folder / "pipe")
    client = backend.connect(backend.serve())

    assert client.request(f"vFile:open:{hexed(path)},1,0").startswith("F-1")
    handle = client.request(f"vFile:open:{hexed(path)},0,0")[1:]
    assert client.request(f"vFile:pread:{handle},10,0").startswith("F-1")
    assert client.request(f"vFile:MD5:{hexed(path)}") == "F,x"


@pytest.fixture
def hanging(backend):
    """The environment in which calls about a path with `/hung` in it, and lookups of users, never return."""
    return {"LD_PRELOAD": backend.build("linux_hanging", shared=True)}


@pytest.mark.backends("linux")
@pytest.mark.parametrize(
    ("packet", "reply"),
    [
        (f"vFile:open:{hexed('/hung')},0,0", "F-1,5"),
        (f"vFile:stat:{hexed('/hung')}", "F-1,5"),
        (f"qModuleInfo:{hexed('/hung')};{hexed('x86_64')}", "E.*"),
        ("qUserName:0", "E.*"),
        ("qXfer:osdata:read:processes:0,1000", '(?s).<osdata.*"user">\\d+<.*'),
    ],
    ids=lambda value: value.split(":2f")[0][:12],
)
def test_a_call_that_never_returns(backend, hanging, packet, reply):
    client = backend.connect(backend.serve(env=hanging))

    for _ in range(2):
        assert re.fullmatch(reply, client.request(packet))

    assert not is_error(client.request(f"vFile:size:{hexed(__file__)}"))


@pytest.mark.backends("linux")
def test_a_loop_that_is_stuck_all_the_same_ends_on_sigterm_and_restores_the_program(backend, hanging):
    service = backend.service("service")
    server = backend.attach(service, env=hanging, is_direct=True)
    client = backend.connect(server)
    client.status()
    client.ok(f"Z0,{client.address('reply'):x},1")

    client.send(f"qfProcessInfo:name_match:regex;name:{hexed('a')};")
    server.stderr.find("hanging in regcomp")

    assert server.stop() == -signal.SIGTERM
    service.ask("3", "answer 9\n")
