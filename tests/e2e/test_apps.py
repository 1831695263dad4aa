"""iOS apps, on the model and its stand-in for the system's launcher and watchdog."""

import json
import os
import plistlib
import re
import shlex
import signal
import struct
import subprocess

import pytest
from harness import ROOT, is_error, tool
from harness.linking import LINK, token_file
from harness.manual import block
from harness.usbmuxd import Usbmuxd

pytestmark = pytest.mark.backends("model-arm64")

ID = "com.example.MyApp"
UDID = "00008030-001A2B3C0E41802E"


def make_bundle(backend, folder, program="initializer", identifier=ID, name="My App"):
    """Returns its executable."""
    folder.mkdir(parents=True)
    info = {"CFBundleIdentifier": identifier, "CFBundleName": name, "CFBundleExecutable": folder.stem}
    (folder / "Info.plist").write_bytes(plistlib.dumps(info))
    app = backend.build(program).copy(folder / folder.stem)
    # lldb chooses its platform by LC_BUILD_VERSION.
    for_macos, for_ios = (struct.pack("<3I", 0x32, 32, platform) for platform in (1, 2))
    assert for_macos in app.path.read_bytes()
    app.path.write_bytes(app.path.read_bytes().replace(for_macos, for_ios, 1))
    return app


def install(backend, place="1111/MyApp.app", **bundle):
    backend.env |= {"XNU_OS": "ios", "XNU_APPS": backend.folder / "Application"}
    return make_bundle(backend, backend.folder / "Application" / place, **bundle)


def run(name, *args):
    return ";".join(["vRun", *(os.fsencode(word).hex() for word in (name, *args))])


def refusal(client, *words):
    reply = client.request(run(*words))
    assert is_error(reply), reply
    return bytes.fromhex(reply.partition(";")[2]).decode(errors="replace")


def started_app(server):
    return int(server.report.expect(r"pid (\d+) started as the app")[1])


class Desk:
    """A host with the app's build, and a phone on its cable."""

    def __init__(self, backend):
        self.backend, self.ports = backend, {}
        install(backend)
        self.folder = backend.folder / "host"
        self.program = make_bundle(backend, self.folder / "MyApp.app")
        self.token = token_file(backend, name=".rspd-token")
        self.usbmuxd = backend.own(Usbmuxd(backend.folder / "usbmuxd"))
        self.env = {**self.usbmuxd.env, "HOME": backend.folder, "DEBUGINFOD_URLS": ""}

    def serve(self, port, *args):
        """An rspd that cannot see the host's folder."""
        hide = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.folder]
        server = self.backend.start("--token-file", self.token, *args, wrapper=hide).listening()
        self.usbmuxd.plug(UDID, {port: server.port})
        return server

    def debug(self, line, commands):
        """Runs a line of shell that ends with a debugger and its arguments, and returns what that printed."""
        if "lldb" in line:
            words = ["-b", "-O", "settings set symbols.enable-external-lookup false"]
        else:
            words = ["-batch", "-iex", "set debug-file-directory"]
        words += [word for command in commands for word in ("-o" if "lldb" in line else "-ex", command)]
        line = re.sub(r"\b(lldb|gdb)[\w-]*", lambda name: str(tool(name[0])), line.replace("rspd-link", str(LINK)))
        shell = self.backend.spawn(
            "sh", "-c", f"{line} {shlex.join(words)}", env=self.env, cwd=self.folder, stderr=subprocess.STDOUT
        )
        assert shell.wait() == 0, shell.stdout.text
        return shell.stdout.all()


