"""rspd-link, from the cable to the breakpoint, and each way in which that can fail."""

import os
import socket
import sys
import time
import types

import pytest
from harness import TIMEOUT, Dap, Server, frame, tool
from harness.linking import LINK, start_link, start_server, tcp_link, token_file, what_the_user_sees
from harness.usbmuxd import Usbmuxd

pytestmark = pytest.mark.backends("native")

PHONE, TABLET = "00008030-001A2B3C0E41802E", "4b1d9f0c2e7a4c58b6d3a1f09e8c7b6a5d4e3f21"
PORT = 1234


@pytest.fixture
def usbmuxd(backend):
    return backend.own(Usbmuxd(backend.folder / "usbmuxd"))


def phone_with(backend, usbmuxd, program, *args):
    """A device on which rspd, with a token, has launched the program."""
    server = start_server(backend, program, *args, options=["--token-file", token_file(backend)])
    server.device = usbmuxd.plug(PHONE, {PORT: server.port})
    return server


def usb_link(backend, usbmuxd, server, *options):
    return start_link(backend, server, "--token-file", token_file(backend), *options, PORT, env=usbmuxd.env)


def debug_calls(debugger, whole=True):
    """A session with calls.c, from its launch stop."""
    program = debugger.program
    assert debugger.run_to("outer").function == "outer"
    assert debugger.value("n") == 5
    assert debugger.run_to("inner").function == "inner"
    assert debugger.backtrace() == ["inner", "outer", "main"]
    assert debugger.finish().function == "outer"
    if whole:
        assert debugger.value("add(20, 3)") == 23
        watchpoint = debugger.watch("result")
        assert debugger.resume().reason == "watchpoint" and debugger.value("result") == 17
        debugger.unwatch(watchpoint)
        assert debugger.run_to(f"calls.c:{program.line('call outer') + 1}").function == "main"
    assert debugger.resume().status == 42


def test_list(backend, usbmuxd):
    usbmuxd.plug(PHONE)
    usbmuxd.plug(TABLET, connection_type="Network")
    link = backend.spawn(LINK, "--list", env=usbmuxd.env)
    assert link.wait() == 0
    assert sorted(link.stdout.all().splitlines()) == [f"{PHONE}\tUSB", f"{TABLET}\tnetwork"]


@pytest.mark.backends("native", "model")
@pytest.mark.parametrize("opt", ["-O0", "-O2"])
def test_gdb_on_stdio(backend, usbmuxd, gdb, opt):
    gdb.program = phone_with(backend, usbmuxd, backend.build("calls", opt=opt)).program
    gdb.command(f"python import os; os.environ.update({usbmuxd.env})")
    gdb.open(f"| {LINK} --token-file {backend.folder}/token {PORT}")
    debug_calls(gdb)


@pytest.mark.backends("model-arm64")
@pytest.mark.parametrize("opt", ["-O0", "-O2"])
def test_gdb_with_no_file_steps_and_has_conditions_judged_on_the_device(backend, usbmuxd, gdb, opt):
    program = backend.build("counter", opt=opt)
    gdb.connect(usb_link(backend, usbmuxd, phone_with(backend, usbmuxd, program)))
    number = gdb.break_at("tick", condition="i == 900")
    with gdb.wire() as wire:
        assert (gdb.resume().function, gdb.value("i")) == ("tick", 900)
    assert len(wire.stop_replies) < 10
    gdb.delete(number)
    assert gdb.finish().function == "main"
    assert "tick" in {gdb.step().function for _ in range(3)}
    assert gdb.value("i") == 901
    assert "main" in {gdb.next().function for _ in range(2)}


@pytest.mark.backends("model-arm64")
@pytest.mark.parametrize("opt", ["-O0", "-O2"])
def test_a_pending_breakpoint_in_a_library(backend, usbmuxd, debugger, opt):
    library = backend.build("relay", opt=opt, shared=True)
    debugger.connect(usb_link(backend, usbmuxd, phone_with(backend, usbmuxd, "many_libraries", library.path)))
    assert debugger.run_to("relay").function == "relay"
    assert debugger.backtrace() == ["relay", "main"]


