"""lldb's platform on the one port: uploads, the shell, and several sessions, each in a process of its own."""

import hashlib
import os
import random
import re
import signal
import socket

import pytest
from harness import CommandError, is_error, until
from harness.linking import LINK, tcp_link, token_file, what_the_user_sees

pytestmark = pytest.mark.heavy


def hexed(text):
    return str(text).encode().hex()


def connect(backend, lldb, entry, folder="device"):
    """Returns the platform's working directory, which is not the one that the host's files are in."""
    directory = backend.folder / folder
    lldb.command(f"platform select {backend.platform}")
    lldb.command(f"settings set platform.module-cache-directory {backend.folder}/cache")
    shown = lldb.command(f"platform connect connect://127.0.0.1:{entry.port}")
    assert "REFUSED" not in shown, shown
    lldb.command(f"platform mkdir {backend.folder}")
    lldb.command(f"platform mkdir {directory}")
    lldb.command(f"platform settings -w {directory}")
    return directory


def raw_platform(backend, entry):
    client = backend.connect(entry, None)
    client._stop_acks()
    assert "ostype:" in client.request("qHostInfo")
    return client


def raw_session(backend, entry, platform):
    assert re.fullmatch(r"pid:0;port:\d+;", platform.request("qLaunchGDBServer;host:here;"))
    return backend.connect(entry, "lldb")


def parent_of_program(client):
    return int(re.search(r"parent-pid:(\w+);", client.request("qProcessInfo"))[1], 16)


def served(backend, *options):
    """A server and a link in front of it, which has a port of its own, and the token."""
    token = token_file(backend)
    server = backend.start(*options, "--token-file", token, "127.0.0.1:0").listening()
    return server, tcp_link(backend, server, "--token-file", token)


@pytest.mark.clients("lldb", "lldb21")
@pytest.mark.parametrize("route", [pytest.param("direct", marks=pytest.mark.needs("host")), "link"])
def test_run_uploads_the_program_and_starts_it_in_the_working_directory(backend, debugger, route):
    program = backend.build("identity")
    directory = connect(backend, debugger, backend.serve() if route == "direct" else served(backend)[1])
    debugger.command(f"file {program}")
    debugger.break_at("read_line")

    assert debugger.run("process launch -- one").function == "read_line"

    assert backend.machine.read(directory / program.path.name) == program.path.read_bytes()
    assert re.search(rf"directory \[.*/{directory.name}\]", debugger.output("reading"))
    assert debugger.backtrace()[:2] == ["read_line", "main"]


def test_a_variable_that_lldb_sets_is_added_to_rspds_environment(backend, lldb):
    server = backend.start("127.0.0.1:0", env={"GREETING": "rspd's own"}).listening()
    connect(backend, lldb, tcp_link(backend, server))
    lldb.command(f"file {backend.build('identity')}")
    lldb.command("env OTHER=1")

    lldb.command(f"process launch -i /dev/null -o {backend.folder}/out")

    until(lambda: b"greeting [rspd's own]" in backend.machine.read(backend.folder / "out"), "the variable is lost")


@pytest.mark.backends("native")
@pytest.mark.needs("host")
def test_the_status_names_the_machine_and_its_kernel(backend, lldb):
    connect(backend, lldb, backend.serve())

    status = lldb.command("platform status")

    assert f"Hostname: {os.uname().nodename}\n" in status and f"Kernel: {os.uname().version}" in status


@pytest.mark.backends("native")
def test_lldbs_speed_test_gets_replies_of_the_size_that_it_asks_for(backend):
    platform = raw_platform(backend, backend.serve())

    platform.ok("qSpeedTest:response_size:0;data:;")
    assert len(platform.request("qSpeedTest:response_size:1000;data:abc;").removeprefix("data:")) == 1000


@pytest.mark.backends("native")
@pytest.mark.needs("host")
@pytest.mark.parametrize("owner", ["rspd", "link"])
def test_the_platform_works_on_a_unix_socket(backend, new_debugger, owner):
    lldb = new_debugger("lldb21")
    if owner == "rspd":
        listener = backend.start("unix:socket", cwd=backend.folder)
    else:
        server = backend.start("127.0.0.1:0", cwd=backend.folder).listening()
        words = ["--listen", "unix:socket", "--tcp", "127.0.0.1", server.port]
        listener = backend.spawn(LINK, *words, cwd=backend.folder)
    listener.stderr.expect("Listening")
    lldb.command(f"platform select {backend.platform}")
    lldb.command(f"platform connect unix-connect://{backend.folder}/socket")
    lldb.command(f"file {backend.build('calls')}")

    assert lldb.run("process launch").status == 42


@pytest.mark.backends("native")
@pytest.mark.needs("host")
def test_installing_a_symbolic_link_leaves_the_mode_of_its_target(backend, lldb):
    program = backend.build("calls").copy(backend.folder / "calls").path
    program.chmod(0o755)
    (alias := backend.folder / "alias").symlink_to(program)
    directory = connect(backend, lldb, backend.serve())
    lldb.command(f"file {alias}")

    assert lldb.run("process launch").status == 42

    assert (directory / "alias").is_symlink() and program.stat().st_mode & 0o777 == 0o755


