"""All that the last release offered still works. That release, built from the project's history, is the judge."""

import json
import re

import pytest
from harness import BUILD, RSPD, Server, is_error, pairs
from harness.linking import LINK, SECRET, start_server, token_file

RELEASED = BUILD / "released/build"
SERVERS = {"released": RELEASED / "rspd", "present": RSPD}
LINKS = {"released": RELEASED / "rspd-link", "present": LINK}

pytestmark = [
    pytest.mark.backends("native"),
    pytest.mark.needs("host"),
    pytest.mark.skipif(not RELEASED.exists(), reason="the project's history is not here to build the release from"),
]


def with_each_server(backend, action):
    """What `action()` gives with the released server, and with the present one."""
    results = []
    for backend.rspd in SERVERS.values():
        results.append(action())
    return results


def serving_flags(backend):
    log = backend.folder / "log"
    return [
        *(f"{flag} 127.0.0.1:0" for flag in SWITCHES.split()),
        *(f"{flag}{joint}{value} :0" for flag, value in VALUES.items() for joint in (" ", "=")[: 1 + (flag[1] == "-")]),
        *(f"{flag} {log} localhost:0" for flag in ("--log", "--log-file", "-l")),
        f"--token-file {token_file(backend)} :0",
        ":0 --once --linger 3",
        "gdbserver :0",
    ]


SWITCHES = """--compress --keep-aslr --log-packets --multi --once --disable-aslr --native-regs -r --setsid -S
    --unmask-signals -U --disable-randomization --no-disable-randomization --no-startup-with-shell"""
VALUES = {
    "--allow": "127.0.0.0/8",
    "--linger": 7,
    "--launch": "auto",
    "-x": "posix_spawn",
    "--log-channels": "packets",
    "--log-flags": "0x8",
    "-f": "0x8",
}


def test_every_released_flag_still_serves(backend):
    def serve(line):
        server = backend.start(*line.split()).listening()
        client = backend.connect(server, dialect=None)
        return is_error(client.request("qSupported")), server.stop()

    for line in serving_flags(backend):
        released, present = with_each_server(backend, lambda line=line: serve(line))
        assert present == released, line


@pytest.mark.parametrize(
    "line",
    [
        "--help",
        "-h",
        "--version",
        "-V",
        "",
        "--no-such-flag :0",
        "--linger soon :0",
        "--once=yes :0",
        ":0 /no/such/program",
        ":0 --attach 2147483646",
        ":0 -a no-such-name",
        ":0 --attach=no-such-name",
        "--attach :0 2147483646",
        ":0 --attach 1 --waitfor name",
        "--fd 99",
        "--launchd no-such-job",
        "--reverse-connect unix:/no/such/socket",
        "-R unix:/no/such/socket",
        "--wrapper env X=1 -- :0 /no/such/program --help",
        "--pipe 1 --named-pipe /dev/null -P /dev/null -w name --version",
        "backtrace",
        "backtrace --json 2147483646",
        "crash -- /no/such/program",
        "crash --json --output /dev/null -- /bin/false",
        "crash --attach 2147483646",
        "check-unwind --json --list-unchecked /bin/true",
        "check-unwind --arch armv7 /bin/true",
        "elf-view --dsym /dev/null --arch arm64 --address-bits 47 /bin/true -o /dev/null",
        "elf-view /bin/true --output /dev/null",
        "doctor",
    ],
)
def test_a_command_line_ends_with_the_released_status(backend, line):
    released, present = with_each_server(backend, lambda: backend.run(*line.split())[0])

    assert present == released


@pytest.mark.parametrize("program", ["rspd", "rspd-link"])
def test_the_help_still_names_every_released_flag(backend, program):
    released, present = (
        set(re.findall(r"--[a-z-]+", backend.spawn(folder / program, "--help").stdout.all()))
        for folder in (RELEASED, BUILD)
    )

    assert released and released <= present


def test_monitor_commands_answer_as_released(backend):
    commands = ["bt", "bt all", "catch on", "catch off", "condition tick $arg1 == 5 && $hits > 1", "condition"]
    commands += ["condition list", "condition clear tick", "condition clear", "error", "libraries", "set debug 1"]
    commands += ["set debug 0", "set remote-debug 1", "set remote-debug 0", "set debug-format all"]
    commands += ["set debug-format none", "condition tick 1 +"]

    def converse():
        client, thread = backend.client("counter")
        tid = str(int(thread.rpartition(".")[2], 16))
        answers = [client.monitor(command) for command in commands]
        listed = set(re.findall(r"^  (\S+)", client.monitor("help")[1], re.MULTILINE))
        client.monitor("exit")
        assert client.server.wait() == 0
        return [(reply, text.replace(tid, "TID")) for reply, text in answers], listed

    (released, released_list), (present, present_list) = with_each_server(backend, converse)

    assert released_list <= present_list
    for command, (old_reply, old_text), (reply, text) in zip(commands, released, present, strict=True):
        assert reply == old_reply, command
        assert set(old_text.splitlines()) <= set(text.splitlines()), command