@pytest.mark.backends("native", "model-arm64")
@pytest.mark.parametrize("opt", ["-O0", "-O2"])
def test_lldb_through_a_listening_link(backend, usbmuxd, lldb, opt):
    lldb.connect(usb_link(backend, usbmuxd, phone_with(backend, usbmuxd, backend.build("calls", opt=opt))))
    debug_calls(lldb)


@pytest.mark.backends("model-arm64")
def test_an_editor_through_a_listening_link(backend, usbmuxd):
    link = usb_link(backend, usbmuxd, phone_with(backend, usbmuxd, "calls"))
    editor = backend.own(Dap([tool("lldb-dap")]))
    editor.request("initialize", adapterID="lldb-dap", linesStartAt1=True)
    attach = editor.send("attach", {"program": str(link.program), "gdb-remote-port": link.port})
    editor.event("initialized")
    editor.request("setFunctionBreakpoints", breakpoints=[{"name": "inner"}])
    editor.request("configurationDone")
    editor.response(attach)
    thread = editor.event("stopped")["threadId"]
    frames = editor.request("stackTrace", threadId=thread)["stackFrames"]
    assert [frame["name"] for frame in frames[:3]] == ["inner", "outer", "main"]
    assert editor.request("evaluate", expression="n", frameId=frames[0]["id"], context="watch")["result"] == "6"
    editor.request("next", threadId=thread)
    editor.event("stopped")
    assert editor.request("stackTrace", threadId=thread)["stackFrames"][0]["line"] == frames[0]["line"] + 1


@pytest.mark.backends("model-arm64")
def test_the_real_iproxy(backend, usbmuxd, debugger):
    server = start_server(backend, "calls")
    usbmuxd.plug(PHONE, {PORT: server.port})
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    iproxy = backend.spawn("stdbuf", "-oL", tool("iproxy"), f"{port}:{PORT}", env=usbmuxd.env)
    iproxy.stdout.expect("waiting for connection")
    debugger.connect(types.SimpleNamespace(port=port, program=server.program))
    debug_calls(debugger, whole=False)


def test_a_udid_chooses_the_device_and_its_cable(backend, usbmuxd):
    usbmuxd.plug(TABLET)
    usbmuxd.plug(PHONE, connection_type="Network")
    server = phone_with(backend, usbmuxd, "calls")
    link = usb_link(backend, usbmuxd, server, "--udid", PHONE.lower().replace("-", ""))
    assert backend.connect(link).status().kind == "T"


def arrange_failure(backend, usbmuxd, failure):
    """Returns the link's options."""
    if failure == "no usbmuxd":
        usbmuxd.env["USBMUXD_SOCKET_ADDRESS"] += ".absent"
    if failure in ("several devices", "nothing listening", "other device"):
        usbmuxd.plug(PHONE)
    if failure == "several devices":
        usbmuxd.plug(TABLET)
    if failure in ("wrong token", "no token"):
        phone_with(backend, usbmuxd, "calls")
    if failure == "wrong token":
        return ["--token-file", str(token_file(backend, "guess", name="wrong"))]
    return ["--udid", TABLET] if failure == "other device" else []


FAILURES = {
    "no usbmuxd": ["cannot reach usbmuxd", "start usbmuxd"],
    "no device": ["no device is attached", "plug in"],
    "other device": [f"no device with the UDID {TABLET}", f"attached: {PHONE}"],
    "several devices": ["several devices", "--udid", PHONE, TABLET],
    "nothing listening": [f"nothing is listening on port {PORT}", "start rspd"],
    "no token": ["needs a token", "--token-file"],
    "wrong token": ["wrong token", "fresh copy"],
}


