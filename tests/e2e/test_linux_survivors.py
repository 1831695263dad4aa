"""No process runs on with rspd's changes in it and nobody to answer for them."""

import re
import signal

import pytest
from harness import scaled, until

pytestmark = pytest.mark.backends("linux")
FALSE = ";X3,220027"


@pytest.fixture
def service(backend):
    return backend.service("linux_survivors")


@pytest.mark.parametrize(("ending", "rounds"), [("exit", scaled(20, 500)), ("exec", scaled(20, 500)), ("share", 1)])
def test_children_outlive_a_parent_that_ends_as_they_are_made(backend, service, ending, rounds):
    for _ in range(rounds):
        victim = int(service.ask(ending, r"victim (\d+)\n")[1])
        server = backend.serve("--attach", victim)
        server.program = service.program
        client = backend.connect(server)
        client.ok("QPassSignals:14;1e")
        client.breakpoint("visit", options=FALSE)
        backend.machine.kill(victim, signal.SIGUSR1)

        while client.resume().kind == "T":
            pass

        assert service.stdout.expect(r"(\d+) died\n")[1] == "0"
        backend.disown(client)
        backend.disown(server)


def pass_library_function(backend, service):
    """It reaches its data by distance, from too far away for a copy to do the same without borrowing a register."""
    server = backend.attach(service)
    client = backend.connect(server)
    pointer_size = 4 if "r0" in client.registers else 8
    address = client.read_int(client.address("library_function"), pointer_size)
    client.monitor("set patching off")
    client.ok("QPassSignals:14")
    assert client.monitor(f"condition {address:#x} 0")[0] == "OK"
    return server, client


@pytest.mark.parametrize("attempt", range(scaled(3, 100)))
def test_a_crash_of_rspd_takes_running_threads_out_of_its_copies(backend, service, attempt):
    server, client = pass_library_function(backend, service)
    service.send("spin")

    def has_hits():
        client.send("vCont;c")
        client.interrupt()
        return int(re.search(r"(\d+) hits", client.monitor("condition")[1])[1]) > attempt

    until(has_hits, "the threads never reached the function")
    client.send("vCont;c")
    service.ask("replace", "0 died\n")

    server.signal(signal.SIGABRT)

    assert server.wait() == -signal.SIGABRT
    backend.disown(server)
    service.ask("discard", "10 right\n")
    assert service.finish() == 0


def test_a_crash_of_rspd_inside_malloc_lets_the_program_go_at_once(backend, service):
    server = backend.attach(service, env={"LD_PRELOAD": backend.build("linux_locked_heap", shared=True).path})
    client = backend.connect(server)
    client.breakpoint("visit")

    server.signal(signal.SIGURG)

    assert server.wait() == -signal.SIGABRT
    backend.disown(server)
    assert service.finish() == 0


def test_a_copy_is_not_run_after_the_program_has_discarded_its_page(backend, service):
    _, client = pass_library_function(backend, service)
    client.send("vCont;c")

    service.ask("discard", "10 right\n")

    assert service.finish() == 0


def test_a_child_gets_no_trap_where_the_program_has_replaced_the_code(backend, service):
    client = backend.connect(backend.attach(service), features="fork-events+")
    code = client.breakpoint("code")
    service.send("replace")

    child = client.resume().fields["fork"]

    client.ok(f"Hg{child}")
    assert client.read(code, 4) == b"\x11" * 4
    client.ok("QPassSignals:14")
    assert client.resume().text.startswith("W00")


@pytest.mark.parametrize("is_shown", [False, True])
def test_a_fork_holds_a_program_whose_client_is_lost_only_if_the_user_saw_it(backend, service, is_shown):
    server = backend.attach(service)
    client = backend.connect(server, features="fork-events+")
    service.send("replace")
    assert "fork" in client.resume().fields
    if is_shown:
        client.threads()

    client.close()

    if is_shown:
        assert len(backend.connect(server).threads()) == 2
        server.signal(signal.SIGTERM)
    service.stdout.expect("0 died\n")
    assert service.finish() == 0


@pytest.mark.needs("system")
def test_a_child_made_by_an_expression_is_let_go(lldb):
    lldb.launch("linux_spawning_helper")

    assert lldb.value("helper()") == 4
    assert lldb.resume().status == 0
