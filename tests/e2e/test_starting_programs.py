"""How a program starts: its terminal, its files, the shell, and the name by which it is found."""

import os
import re
import signal
import termios

import pytest
from harness import CommandError, is_error, until

pytestmark = pytest.mark.heavy


def hexed(text):
    return str(text).encode().hex()


def run_with_gdb(backend, gdb, *options):
    program = backend.build("identity")
    server = backend.serve(options=["--working-dir", backend.folder, *options])
    gdb.command(f"target extended-remote 127.0.0.1:{server.port}")
    gdb.command(f"set remote exec-file {backend.machine.put(program.path)}")
    server.close_input()
    return server


def arguments(text):
    return re.findall(r"argument \[(.*)\]", text)


@pytest.mark.backends("native")
def test_a_program_that_lldb_launches_has_a_terminal_with_a_size(backend):
    client = backend.connect(backend.serve(), "lldb")
    client.resume("vRun;" + hexed(backend.machine.put(backend.build("terminal").path)))

    assert client.resume().kind == "W"

    assert "size 80x24, /dev/tty opens." in client.output


@pytest.mark.backends("native")
def test_a_launch_after_one_that_failed_has_a_terminal_that_sends_signals(backend):
    (text := backend.folder / "text").write_text("no program")
    text.chmod(0o700)
    client = backend.connect(backend.serve(), "lldb")
    assert is_error(client.request("vRun;" + hexed(backend.machine.put(text))))
    client.resume(f"vRun;{hexed(backend.machine.put(backend.build('terminal').path))};{hexed('/no/such/file')}")

    client.ok("I" + hexed("\x03"))

    stop = client.resume()
    assert (stop.kind, stop.number) == ("T", signal.SIGINT)


@pytest.mark.backends("linux")
def test_a_child_outlives_the_program_that_had_the_terminal(backend):
    client, result = backend.connect(backend.serve(), "lldb"), backend.folder / "result"
    client.resume(";".join(["vRun", *map(hexed, [backend.build("terminal").path, result, "fork"])]))
    assert client.resume().kind == "W"

    result.touch()
    backend.machine.put(result)

    until(lambda: backend.machine.read(result) == b"survived\n", "the child has died")


@pytest.mark.backends("native")
@pytest.mark.needs("system")
def test_a_detached_program_keeps_its_terminal_when_rspd_ends(backend):
    server, result = backend.serve(), backend.folder / "result"
    client = backend.connect(server, "lldb")
    client.resume(f"vRun;{hexed(backend.machine.put(backend.build('terminal').path))};{hexed(result)}")
    client.detach()
    server.stdout.expect("size")
    assert server.stop() == 0

    result.touch()
    backend.machine.put(result)

    server.stdout.expect("still here")
    until(lambda: backend.machine.read(result) == b"survived\n", "the program has died")


@pytest.mark.needs("host")
def test_a_launch_waits_for_the_other_ends_of_named_pipes(backend):
    os.mkfifo(source := backend.folder / "in")
    os.mkfifo(sink := backend.folder / "out")
    client = backend.connect(backend.serve(), "lldb")
    client.ok("QSetSTDIN:" + hexed(source))
    client.ok("QSetSTDOUT:" + hexed(sink))
    run = "vRun;" + hexed(backend.build("identity"))

    client.send(run)
    assert b"named pipe".hex() in client.request("qEcho:1") and client.receive() == "qEcho:1"
    client.send(run)
    with source.open("w") as writer, sink.open() as reader:
        assert client.wait().kind == "T"
        writer.write("hello\nquit\n")
        writer.close()
        while (stop := client.resume()).kind == "T":
            pass
        assert stop.number == 3 and "read [hello]" in reader.read()


@pytest.mark.needs("host")
@pytest.mark.clients("gdb", "gdb18")
def test_gdbs_run_goes_through_the_shell(backend, debugger):
    for name in ("a.txt", "b.txt", "in"):
        (backend.folder / name).write_text("hello\n")
    server = run_with_gdb(backend, debugger, "--env", "GREETING=first", "--env", "GREETING=good day")

    assert debugger.run("run *.txt $GREETING 'x; y' 'a|b' '' < in >out 2>&1").status == 3

    written = (backend.folder / "out").read_text()
    assert arguments(written) == ["a.txt", "b.txt", "good", "day", "x; y", "a|b", ""]
    assert all(line in written for line in ("greeting [good day]", "to stderr", "read [hello]"))
    assert "inherited" not in written and "argument" not in server.stdout.text


