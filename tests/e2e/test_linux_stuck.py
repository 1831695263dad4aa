"""A thread that cannot be stopped is shown as such, and holds up nothing else."""

import json
import signal

import pytest
from test_hits_once import instructions_of, set_false_condition

pytestmark = pytest.mark.backends("linux")
STUCK = "cannot be stopped: uninterruptible sleep (D)"


def assert_unharmed(service):
    service.ask("11", "answer 121\n")
    assert service.finish() == 0


@pytest.fixture
def service(backend):
    return backend.service("linux_unstoppable")


def test_a_backtrace_has_the_other_stacks_and_lets_go(backend, service):
    service.ask("hang", "hung\n")

    status, output, _ = backend.run("backtrace", "--json", service.pid)

    healthy, stuck = json.loads(output)["threads"]
    assert status == 0
    assert "main" in [frame["symbol"] for frame in healthy["frames"]]
    assert STUCK in stuck["end"] and "clone" in stuck["frames"][0]["symbol"]
    assert_unharmed(service)


def test_a_debugger_is_shown_the_thread_and_has_it_back_when_it_wakes(backend, debugger, service):
    service.ask("hang", "hung\n")
    debugger.connect(backend.attach(service))

    assert STUCK in debugger.command("info threads" if debugger.name == "gdb" else "thread list")

    debugger.break_at("freed")
    service.send("free")
    assert debugger.resume().function == "freed"
    debugger.detach()
    assert_unharmed(service)


@pytest.mark.parametrize("ending", ["interrupt and detach", "lost", "SIGTERM"])
def test_conditions_and_the_end_of_a_session_go_on_without_it(backend, service, ending):
    server = backend.attach(service)
    client = backend.connect(server)
    service.send("2")
    for address in instructions_of(client, "handle"):
        set_false_condition(client, address)
    client.send("vCont;c")
    service.ask("hang", "hung\n")

    service.ask("3", "answer 9\n")

    if ending == "interrupt and detach":
        assert client.interrupt().thread.endswith(f"{service.pid:x}")
        client.detach()
    elif ending == "lost":
        client.close()
    else:
        server.signal(signal.SIGTERM)
        server.wait()
    assert_unharmed(service)
