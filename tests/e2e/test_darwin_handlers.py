"""Programs that handle Mach exceptions on a port of their own."""

import json

import pytest

pytestmark = pytest.mark.backends("mach")

SIGBUS = 10
EXC_BAD_ACCESS, EXC_SOFTWARE = "1", "5"


def attach(backend, dialect):
    service = backend.service("mach_handler")
    client = backend.connect(backend.attach(service), dialect)
    client.status()
    return service, client


def stop_at_fault(service, client, line):
    client.send("vCont;c")
    service.send(line)
    stop = client.wait()
    assert stop.fields["metype"] == EXC_BAD_ACCESS
    return stop.thread


@pytest.mark.seeds
@pytest.mark.parametrize("at_fault", [False, True], ids=["idle", "at-fault"])
def test_a_detach_gives_the_program_its_handler_back(backend, at_fault):
    service, client = attach(backend, "lldb")
    if at_fault:
        stop_at_fault(service, client, "repair")

    client.detach()

    service.ask("repair", f"repairs {1 + at_fault}\n")
    assert service.finish() == 0


@pytest.mark.seeds
def test_a_fault_that_is_passed_on_reaches_the_programs_handler(debugger):
    service = debugger.attach("mach_handler")
    debugger.go()
    service.send("repair")
    assert debugger.wait().function == "touch"
    debugger.break_at("crash")

    debugger.go()

    service.stdout.expect("repairs 1\n")
    service.ask("repair", "repairs 2\n")
    service.send("crash")
    assert debugger.wait().reason == "breakpoint"


@pytest.mark.seeds
def test_a_fault_that_the_handler_declines_stops_again_as_its_signal(backend):
    service, client = attach(backend, "lldb")
    thread = stop_at_fault(service, client, "crash")
    pc = client.pc(thread)

    stop = client.resume(f"vCont;C{SIGBUS:02x}:{thread};c")

    assert (stop.number, stop.fields.get("metype", EXC_SOFTWARE), client.pc(stop.thread)) == (SIGBUS, EXC_SOFTWARE, pc)
    assert client.resume(f"vCont;C{SIGBUS:02x}:{thread};c").text.startswith(f"X{SIGBUS:02x}")


@pytest.mark.seeds
def test_the_handler_works_while_no_client_is_there(backend):
    service, client = attach(backend, "gdb")
    client.send("vCont;c")

    client.close()

    client.server.stderr.find("the client is gone")
    service.ask("repair", "repairs 1\n")
    assert service.finish() == 0


@pytest.mark.seeds
def test_a_crash_report_is_not_of_a_fault_that_the_handler_repaired(backend):
    service = backend.service("mach_handler")
    watcher = backend.start("crash", "--json", "--attach", service.pid)
    watcher.stderr.expect("watching process")

    service.ask("repair", "repairs 1\n")
    service.send("crash")

    assert watcher.wait() == 128 + SIGBUS
    assert json.loads(watcher.stdout.all())["threads"][0]["frames"][0]["symbol"] == "crash"


@pytest.mark.heavy
@pytest.mark.parametrize("action", ["breakpoint", "step", "detach", "kill"])
def test_a_program_that_replaces_the_exception_ports_can_still_be_debugged(backend, action):
    client, thread = backend.client("darwin", "handlers", dialect="lldb")
    client.send("vCont;c")
    client.server.stdout.expect("replaced\n")
    client.interrupt()

    if action == "breakpoint":
        client.server.send("")
        assert client.run_to("ready").thread == thread
    elif action == "step":
        client.server.send("")
        assert client.step(thread).fields["reason"] == "trace"
    elif action == "detach":
        client.detach()
        client.server.close_input()
        client.server.stdout.expect("finished\n")
    else:
        assert client.request("k").startswith("X09")