@pytest.mark.backends("native")
@pytest.mark.needs("system")
def test_the_shell_may_refuse_or_be_switched_off(backend, gdb):
    server = run_with_gdb(backend, gdb)

    with pytest.raises(CommandError):
        gdb.command("run < absent")
    server.stderr.find("(?s)absent.*startup-with-shell off")
    gdb.command("set startup-with-shell off")

    assert gdb.run("run * < absent").status == 3
    assert arguments(server.stdout.find("(?s).*finished")[0]) == ["*", "<", "absent"]


@pytest.mark.clients("gdb18")
@pytest.mark.needs("system")
def test_running_again_keeps_the_arguments_of_rspds_command_line(backend, debugger):
    words = ["one", "two words", "$HOME", "*", "it's", ""]
    server = backend.launch("identity", *words)
    server.close_input()
    debugger.command(f"target extended-remote 127.0.0.1:{server.port}")
    debugger.wait()

    assert debugger.run("run").status == 3

    assert arguments(server.stdout.find("(?s).*finished")[0]) == words


@pytest.mark.needs("host")
def test_files_for_the_command_lines_program(backend):
    (backend.folder / "in").write_text("hello\n")
    options = ["-F", "--stdin-path", backend.folder / "in", "--stdio-path", backend.folder / "out"]
    client, _ = backend.client("identity", options=options)

    while client.resume().kind == "T":
        pass

    assert "to stderr\nreading\nread [hello]\n" in (backend.folder / "out").read_text()


@pytest.mark.backends("native")
@pytest.mark.needs("host")
@pytest.mark.parametrize("way", ["--attach", "backtrace", "lldb's platform"])
def test_a_process_is_found_by_the_name_of_the_link_that_started_it(backend, way):
    link = backend.folder / f"a-name-longer-than-the-kernels-{backend.unique}"
    link.symlink_to(backend.build("service").path)
    process = backend.spawn(link)
    process.stdout.expect("ready\n")

    if way == "--attach":
        assert backend.connect(backend.serve("--attach", link.name)).status().thread.startswith(f"p{process.pid:x}.")
    elif way == "backtrace":
        assert f"Process {process.pid}\n" in backend.run("backtrace", link.name)[1]
    else:
        client, query = (
            backend.connect(backend.serve(), "lldb"),
            f"qfProcessInfo:name_match:equals;name:{hexed(link.name)};",
        )
        assert client.request(query).startswith(f"pid:{process.pid};")
        assert is_error(client.request(query + "euid:54321;"))
        assert f"pid:{process.pid};" in client.request(
            f"qfProcessInfo:name_match:regex;name:{hexed('^se.v')};pid:{process.pid};"
        )


@pytest.mark.needs("host")
def test_a_serial_line_as_the_address(backend, gdb):
    (ours, line), (theirs, other_line) = os.openpty(), os.openpty()
    program = backend.build("calls")
    for source, sink in ((ours, theirs), (theirs, ours)):
        backend.spawn("cat", stdin=source, stdout=sink)
    log = backend.folder / "log"
    server = backend.start("--log", log, "--log-packets", os.ttyname(line), program)
    until(lambda: not termios.tcgetattr(line)[3] & termios.ECHO, "rspd never took the line")
    gdb.program = program if program.is_elf else None

    gdb.open(os.ttyname(other_line))

    assert gdb.run_to("inner").function == "inner" and gdb.resume().status == 42
    assert server.wait() == 0 and "QStartNoAckMode" not in log.read_text()
    for fd in (ours, line, theirs, other_line):
        os.close(fd)


@pytest.mark.backends("native")
@pytest.mark.parametrize("typed", ["~", "~/"])
def test_a_tilde_in_gdbs_working_directory_is_the_home_on_the_device(backend, typed):
    server = backend.serve(env={"HOME": backend.folder})
    client = backend.connect(server)
    server.close_input()

    client.ok(f"QSetWorkingDir:{hexed(typed)}")
    client.resume(f"vRun;{hexed(backend.machine.put(backend.build('identity').path))}")
    client.resume()

    assert server.stdout.find(r"directory \[(.*)\]")[1] == str(backend.machine.resolve(backend.folder))
