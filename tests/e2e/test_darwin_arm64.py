"""What today's arm64 systems add: tags in pointers, large watchpoints, and code signing."""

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


def test_a_kill_for_an_invalid_signature_is_named(backend):
    """x86-64 programs need no signature."""
    client, _ = backend.client("invalid_signature")

    assert client.resume().text.startswith("X09")
    assert "invalid code signature" in client.output
