"""Children, exec, several processes and system calls."""

import pytest

linux_only = pytest.mark.backends("linux")


def test_a_child_is_not_harmed_by_its_parents_breakpoints(debugger):
    debugger.launch("forker", "fork")
    debugger.pass_signal("SIGCHLD")
    debugger.break_at("in_child")

    assert debugger.resume().status == 5


def resume_past_exec_to_inner(debugger):
    debugger.break_at("inner")
    if debugger.resume().reason == "exec":
        debugger.resume()
    assert debugger.backtrace() == ["inner", "outer", "main"]


@pytest.mark.needs("exec path", client="lldb")
def test_exec_is_followed_into_the_new_program(backend, debugger):
    debugger.launch("forker", "exec", backend.build("calls"))

    resume_past_exec_to_inner(debugger)

    assert debugger.resume().status == 42


@linux_only
@pytest.mark.travels(full=True)
def test_breakpoints_work_after_a_vfork(debugger):
    debugger.launch("forker", "vfork")
    debugger.break_at("in_child")
    debugger.break_at("in_parent")

    assert debugger.resume().function == "in_parent"
    assert debugger.resume().status == 5


def follow_children(debugger):
    is_gdb = debugger.name == "gdb"
    debugger.command("set follow-fork-mode child" if is_gdb else "settings set target.process.follow-fork-mode child")


@linux_only
def test_following_the_child_of_a_fork(debugger):
    debugger.launch("forker", "fork")
    follow_children(debugger)

    assert debugger.run_to("in_child").function == "in_child"
    assert debugger.resume().status == 5


@linux_only
@pytest.mark.needs("exec path", client="lldb")
def test_following_the_child_of_a_vfork_through_its_exec(backend, debugger):
    debugger.launch("forker", "vfork", backend.build("calls"))
    follow_children(debugger)

    resume_past_exec_to_inner(debugger)

    assert debugger.resume().status == 42


@linux_only
def test_gdb_holds_parent_and_child(backend, gdb):
    gdb.connect(backend.launch("forker", "fork"), extended=True)
    gdb.command("set detach-on-fork off")
    gdb.command("set schedule-multiple on")
    gdb.break_at("in_child")
    gdb.break_at("in_parent")

    assert gdb.resume().function == "in_child"
    assert gdb.command("info inferiors").count("process ") == 2
    assert gdb.resume().status == 5
    gdb.command("inferior 1")
    assert gdb.resume().function == "in_parent"
    assert gdb.resume().status == 5


@pytest.mark.heavy
def test_one_client_holds_two_processes(backend):
    services = [backend.service("service"), backend.service("service")]
    client = backend.connect(backend.serve())
    client.program = services[0].program
    client.ok("!")
    for service in services:
        client.resume(f"vAttach;{service.pid:x}")
    assert len(client.threads()) == 2

    client.breakpoint("handle")
    client.send("vCont;c")
    services[0].ask("2", "answer 4\n")
    services[1].send("3")

    assert client.wait().thread.startswith(f"p{services[1].pid:x}.")
    for service in services:
        client.ok(f"D;{service.pid:x}")
    services[1].stdout.expect("answer 9\n")
    assert [service.finish() for service in services] == [0, 0]


@linux_only
@pytest.mark.travels(full=True)
def test_a_system_call_is_caught_on_entry_and_return(gdb):
    gdb.launch("calls")
    gdb.command("catch syscall write")

    assert [gdb.resume().reason for _ in range(3)] == ["syscall-entry", "syscall-return", "exited"]


@linux_only
def test_a_plain_continue_is_of_the_process_that_hc_names(backend):
    client = backend.connect(backend.launch("forker", "fork"), features="fork-events+")
    client.status()
    fork = client.resume()
    pc = client.pc(fork.thread)

    client.ok(f"Hc{fork.fields['fork']}")

    assert client.resume("c").text.startswith("W05")
    assert client.pc(fork.thread) == pc
