"""rspd goes on when the kernel holds something up for good. Only the model can be made to."""

import pytest
from harness import is_error

pytestmark = [pytest.mark.backends("model"), pytest.mark.heavy]


@pytest.mark.seeds
@pytest.mark.parametrize("stuck", ["main", "worker"])
def test_a_stuck_thread_holds_up_no_attach_interrupt_or_detach(backend, stuck):
    service = backend.service("stuck", stuck)
    client = backend.connect(backend.attach(service), "lldb")
    client.status()
    client.send("vCont;c")
    client.interrupt()
    assert all(client.pc(thread) for thread in client.threads())

    client.detach()

    service.ask("", "free\n")
    assert service.finish() == 0


def test_a_process_whose_only_thread_is_stuck_is_shown_and_let_go_when_it_wakes(backend):
    service = backend.service("stuck", "alone")
    client = backend.connect(backend.attach(service), "lldb")
    assert client.pc(client.status().thread)

    client.send("D")
    service.ask("", "free\n")

    assert client.receive() == "OK" and service.finish() == 0


def test_memory_of_a_file_whose_server_is_dead_is_an_error(backend):
    plugin = backend.build("plugin", shared=True)
    backend.env["XNU_HUNG_FILE"] = plugin
    client, thread = backend.client("loader", plugin, dialect="lldb")
    client.run_to("loaded")
    entry = client.register({"arm64": "x0", "armv7": "r0", "x86_64": "rdi"}[backend.cpu], thread) & ~1

    assert is_error(client.request(f"m{entry:x},4")) and is_error(client.request(f"M{entry:x},1:00"))
    assert client.read_int(client.address("main"))
    assert client.resume().kind == "W"


def test_an_authorisation_dialog_that_nobody_answers_is_named(backend):
    service = backend.service("service", traits=["needs-dialog"])
    client = backend.connect(backend.serve(), "lldb")

    reply = client.request(f"vAttach;{service.pid:x}")

    assert "DevToolsSecurity" in bytes.fromhex(reply.partition(";")[2]).decode()
    service.ask("4", "answer 16\n")