@pytest.mark.parametrize("client", ["lldb", "lldb21", "gdb-multiarch"])
@pytest.mark.parametrize("how", ["by id", "run"])
def test_a_debugger_stops_in_an_initializer_through_the_cable(backend, client, how):
    desk = Desk(backend)
    server = desk.serve(1234, ":0", *["--app", ID] * (how == "by id"))
    start = "continue" if how == "by id" else "run"
    commands = ["b prepare", "b main", start, "bt", "p is_prepared", "continue", "p is_prepared + 10", "continue"]

    seen = desk.debug(f"rspd-link --token-file ~/.rspd-token 1234 -- {client} MyApp.app/MyApp", commands)

    assert re.search(r"(?s)#0.* \S*prepare.*initializer\.c.* 0\n.*main.* 11\n.*(status = 7|code 07)", seen), seen
    assert ("home=/container" in seen) == (how == "run")
    assert started_app(server)


def sessions_of_the_manual():
    for recipe in [block("ios.md", "export RSPD"), block("ios.md", "--app com."), block("ios.md", "remote exec-file")]:
        lines = recipe.lines
        for index, line in enumerate(lines):
            if line.startswith("rspd-link"):
                before = [other for other in lines[:index] if other.startswith(("export", "sudo"))]
                typed = re.match(r"(\(.*\n)*", "".join(f"{other}\n" for other in lines[index + 1 :]))[0]
                for each in dict.fromkeys([line, line.replace("lldb", "lldb21")]):
                    yield pytest.param(before, each, re.findall(r"\) (.*)", typed), id=each.partition("-- ")[2])


@pytest.mark.parametrize(("before", "line", "typed"), sessions_of_the_manual())
def test_the_manual_leads_to_a_breakpoint_in_an_app(backend, before, line, typed):
    desk = Desk(backend)
    by_hand = [re.fullmatch(r"sudo rspd --token-file \S+ :(\d+) (.*)", text) for text in before if "sudo" in text]
    server = desk.serve(int(by_hand[0][1]), ":0", *by_hand[0][2].split()) if by_hand else desk.serve(1234, ":0")

    seen = desk.debug("; ".join([*(text for text in before if "sudo" not in text), line]), [*typed, "bt"])

    assert re.search(r"#0.*\bmain\b", seen), seen
    assert started_app(server)


@pytest.mark.parametrize("client", ["lldb", "lldb21"])
def test_the_manual_catches_an_app_that_is_opened(backend, client):
    desk = Desk(backend)
    app = backend.service(make_bundle(backend, backend.folder / "Opened/MyApp.app", "service"), later=True)
    (line,) = block("ios.md", "--waitfor").lines
    server = backend.start("--token-file", desk.token, *line.replace(":2345", ":0").split()[2:])
    server.stderr.find("waiting for a process named")

    app.start()

    desk.usbmuxd.plug(UDID, {2345: server.listening().port})
    seen = desk.debug(f"rspd-link --token-file ~/.rspd-token 2345 -- {client}", ["detach"])
    assert f"Process {app.pid} detached" in seen
    app.ask("3", "answer 9\n")


def test_the_manuals_checks_on_the_device_pass(backend):
    install(backend)
    commands = [line.removeprefix("sudo rspd ") for line in block("ios.md", "rspd doctor").lines]

    (doctor_status, doctor, _), (apps_status, apps, _) = (backend.run(command) for command in commands)

    assert (doctor_status, apps_status) == (0, 0) and ID in apps
    assert re.findall(r"^ok +(.*apps?\b.*?):", doctor, re.MULTILINE) == [
        "launching apps",
        "listing apps",
        "app watchdog",
    ]


@pytest.mark.parametrize("platform", [False, True], ids=["plain", "platform"])
def test_lldb_runs_the_installed_app_of_its_own_build(backend, lldb, platform):
    desk = Desk(backend)
    hide = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', desk.folder]
    server = backend.start("127.0.0.1:0", wrapper=hide).listening()
    if platform:
        lldb.command("platform select remote-ios")
        lldb.command(f"platform connect connect://127.0.0.1:{server.port}")
        lldb.command("settings set target.auto-install-main-executable false")
        lldb.command(f"target create {desk.program}")
    else:
        lldb.connect(server, desk.program, stopped=False)
    lldb.break_at("prepare")

    assert lldb.run("process launch -E GREETING=hello -- 'one two' three").function == "prepare"
    assert lldb.resume().status == 7
    assert "<one two><three> home=" in lldb.output("greeting=hello") and started_app(server)


