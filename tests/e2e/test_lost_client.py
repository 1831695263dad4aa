"""The program comes to no harm when the client, the link or rspd itself goes away."""

import contextlib
import signal
import threading

import pytest


def lose(debugger):
    debugger.crash()
    debugger.relay.cut()


def assert_unharmed(service):
    service.ask("11", "answer 121\n")
    service.ask("12", "answer 144\n")
    assert service.finish() == 0


def attach_with_points(backend, threads, **options):
    """A raw client of an attached service, with a breakpoint and a watchpoint set."""
    service = backend.service("service", threads)
    client = backend.connect(backend.attach(service, **options))
    client.status()
    client.breakpoint("handle")
    client.ok(f"Z2,{client.address('last_request'):x},4")
    return service, client


def run_to_handle(service, client):
    service.send("2")
    assert client.pc(client.resume().thread) == client.address("handle")


@pytest.mark.heavy
@pytest.mark.seeds
@pytest.mark.parametrize("state", ["running", "at the breakpoint"])
def test_the_client_is_killed_with_a_breakpoint_set(debugger, state):
    service = debugger.attach("service", 3)
    debugger.break_at("handle")
    debugger.go()
    debugger.relay.await_request(rb"vCont;c|c$")
    if state != "running":
        service.send("2")
        debugger.wait()

    lose(debugger)

    assert_unharmed(service)


@pytest.mark.heavy
@pytest.mark.seeds
def test_after_the_link_drops_a_new_client_takes_over(debugger, new_debugger):
    service = debugger.attach("service", 3)
    debugger.break_at("handle")
    service.send("2")
    debugger.resume()

    debugger.relay.cut()
    service.stdout.expect("answer 4\n")

    successor = new_debugger("lldb" if debugger.name == "gdb" else "gdb")
    successor.connect(debugger.server)
    assert (len(successor.threads()), successor.value("last_request")) == (3, 2)
    successor.detach()
    assert_unharmed(service)


@pytest.mark.seeds
@pytest.mark.parametrize("ending", ["SIGTERM", "SIGINT", "SIGHUP", "D", "monitor exit"])
def test_five_threads_are_at_a_breakpoint_when_the_session_ends(backend, ending):
    service, client = attach_with_points(backend, threads=5)
    run_to_handle(service, client)

    if ending == "D":
        client.detach()
    elif ending == "monitor exit":
        client.send("qRcmd," + b"exit".hex())
    else:
        client.server.signal(signal.Signals[ending])

    assert_unharmed(service)
    client.close()
    assert client.server.wait() not in (86, -signal.SIGKILL)


@pytest.mark.seeds
def test_a_debugger_detaches_from_five_threads_at_a_breakpoint(debugger):
    service = debugger.attach("service", 5)
    debugger.break_at("handle")
    service.send("2")
    debugger.resume()

    debugger.detach()

    assert_unharmed(service)


def test_a_launched_program_waits_where_it_was_for_the_next_client(backend):
    client, thread = backend.client("counter", until="tick")
    client.breakpoint("done")
    client.close()

    successor = backend.connect(client.server)

    assert successor.status().thread == thread
    assert successor.pc(thread) == successor.address("tick")
    assert successor.read_int(successor.address("ticks")) == 0
    assert successor.resume().text.startswith("W00")


def test_a_program_that_ends_with_no_client_ends_rspd(backend):
    client, _ = backend.client("service")
    client.breakpoint("handle")
    client.send("vCont;c")
    client.server.stdout.expect("ready\n")
    client.close()

    client.server.stderr.find("(?i)client")
    client.server.send("3")
    client.server.stdout.expect("answer 9\n")
    client.server.close_input()

    assert client.server.wait() == 0


def test_when_the_linger_is_over_an_attached_process_is_let_go(backend):
    service = backend.service("service")
    client = backend.connect(backend.attach(service, options=["--linger", "1"]))
    client.status()

    client.close()

    assert_unharmed(service)
    assert client.server.wait() == 0


@pytest.mark.parametrize("ending", ["linger", "SIGTERM"])
def test_a_launched_process_does_not_outlive_rspd(backend, ending):
    client, _ = backend.client("service", options=["--linger", "0"])

    client.close() if ending == "linger" else client.server.signal(signal.SIGTERM)

    client.server.wait()
    assert client.server.stdout.all() == ""


@pytest.mark.heavy
def test_the_client_is_lost_during_a_call_in_an_expression(debugger):
    service = debugger.attach("service", options=["--linger", "0"])
    service.send("2")
    debugger.run_to("handle")

    def call():
        with contextlib.suppress(AssertionError, OSError, ValueError):
            debugger.value("slow_call()")

    caller = threading.Thread(target=call)
    caller.start()
    service.stdout.expect("in call\n")
    debugger.relay.cut()
    caller.join()

    service.stdout.expect("answer 4\n")
    assert_unharmed(service)


@pytest.mark.backends("native")
@pytest.mark.parametrize("fatal", ["SIGSEGV", "SIGABRT"])
@pytest.mark.parametrize("state", ["stopped", "running"])
def test_rspds_own_crash_lets_the_program_go(backend, fatal, state):
    service, client = attach_with_points(backend, threads=3, cwd=backend.folder)
    client.server.may_crash = True
    if state == "stopped":
        run_to_handle(service, client)
    else:
        client.send("vCont;c")
        client.request("qC")  # by whose answer the threads have been resumed

    client.server.signal(signal.Signals[fatal])

    assert client.server.wait() == -signal.Signals[fatal]
    assert_unharmed(service)