def test_two_debuggers_run_at_once(backend, new_debugger):
    _, link = served(backend)
    debuggers = [new_debugger("lldb"), new_debugger("lldb")]
    for number, lldb in enumerate(debuggers):
        connect(backend, lldb, link, f"device{number}")
        lldb.command(f"file {backend.build('calls')}")
        lldb.break_at("inner")
        assert lldb.run("process launch").function == "inner"

    assert [lldb.resume().status for lldb in debuggers] == [42, 42]


@pytest.mark.backends("native")
@pytest.mark.parametrize("form", ["-p {pid}", "-n {name}"])
def test_attach_fetches_the_program_that_only_the_device_has(backend, lldb, form):
    program = backend.build("service").copy(backend.folder / f"svc{backend.unique}")
    service = backend.service(program)
    connect(backend, lldb, served(backend)[1])

    lldb.command("process attach " + form.format(pid=service.pid, name=program.path.name))

    assert "main" in lldb.backtrace()
    lldb.command("process detach")
    service.ask("3", "answer 9\n")


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_module_that_the_host_lacks_is_fetched_once(backend, new_debugger, build_id):
    program = backend.build("service", flags=[f"-Wl,--build-id={build_id}"])
    hidden = backend.folder / "hidden"
    hidden.mkdir()
    copy = hidden / f"only-{backend.unique}"
    script = f'mount -t tmpfs none {hidden} && cp {program} {copy} && {{ {copy} <&3 & }} 3<&0 && exec "$@"'
    log = backend.folder / "log"
    server = backend.start("--log", log, "--log-packets", ":0", wrapper=["unshare", "-rm", "sh", "-c", script, "-"])
    server.listening().stdout.expect("ready\n")

    for _ in range(2):
        lldb = new_debugger("lldb")
        connect(backend, lldb, server)
        lldb.command(f"process attach -n {copy.name}")
        assert "main" in lldb.backtrace()
        lldb.command("process detach")

    assert log.read_text().count(f"vFile:open:{hexed(copy)}") == 1


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_before_a_run_the_programs_libraries_are_found_in_the_working_directory(backend, lldb):
    library = backend.build("relay", shared=True, flags=["-Wl,-soname,librelay.so"])
    library.copy(connect(backend, lldb, backend.serve()) / "librelay.so")

    lldb.command(f"target create {backend.build('linked', flags=[library.path])}")

    assert "librelay.so`relay" in lldb.command("breakpoint set --name relay")


@pytest.mark.needs("system")
def test_the_shell_runs_in_the_working_directory(backend, lldb):
    directory = connect(backend, lldb, backend.serve())
    source = backend.folder / "source"
    source.write_text("contents\n")

    lldb.command(f"platform put-file {source} relative")

    assert backend.machine.read(directory / "relative") == b"contents\n"
    assert lldb.command("platform shell cat relative; echo 'a#$}*' >&2") == "contents\na#$}*\n"
    assert "status 7" in lldb.command("platform shell exit 7")


@pytest.mark.needs("system")
def test_a_command_ends_at_its_time_limit_or_when_the_client_stops_waiting(backend):
    platform = raw_platform(backend, backend.serve())

    assert re.match(
        r"F,00000089,00000009,y\n.*cut short.*killed", platform.request(f"qPlatform_shell:{hexed('yes')},1"), re.S
    )
    platform.send(f"qPlatform_shell:{hexed('sleep 1000')},ffffffff")
    assert "killed" in platform.request("qEcho:1")
    assert platform.receive() == "qEcho:1"


@pytest.mark.backends("native")
def test_a_program_runs_without_a_debugger_until_it_is_killed(backend):
    platform = raw_platform(backend, backend.serve())
    program = backend.machine.put(backend.build("service").path)

    assert is_error(platform.request("vRun;" + hexed(backend.folder / "absent")))
    platform.ok("vRun;" + hexed(program))
    pid = int(platform.request("qC")[2:], 16)

    assert backend.machine.state(pid) not in "ZX"
    assert is_error(platform.request("qKillSpawnedProcess:1"))
    platform.ok(f"qKillSpawnedProcess:{pid}")
    backend.machine.await_state(pid, "X")


@pytest.mark.backends("native")
def test_lldb_learns_the_pid_of_each_program_that_it_starts_without_debugging(backend, lldb):
    connect(backend, lldb, served(backend)[1])
    program = backend.machine.put(backend.build("service").path)
    launch = f"i = lldb.SBLaunchInfo(['{program}']); i.SetExecutableFile(lldb.SBFileSpec('{program}'), False)"
    launch += "; lldb.debugger.GetSelectedPlatform().Launch(i); print('pid', i.GetProcessID())"

    pids = {int(re.search(r"pid (\d+)", lldb.command("script " + launch))[1]) for _ in range(2)}

    assert len(pids) == 2
    for pid in pids:
        assert "True" in lldb.command(f"script print(lldb.debugger.GetSelectedPlatform().Kill({pid}).Success())")