def test_gdb_runs_an_app_twice(backend, gdb):
    install(backend)
    server = backend.serve()
    gdb.connect(server, stopped=False)
    gdb.command(f"set remote exec-file {ID}")
    gdb.run("starti")
    assert gdb.run_to("prepare").function == "prepare"

    gdb.run("starti")

    assert gdb.resume().status == 7 and started_app(server) != started_app(server)


def test_an_app_gets_its_arguments_and_only_the_variables_that_were_set(backend):
    install(backend)
    output = backend.folder / "output"
    output.touch(mode=0o600)
    options = ["--env", "GREETING=grüß", "--stdout-path", output]
    server = backend.serve("--app", ID, "--once", "-x", "ä b", options=options, env={"HOME": "/var/root"})

    assert backend.connect(server).resume().number == 7
    assert output.read_text() == "<--once><-x><ä b> home=/container greeting=grüß\n"
    assert output.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("style", "name", "is_app"),
    [
        ("auto", "Application/1111/MyApp.app", True),
        ("auto", "Application/1111/MyApp.app/", True),
        ("auto", "Application/1111/MyApp.app/MyApp", True),
        ("auto", "Application/1111/MyApp.app/helper", False),
        ("auto", "copy/MyApp.app/MyApp", False),
        ("BackBoard", "copy/MyApp.app/MyApp", True),
        ("frontboard", "Application/1111/MyApp.app", True),
        ("springboard", "Application/1111/MyApp.app/MyApp", True),
        ("posix", "Application/1111/MyApp.app/MyApp", False),
        ("fork", "Application/1111/MyApp.app/MyApp", False),
    ],
)
def test_the_name_and_the_style_choose_how_it_is_launched(backend, style, name, is_app):
    app = install(backend)
    app.copy(app.path.with_name("helper"))
    make_bundle(backend, backend.folder / "copy/MyApp.app")

    server = backend.serve(f"{backend.folder}/{name}", options=["-x", style])

    assert ("as the app" in server.report.find(r"pid \d+ started.*\n")[0]) == is_app
    assert backend.connect(server).resume().number == 7


def test_a_program_that_cannot_run_is_not_taken_for_a_bundle_id(backend):
    install(backend)
    (backend.folder / "a.out").touch()

    status, _, errors = backend.run(":0", "a.out", cwd=backend.folder)

    assert status == 1 and "chmod +x" in errors


@pytest.mark.parametrize("client", ["lldb", "gdb-multiarch"])
def test_the_one_command_says_that_the_device_is_locked(backend, client):
    desk = Desk(backend)
    backend.env["XNU_LAUNCHER"] = "locked"
    desk.serve(1234, ":0")

    seen = desk.debug(f"! rspd-link --token-file ~/.rspd-token 1234 -- {client} MyApp.app/MyApp", ["run"])

    assert "the device is locked; unlock it" in seen


def test_two_apps_with_one_folder_name_are_told_apart(backend):
    install(backend)
    second = install(backend, "2222/MyApp.app", identifier="com.example.app")
    client = backend.connect(backend.serve(), "lldb")

    assert re.search(f"both .*{ID}.* bundle id", refusal(client, "/on/the/host/MyApp.app/MyApp"))
    for name in (second.path.parent, "com.example.app"):
        assert client.resume(run(name)).kind == "T" and client.resume().number == 7
        client.server.report.expect("started as the app com.example.app\n")


