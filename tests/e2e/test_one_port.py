"""With one port to a server that has no process, the client lists, launches, attaches and copies."""

import random
import re

import pytest
from harness import CommandError, is_error

pytestmark = pytest.mark.heavy


def select_remote_platform(backend, lldb):
    lldb.command(f"platform select {backend.platform}")


def prepare_gdb_launch(backend, gdb, program):
    server = backend.serve()
    gdb.connect(server, program, stopped=False)
    gdb.command(f"set remote exec-file {program}")
    return server


def test_a_program_from_the_command_line_has_rspds_input_and_output(debugger):
    debugger.launch("identity", until=None)
    server = debugger.server

    debugger.go()
    server.send("hello")
    server.close_input()

    assert debugger.wait().status == 3
    assert "read [hello]\nfinished\n" in server.stdout.all()
    assert "to stderr\n" in server.stderr.all()
    assert "inherited" not in server.stdout.text


def test_gdb_launches_with_arguments_environment_and_directory(backend, gdb):
    server = prepare_gdb_launch(backend, gdb, backend.build("identity"))
    gdb.command("set environment GREETING=a=b c#$}*")
    gdb.command(f"set cwd {backend.folder}")
    server.send("hello")
    server.send("quit")

    assert gdb.run("run one 'two words'").status == 3

    assert server.stdout.find("(?s).*finished\n")[0].splitlines() == [
        "argument [one]",
        "argument [two words]",
        "greeting [a=b c#$}*]",
        f"directory [{backend.machine.resolve(backend.folder)}]",
        "reading",
        "read [hello]",
        "finished",
    ]


def test_gdb_runs_the_program_again_with_its_breakpoints(backend, gdb):
    prepare_gdb_launch(backend, gdb, backend.build("calls"))
    gdb.break_at("inner")

    assert gdb.run("run").function == "inner"
    assert gdb.run("run").function == "inner"
    assert gdb.resume().status == 42
    assert gdb.run("run").function == "inner"


def test_lldb_launches_and_has_the_programs_input_and_output(backend, lldb):
    select_remote_platform(backend, lldb)
    lldb.connect(backend.serve(), backend.build("identity"), stopped=False)

    number = lldb.break_at("read_line")
    lldb.run(f"process launch -w {backend.folder} -E 'GREETING=a=b c#$}}*' -- one 'two words'")
    lldb.delete(number)
    lldb.output("reading")
    lldb.script("process.PutSTDIN('hello\\nquit\\n')")  # lldb sends input only while the program is stopped

    assert lldb.resume().status == 3
    lines = lldb.output("finished").splitlines()
    for line in (
        "argument [two words]",
        "greeting [a=b c#$}*]",
        f"directory [{backend.machine.resolve(backend.folder)}]",
        "to stderr",
    ):
        assert line in lines
    assert "read [hello]" in lines and not any("inherited" in line for line in lines)


@pytest.mark.backends("native")
def test_output_reaches_an_lldb_that_takes_the_device_for_its_own_machine(backend, lldb):
    lldb.connect(backend.serve(), backend.build("calls"), stopped=False)

    assert lldb.run("process launch").status == 42
    assert "status 42" in lldb.output("status 42")


def test_lldb_names_files_for_input_and_output(backend, lldb):
    source, result = backend.folder / "in", backend.folder / "out"
    source.write_text("from a file\n")
    lldb.connect(backend.serve(), backend.build("identity"), stopped=False)

    assert lldb.run(f"process launch -i {source} -o {result} -e /dev/null").status == 3
    assert "read [from a file]\n" in backend.machine.read(result).decode()


def test_a_launch_that_fails_tells_the_user_why_and_the_next_works(backend, gdb):
    program = backend.build("calls")
    prepare_gdb_launch(backend, gdb, program)
    gdb.command(f"set remote exec-file {backend.folder}/absent")

    with pytest.raises(CommandError, match="absent"):
        gdb.command("run")

    gdb.command(f"set remote exec-file {program}")
    assert gdb.run("run").status == 42