@pytest.mark.parametrize("failure", FAILURES)
def test_gdb_shows_why_the_link_failed(backend, usbmuxd, failure):
    command = " ".join([str(LINK), *arrange_failure(backend, usbmuxd, failure), str(PORT)])
    seen = what_the_user_sees(backend, "gdb", f"| {command}", usbmuxd.env)
    assert [words for words in FAILURES[failure] if words not in seen] == []


@pytest.mark.parametrize("failure", ["no device", "several devices", "nothing listening", "wrong token"])
def test_lldb_shows_why_the_link_failed(backend, usbmuxd, failure):
    link = start_link(backend, None, *arrange_failure(backend, usbmuxd, failure), PORT, env=usbmuxd.env)
    seen = what_the_user_sees(backend, "lldb", link.port)
    assert [words for words in FAILURES[failure] if words not in seen] == []
    assert link.running


def test_a_failure_needs_no_debugger_to_be_told(backend, usbmuxd):
    link = backend.spawn(LINK, PORT, env=usbmuxd.env)
    assert link.wait() == 1 and "no device is attached" in link.stderr.all() and link.stdout.all() == ""


def test_nothing_listens_over_tcp(backend):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        link = backend.spawn(LINK, "--tcp", "127.0.0.1", closed.getsockname()[1])
        assert link.wait() == 1 and "nothing is listening on port" in link.stderr.all()


@pytest.mark.parametrize(
    "arguments", [[], ["0"], ["70000"], ["1", "2"], ["--bogus", "1"], ["--tcp"], ["--tcp", "host:1", "1"]], ids=str
)
def test_bad_usage(backend, arguments):
    link = backend.spawn(LINK, *arguments)
    assert link.wait() == 2 and "--help" in link.stderr.all()


def last_words(debugger):
    if debugger.name == "lldb":
        return debugger.output("connect again")
    deadline = time.monotonic() + TIMEOUT
    while "Remote connection closed" not in debugger.console and time.monotonic() < deadline:
        debugger.mi("-list-features")
    return debugger.console


@pytest.mark.backends("native", "model-arm64")
def test_after_the_cable_is_pulled_a_new_client_picks_up_the_process(backend, usbmuxd, debugger, new_debugger):
    service = backend.service("service")
    server = backend.start("--token-file", token_file(backend), "127.0.0.1:0", "--attach", service.pid).listening()
    server.program = service.program
    device = usbmuxd.plug(PHONE, {PORT: server.port})
    link = usb_link(backend, usbmuxd, server)
    debugger.connect(link)
    debugger.break_at("slow_call")
    debugger.go()
    service.ask("2", "answer 4")

    usbmuxd.unplug(device)
    assert "the cable was pulled" in last_words(debugger)
    service.ask("3", "answer 9")

    usbmuxd.plug(PHONE, {PORT: server.port})
    second = new_debugger(debugger.name)
    second.connect(link)
    assert second.value("last_request") == 3
    second.detach()
    assert service.finish() == 0


def test_a_client_that_comes_before_the_device_waits_for_it(backend, usbmuxd):
    server = start_server(backend, "calls")
    client = backend.connect(start_link(backend, server, PORT, env=usbmuxd.env), None)
    client.send("?")
    client.write(b"-")
    with usbmuxd.changed:
        assert usbmuxd.changed.wait_for(lambda: len(usbmuxd.requests) > 2, TIMEOUT)
    usbmuxd.plug(PHONE, {PORT: server.port})
    assert client.wait().kind == "T"
    assert client.request("vMustReplyEmpty") == ""


def test_a_link_does_not_show_its_token_to_a_device_that_takes_the_first_ones_place(backend, usbmuxd):
    server = phone_with(backend, usbmuxd, "calls")
    link = usb_link(backend, usbmuxd, server)
    usbmuxd.unplug(server.device)
    usbmuxd.plug(TABLET, {PORT: server.port})
    assert f"no device with the UDID {PHONE}" in backend.connect(link, None).request("?")