@pytest.mark.parametrize("kernel", [7195, 11417])
@pytest.mark.parametrize(
    ("name", "env", "words"),
    [
        ("com.example.Other", {}, "no app has that bundle id.*rspd apps"),
        ("/on/the/host/Other.app/Other", {}, "no such app is installed; install it"),
        (ID, {"XNU_LAUNCHER": "locked"}, "locked; unlock it"),
        (ID, {"XNU_LAUNCHER": "untrusted"}, "does not trust.*opens from its icon"),
        (ID, {"XNU_LAUNCHER": "busy"}, "installing.*--waitfor"),
        (ID, {"XNU_WITHHOLD": "apps"}, "com.apple.frontboard.launchapplications.*ldid"),
    ],
)
def test_a_failed_launch_gets_the_cause_and_the_remedy(backend, name, env, words, kernel):
    install(backend)
    backend.env |= {**env, "XNU_KERNEL": kernel}

    status, _, errors = backend.run(":0", "--app", name)

    assert status == 1 and re.search(f"cannot launch {name}: .*{words}", errors) and "Listening" not in errors
    assert re.search(words, refusal(backend.connect(backend.serve(), "lldb"), name))


def test_an_argument_that_is_not_utf8_is_refused_and_the_next_launch_works(backend):
    install(backend)
    client = backend.connect(backend.serve(), "lldb")

    assert "only UTF-8" in refusal(client, ID, b"caf\xe9")
    assert client.resume(run(ID)).kind == "T"


@pytest.mark.parametrize("missing", ["FBSSystemService", "pidForApplication:", "FBSDebugOptionKeyWaitForDebugger"])
def test_what_the_frameworks_lack_is_named_with_waitfor_as_the_remedy(backend, missing):
    install(backend)
    backend.env["XNU_MISSING"] = missing

    (status, _, errors), (doctor_status, doctor, _) = backend.run(":0", "--app", ID), backend.run("doctor")

    assert status == 1 and re.search(f"lack .*{missing}.*--waitfor", errors)
    assert doctor_status == 0 and re.search(f"note +launching apps: .*{missing}.*--waitfor", doctor)


@pytest.mark.parametrize(
    "env",
    [
        {"XNU_MISSING": "LSApplicationProxy"},
        {"XNU_MISSING": "SBSCopyApplicationDisplayIdentifiers"},
        {"XNU_MISSING": "BKSWatchdogAssertionCreateForPID"},
        {"XNU_DEBUGGER": "arm64e"},
    ],
    ids=lambda env: next(iter(env.values())),
)
def test_a_launch_by_id_needs_only_the_launcher_and_works_from_arm64e(backend, env):
    install(backend)

    assert backend.connect(backend.serve("--app", ID, env=env)).resume().number == 7


def test_an_app_that_already_runs_starts_afresh(backend):
    old = backend.service(install(backend, program="service"))

    server = backend.serve("--app", ID)

    assert old.wait() == -9 and started_app(server) != old.pid


@pytest.mark.parametrize("how", ["interrupt", "lost client"])
def test_rspd_answers_while_the_launcher_is_slow_and_kills_an_app_that_comes_too_late(backend, how):
    install(backend)
    trigger = backend.folder / "answer"
    server = backend.serve(env={"XNU_LAUNCHER": f"when={trigger}"})
    client = backend.connect(server)
    client.send(run(ID))
    server.report.expect("the launcher is asked")

    if how == "interrupt":
        client.write(b"\x03")
        assert is_error(client.receive())
    else:
        client.close()
        client = backend.connect(server)
    assert "exit" in client.monitor("help")[1]
    trigger.touch()

    server.report.expect(f"pid {started_app(server)} was killed by signal 9")


@pytest.mark.parametrize("how", ["interrupt", "SIGTERM"])
def test_an_output_is_private_again_though_the_launcher_never_answers(backend, how):
    install(backend)
    output = backend.folder / "output"
    output.touch(mode=0o600)
    server = backend.serve(env={"XNU_LAUNCHER": f"when={backend.folder}/never"})
    client = backend.connect(server, "lldb")
    client.ok(f"QSetSTDOUT:{bytes(output).hex()}")
    client.send(run(ID))
    server.report.expect("the launcher is asked")
    assert output.stat().st_mode & 0o777 == 0o666

    if how == "interrupt":
        assert is_error(client.interrupt().text)
    else:
        server.stop()

    assert output.stat().st_mode & 0o777 == 0o600