def test_gdb_lists_processes_and_attaches_with_no_local_copy(backend, gdb):
    service = backend.service("service")
    gdb.local_files = False
    gdb.connect(backend.serve(), stopped=False)

    assert re.search(rf"^{service.pid} .*service", gdb.command("info os processes"), re.MULTILINE)
    gdb.run(f"attach {service.pid}")
    service.send("3")
    assert gdb.run_to("handle").function == "handle"
    assert gdb.backtrace() == ["handle", "main"]
    gdb.detach()

    service.stdout.expect("answer 9\n")


@pytest.mark.parametrize("by", ["pid", "name"])
def test_lldb_attaches(backend, lldb, by):
    program = backend.build("service").copy(backend.folder / f"svc{backend.unique}")
    service = backend.service(program)
    lldb.connect(backend.serve(), program, stopped=False)

    # Without --waitfor, lldb looks the name up on its own machine.
    by_name = f"--waitfor --include-existing --name {program.path.name}"
    lldb.command("process attach " + (by_name if by == "name" else f"--pid {service.pid}"))
    service.send("3")
    lldb.run_to("handle")
    lldb.detach()

    service.stdout.expect("answer 9\n")


def test_attach_or_wait_catches_a_process_that_starts_later(backend):
    program = backend.build("service").copy(backend.folder / f"svc{backend.unique}")
    service = backend.service(program, later=True)
    client = backend.connect(backend.serve(), "lldb")

    client.send("vAttachOrWait;" + program.path.name.encode().hex())
    service.start()

    assert client.wait().kind == "T"
    assert client.request("qProcessInfo").startswith(f"pid:{service.pid:x};")
    client.detach()
    service.ask("3", "answer 9\n")


@pytest.mark.parametrize("cancel", ["interrupt", "hang up"])
def test_a_cancelled_wait_leaves_the_process_alone(backend, cancel):
    program = backend.build("service").copy(backend.folder / f"svc{backend.unique}")
    service = backend.service(program, later=True)
    server = backend.serve()
    client = backend.connect(server, "lldb")
    client.send("vAttachWait;" + program.path.name.encode().hex())

    if cancel == "interrupt":
        assert is_error(client.interrupt().text)
    else:
        client.close()
        client = backend.connect(server, "lldb")
    service.start()

    for n in range(20):
        service.ask(str(n), f"answer {n * n}\n")
        assert client.threads() == []
    assert service.finish() == 0


def test_files_go_both_ways_unchanged(backend, gdb):
    original, remote, back = (backend.folder / name for name in ("original", "remote", "back"))
    original.write_bytes(b"}#$*" * 1000 + random.Random(1).randbytes(3_000_000))
    gdb.connect(backend.serve(), stopped=False)

    gdb.command(f"remote put {original} {remote}")
    gdb.command(f"remote get {remote} {back}")

    assert backend.machine.read(remote) == back.read_bytes() == original.read_bytes()
    gdb.command(f"remote delete {remote}")
    with pytest.raises(CommandError, match="No such file"):
        gdb.command(f"remote get {remote} {back}")


def test_lldb_lists_processes_and_copies_files(backend, lldb):
    program = backend.build("service").copy(backend.folder / f"svc{backend.unique}")
    service = backend.service(program)
    select_remote_platform(backend, lldb)
    lldb.command(f"platform connect connect://127.0.0.1:{backend.serve().port}")

    assert re.search(rf"^{service.pid} .*{program.path.name}", lldb.command("platform process list"), re.MULTILINE)
    lldb.command(f"platform put-file {program} {backend.folder}/there")
    lldb.command(f"platform get-file {backend.folder}/there {backend.folder}/back")

    assert (backend.folder / "back").read_bytes() == program.path.read_bytes()
