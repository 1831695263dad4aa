"""What today's arm64 systems add: tags in pointers, large watchpoints, and apps that ask to be hardened."""

import pytest

pytestmark = [pytest.mark.backends("model-arm64", "darwin"), pytest.mark.needs("arm64")]


@pytest.mark.parametrize("tag", [0, 0x5A, 0x33])
def test_a_store_through_a_tagged_pointer_hits_a_watchpoint_with_any_tag(backend, tag):
    client, _ = backend.client("tagged", 0x5A)
    address = client.address("block") + 40 * 4 + (tag << 56)
    client.ok(f"Z2,{address:x},4")

    assert int(client.resume().fields["watch"], 16) == address


def test_a_debugger_watches_a_whole_array_with_one_slot(debugger):
    debugger.launch("tagged")
    debugger.watch("block")

    assert debugger.resume().reason == "watchpoint"
    assert debugger.value("block[40]") == 7


@pytest.mark.backends("model-arm64")
@pytest.mark.parametrize("kernel", [11417, 12377])
def test_an_app_with_enhanced_security_is_refused_where_it_would_kill_rspd(backend, kernel):
    backend.env.update(XNU_KERNEL=kernel, XNU_WITHHOLD="set-exception-port,thread-set-state")
    service = backend.service("service", traits=["enhanced-security"])
    client = backend.connect(backend.serve(), "lldb")

    reply = client.request(f"vAttach;{service.pid:x}")

    if kernel == 12377:
        assert "Enhanced Security" in bytes.fromhex(reply.partition(";")[2]).decode()
    else:
        client.detach()
    service.ask("4", "answer 16\n")


def test_a_kill_for_an_invalid_signature_is_named(backend):
    """x86-64 programs need no signature."""
    client, _ = backend.client("invalid_signature")

    assert client.resume().text.startswith("X09")
    assert "invalid code signature" in client.output