def hold_app(backend, how, options=()):
    """(client, pid), with the app stopped."""
    backend.env["XNU_WATCHDOG"] = backend.folder / "watchdog"
    if how == "launch":
        install(backend)
        server = backend.serve("--app", ID, options=options)
        return backend.connect(server), started_app(server)
    service = backend.service(install(backend, program="service"))
    return backend.connect(backend.attach(service, options=options)), service.pid


def rouse_watchdog(backend):
    backend.env["XNU_WATCHDOG"].touch()


def test_the_watchdog_ends_a_stopped_app_that_has_no_assertion(backend):
    backend.env["XNU_WITHHOLD"] = "apps"
    client, pid = hold_app(backend, "attach")
    client.status()

    rouse_watchdog(backend)

    client.server.report.expect(f"the watchdog kills pid {pid}")
    assert re.match("X09", client.request("vCont;c"))
    client.server.stderr.find(f"iOS may end process {pid} .*entitlement com.apple.backboardd.*ldid")


@pytest.mark.parametrize("how", ["launch", "attach"])
@pytest.mark.parametrize("ending", ["detach", "kill", "lost client", "crash"])
def test_the_watchdog_spares_an_app_for_as_long_as_rspd_holds_it(backend, how, ending):
    client, pid = hold_app(backend, how, options=["--multi", "--linger", 1])
    server = client.server
    server.report.expect(f"pid {pid} has a watchdog assertion")
    rouse_watchdog(backend)
    server.report.expect(f"the watchdog spares pid {pid}")
    assert "released" not in server.report.text

    if ending == "lost client":
        client.close()
    elif ending == "crash":
        server.may_crash = True
        server.signal(signal.SIGSEGV)
    else:
        client.ok(f"{'D' if ending == 'detach' else 'vKill'};{pid:x}")

    server.report.expect(f"the watchdog assertion of pid {pid} is released")
    assert "the watchdog kills" not in server.report.text and (ending == "crash" or server.running)


def test_apps_are_listed_by_id_with_their_names_as_text(backend):
    first = install(backend, name="Grüße \u202e")
    second = install(backend, "0000/Zebra.app", identifier="org.example.zebra", name="")

    (_, text, _), (status, document, _) = backend.run("apps"), backend.run("apps", "--json")

    assert [line.split()[0] for line in text.splitlines()] == [ID, "org.example.zebra"]
    assert "Grüße" in text and "\u202e" not in text and str(first) in text
    assert status == 0 and json.loads(document)["apps"] == [
        {"id": ID, "name": "Grüße \u202e", "path": str(first)},
        {"id": "org.example.zebra", "name": None, "path": str(second)},
    ]


def test_a_missing_entitlement_is_named_by_the_list_and_by_doctor(backend):
    install(backend)
    backend.env["XNU_WITHHOLD"] = "apps"

    (status, out, errors), (_, doctor, _) = backend.run("apps"), backend.run("doctor")

    assert (status, out) == (1, "") and re.search("entitlement com.apple.*ldid", errors)
    named = re.findall(r"^note .*app.*entitlement (\S+);", doctor, re.MULTILINE)
    assert len(named) == 3 and set(named) < set(plistlib.loads((ROOT / "launchd/ios.entitlements").read_bytes()))


@pytest.mark.backends("native", "model-arm64")
@pytest.mark.parametrize("words", [["apps"], [":0", "--app", ID], [":0", "-x", "frontboard", "MyApp.app"]])
def test_other_systems_say_that_they_have_no_launcher(backend, words):
    status, _, errors = backend.run(*words)

    assert status in (1, 2) and re.search("only iOS.*--waitfor", errors)