def test_both_ends_notice_a_link_that_has_gone_silent(backend, usbmuxd):
    server = start_server(backend, "calls", options=["--once"])
    device = usbmuxd.plug(PHONE, {PORT: server.port})
    link = start_link(backend, server, "--heartbeat", 200, PORT, env=usbmuxd.env)
    client = backend.connect(link)
    usbmuxd.freeze(device)
    client.until_closed()
    link.stderr.find("stopped answering the heartbeat")
    server.wait()


def test_beats_keep_an_idle_client_and_never_reach_it(backend):
    server = start_server(backend, "calls")
    client = backend.connect(tcp_link(backend, server, "--heartbeat", 200))
    client.socket.settimeout(2)  # ten beats
    with pytest.raises(TimeoutError):
        client.read_byte()
    client.socket.settimeout(TIMEOUT)
    assert client.status().kind == "T"


def test_the_token_takes_over_from_a_half_open_connection_only(backend, usbmuxd):
    server = phone_with(backend, usbmuxd, "calls")
    first = backend.connect(usb_link(backend, usbmuxd, server))
    thread = first.status().thread
    second = backend.connect(usb_link(backend, usbmuxd, server), None)
    assert "another client is already connected" in second.request("qSupported")

    usbmuxd.freeze(server.device)
    assert backend.connect(usb_link(backend, usbmuxd, server)).status().thread == thread


def test_a_link_lends_its_token_to_no_web_page(backend, usbmuxd):
    link = usb_link(backend, usbmuxd, phone_with(backend, usbmuxd, "calls"))
    browser = backend.connect(link, None)
    browser.write(b"POST / HTTP/1.1\r\n\r\n" + frame("k"))
    assert browser.until_closed() == b""
    assert all(request["MessageType"] != "Connect" for request in usbmuxd.requests)


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_a_link_lends_its_token_to_no_other_host(backend):
    isolated = ["unshare", "--user", "--map-current-user", "--net", LINK, "--tcp", "127.0.0.1"]
    link = backend.spawn(*isolated, "--token-file", token_file(backend), "--listen", "*:0", PORT)
    assert link.wait() == 1 and "must not lend it" in link.stderr.all()


ANOTHER_USER = """
import os, socket, sys
os.setuid(65534)
connection = socket.socket()
connection.connect(("127.0.0.1", int(sys.argv[1])))
connection.sendall(b"$k#6b")
if sys.argv[2] == "stays":
    print(connection.recv(1000))
"""


@pytest.mark.parametrize("manner", ["stays", "leaves"])
def test_a_link_lends_its_token_to_no_other_user(backend, usbmuxd, manner):
    link = usb_link(backend, usbmuxd, phone_with(backend, usbmuxd, "calls"))
    as_root = [] if os.geteuid() == 0 else ["sudo", "-n"]
    other = backend.spawn(*as_root, sys.executable, "-c", ANOTHER_USER, link.port, manner)
    assert other.wait() == 0
    link.stderr.find("serves only its own user")
    assert manner == "leaves" or "serves only its own user" in other.stdout.all()
    assert backend.connect(link).status().kind == "T"


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_another_server_is_relayed_to_as_it_is(backend, gdb):
    server = backend.own(Server([tool("gdbserver"), "127.0.0.1:0", backend.build("calls")])).listening()
    server.program = backend.build("calls")
    gdb.connect(tcp_link(backend, server))
    debug_calls(gdb, whole=False)


def test_a_script_that_closes_its_pipe_still_gets_the_replies(backend):
    link = backend.spawn(LINK, "--tcp", "127.0.0.1", start_server(backend, "calls").port)
    link.popen.stdin.write(frame("vMustReplyEmpty") + b"+" + frame("QStartNoAckMode"))
    link.close_input()
    assert link.wait() == 0 and link.stdout.all() == "+$#00+$OK#9a"
