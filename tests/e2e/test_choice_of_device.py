"""Which of usbmuxd's devices rspd-link dials, and what it says when usbmuxd will not tell."""

import pytest
from harness.linking import LINK, start_link, start_server
from harness.usbmuxd import BAD_COMMAND, BAD_DEVICE, REFUSED, Usbmuxd

pytestmark = pytest.mark.backends("native")

PHONE, TABLET, OTHER = "1" * 40, "2" * 40, "3" * 40
PORT = 1234


@pytest.fixture
def usbmuxd(backend):
    return backend.own(Usbmuxd(backend.folder / "usbmuxd"))


def dialled(usbmuxd):
    return [request["DeviceID"] for request in usbmuxd.requests if request["MessageType"] == "Connect"]


@pytest.mark.parametrize("result", [BAD_COMMAND, BAD_DEVICE, REFUSED])
@pytest.mark.parametrize("argument", ["--list", PORT])
def test_a_usbmuxd_that_refuses_is_named_as_the_cause(backend, usbmuxd, result, argument):
    usbmuxd.refusal = result
    link = backend.spawn(LINK, argument, env=usbmuxd.env)
    assert link.wait() == 1 and f"usbmuxd refused to list its devices (result {result})" in link.stderr.all()


def test_the_cable_is_preferred_to_other_devices_on_wifi(backend, usbmuxd):
    server = start_server(backend, "calls")
    usbmuxd.plug(TABLET, connection_type="Network")
    phone = usbmuxd.plug(PHONE, {PORT: server.port})
    usbmuxd.plug(OTHER, connection_type="Network")

    assert backend.connect(start_link(backend, server, PORT, env=usbmuxd.env)).status().kind == "T"
    assert dialled(usbmuxd) == [phone.number]


@pytest.mark.parametrize("is_alone", [True, False])
def test_a_device_on_wifi_is_dialled_if_it_is_alone_or_named(backend, usbmuxd, is_alone):
    server = start_server(backend, "calls")
    usbmuxd.plug(TABLET, {PORT: server.port}, connection_type="Network")
    if not is_alone:
        usbmuxd.plug(PHONE)
    link = start_link(backend, server, *[] if is_alone else ["--udid", TABLET], PORT, env=usbmuxd.env)

    assert backend.connect(link).status().kind == "T"
    link.stderr.expect(f"{TABLET} is on no cable, so it is reached over Wi-Fi")


def test_only_cabled_devices_are_offered_as_the_choice(backend, usbmuxd):
    usbmuxd.plug(PHONE)
    usbmuxd.plug(TABLET)
    usbmuxd.plug(OTHER, connection_type="Network")
    link = backend.spawn(LINK, PORT, env=usbmuxd.env)
    assert link.wait() == 1 and link.stderr.all().endswith(f"choose one with --udid: {PHONE}, {TABLET}\n")