@pytest.mark.parametrize("size", [0, 55, 56, 64, 65536, 200_001])
@pytest.mark.backends("native")
def test_the_digest_of_a_file_is_its_md5(backend, size):
    path = backend.folder / "file"
    path.write_bytes(random.Random(size).randbytes(size))
    digest = hashlib.md5(path.read_bytes()).digest()

    reply = raw_platform(backend, backend.serve()).request("vFile:MD5:" + hexed(backend.machine.put(path)))

    assert reply == "F," + digest[:8][::-1].hex() + digest[8:][::-1].hex()


@pytest.mark.backends("native")
def test_the_crash_of_one_session_harms_no_other(backend):
    server = backend.serve()
    platform = raw_platform(backend, server)
    program = backend.machine.put(backend.build("calls").path)
    first, second = sessions = [raw_session(backend, server, platform) for _ in range(2)]
    for session in sessions:
        session.resume("vRun;" + hexed(program))
    assert len({server.pid, *map(parent_of_program, sessions)}) == 3

    backend.machine.kill(parent_of_program(first), signal.SIGKILL)

    assert second.resume().number == 42
    assert raw_session(backend, server, platform).resume("vRun;" + hexed(program)).kind == "T"


def test_the_limit_on_sessions_is_named_to_the_user(backend, lldb):
    server, link = served(backend, "--max-sessions", "2")
    platform = raw_platform(backend, link)
    sessions = [raw_session(backend, link, platform) for _ in range(2)]
    connect(backend, lldb, link)
    lldb.command(f"file {backend.build('calls')}")
    lldb.break_at("inner")

    with pytest.raises(CommandError, match=r"--max-sessions allows \(2\)"):
        lldb.command("process launch")

    sessions[0].close()
    until(lambda: not is_error(backend.connect(link, None).request("qSupported")), "the session's place stayed taken")


def test_a_further_connection_needs_the_token_too(backend, lldb):
    server, link = served(backend)
    raw_platform(backend, link).request("qLaunchGDBServer;host:here;")

    assert "needs a token" in backend.connect(server, None).request("QStartNoAckMode")
    with pytest.raises(AssertionError, match="REFUSED: this rspd needs a token"):
        connect(backend, lldb, server)


@pytest.mark.parametrize("client", ["gdb", "lldb"])
def test_outside_the_platform_there_is_one_debugger_at_a_time(backend, client):
    _, link = served(backend)
    backend.connect(link)

    assert "another client is already connected" in what_the_user_sees(backend, client, f"127.0.0.1:{link.port}")


def lose_a_session(backend, *options):
    service = backend.service("service")
    server = backend.serve(options=options, is_direct=True)
    session = raw_session(backend, server, raw_platform(backend, server))
    session.resume(f"vAttach;{service.pid:x}")
    session.close()
    return service, server


@pytest.mark.backends("native")
@pytest.mark.parametrize("way", ["connect", "attach"])
def test_the_next_client_finds_what_a_lost_session_holds(backend, lldb, way):
    service, server = lose_a_session(backend)
    server.stderr.find(f"holding process {service.pid}")

    if way == "connect":
        lldb.connect(server, service.program)
    else:
        connect(backend, lldb, tcp_link(backend, server))
        lldb.command(f"process attach -p {service.pid}")

    assert "main" in lldb.backtrace()
    lldb.command("process detach")
    service.ask("3", "answer 9\n")


@pytest.mark.backends("native")
@pytest.mark.parametrize("end", ["linger", "SIGTERM", "monitor exit"])
def test_a_held_process_is_let_go(backend, end):
    service, server = lose_a_session(backend, "--linger", "0" if end == "linger" else "300")

    if end == "SIGTERM":
        assert server.stop() == 0
    elif end == "monitor exit":
        raw_session(backend, server, raw_platform(backend, server)).send("qRcmd," + hexed("exit"))
        assert server.wait() == 0

    service.ask("3", "answer 9\n")


@pytest.mark.backends("native")
@pytest.mark.parametrize(
    ("words", "stays"),
    [
        ("platform --server --listen 127.0.0.1:0 --gdbserver-port 5432", True),
        ("p --listen tcp://127.0.0.1:0", False),
        ("g listen://127.0.0.1:0", True),
    ],
)
def test_lldb_servers_command_lines(backend, words, stays):
    server = backend.start(*words.split()).listening()

    raw_platform(backend, server).close()

    assert raw_platform(backend, server) if stays else server.wait() == 0


@pytest.mark.needs("host")
def test_under_launchd(backend, lldb):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        env = {"XNU_LAUNCHD": "Listener=3"} if backend.is_model else {"LISTEN_FDS": 1, "LISTEN_FDNAMES": "Listener"}
        as_third = ["bash", "-c", 'exec "$@" 3<&0 </dev/null', "bash"]
        server = backend.start("--launchd", "Listener", env=env, wrapper=as_third, stdin=listener).listening()
    connect(backend, lldb, server)
    lldb.command(f"file {backend.build('calls')}")

    assert lldb.run("process launch").status == 42