def fields(value, path=""):
    """Each place in a JSON document, with the type of what is there."""
    found = {(path, type(value).__name__)}
    children = (
        value.items()
        if isinstance(value, dict)
        else [("[]", item) for item in value or []]
        if isinstance(value, list)
        else []
    )
    for name, child in children:
        found |= fields(child, f"{path}.{name}")
    return found


def stacks(report):
    keys = ("symbol", "offset", "module", "method", "signal_frame")
    return [
        ([[frame.get(key) for key in keys] for frame in thread["frames"]], thread["end"])
        for thread in report["threads"]
    ]


def assert_keeps_released_frames(released, present):
    """A frame that had no name may have gained one."""
    for (old_frames, old_end), (frames, end) in zip(stacks(released), stacks(present), strict=True):
        assert end == old_end
        for old, new in zip(old_frames, frames, strict=True):
            assert new == old if old[0] else new[2:] == old[2:]


def test_a_crash_report_has_the_released_fields(backend):
    program = backend.build("crashes")

    released, present = with_each_server(
        backend, lambda: json.loads(backend.run("crash", "--json", "--", program, "handler")[1])
    )

    assert {field for field in fields(released) if field[1] != "NoneType"} <= fields(present)
    assert (present["signal"], present["registers"].keys()) == (released["signal"], released["registers"].keys())
    assert_keeps_released_frames(released, present)


def test_a_backtrace_has_the_released_fields(backend):
    service = backend.service("parked", 2, 3)

    released, present = with_each_server(
        backend, lambda: json.loads(backend.run("backtrace", "--json", service.pid)[1])
    )

    assert {field for field in fields(released) if field[1] != "NoneType"} <= fields(present)
    assert [thread["tid"] for thread in present["threads"]] == [thread["tid"] for thread in released["threads"]]


def test_check_unwind_has_the_released_fields(backend):
    program = backend.build("wrong_table")

    released, present = with_each_server(backend, lambda: json.loads(backend.run("check-unwind", "--json", program)[1]))

    assert released["findings"] and fields(released) <= fields(present)
    assert [found["address"] for found in present["findings"]] == [found["address"] for found in released["findings"]]


@pytest.mark.parametrize("dialect", ["gdb", "lldb"])
def test_the_handshake_offers_all_that_it_did(backend, dialect):
    def greet():
        client, _ = backend.client("counter", dialect=dialect)
        actions = set(client.request("vCont?").split(";"))
        keys = {(packet, key) for packet in ("qHostInfo", "qProcessInfo") for key in pairs(client.request(packet))}
        other_names = re.findall(r'(?:altname|generic)="(\w+)"', client.transfer("features", "target.xml").decode())
        registers = {*client.registers, *other_names}
        # The stack bytes that a stop reply sent ahead went stale in lldb's cache, and it does without them.
        stop_fields = set(client.status().fields) - {"memory"}
        return set(client.features.items()), actions, keys, registers, stop_fields

    for released, present in zip(*with_each_server(backend, greet), strict=True):
        assert list(released - present) == []


@pytest.mark.parametrize(("link_age", "server_age"), [("released", "present"), ("present", "released")])
def test_either_link_works_with_either_server(backend, debugger, link_age, server_age):
    backend.rspd = SERVERS[server_age]
    token = token_file(backend, f"\ufeff{SECRET.upper()}\r\n")
    log = backend.folder / "packets"
    server = start_server(backend, "calls", options=["--token-file", token, "--log", log, "--log-packets"])
    flags = ["--tcp", "127.0.0.1", "--token-file", token, "--heartbeat", 1000, "--listen", "127.0.0.1:0", server.port]
    link = backend.own(Server([LINKS[link_age], *flags])).listening()

    debugger.connect(link, server.program)
    debugger.run_to("inner")

    assert debugger.backtrace() == ["inner", "outer", "main"]
    assert debugger.finish().function == "outer"
    assert debugger.value("add(20, 3)") == 23
    assert debugger.resume().status == 42
    server.wait()
    assert "vRspdFetch" in log.read_text(errors="replace"), "the link only relayed"
