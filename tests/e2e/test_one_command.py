"""`rspd-link PORT -- DEBUGGER`: from a program that only the host has to a source line on the device."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import Dap, tool, until
from harness.linking import LINK, token_file
from harness.manual import block
from harness.usbmuxd import Usbmuxd

pytestmark = pytest.mark.heavy

PORT = 1234


class Phone:
    """An rspd with a token behind usbmuxd, or over TCP if it is on another machine. It cannot see the host's folder."""

    def __init__(self, backend, *args, env=None):
        self.backend, self.host, self.log = backend, backend.folder / "host only", backend.folder / "log"
        self.host.mkdir()
        hide = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.host]
        shares_files = backend.machine.offers("host") and backend.machine.os == "linux"
        token = token_file(backend)
        options = [
            "--token-file",
            token,
            "--programs-dir",
            backend.folder / "device",
            "--log",
            self.log,
            "--log-packets",
        ]
        self.server = backend.start(
            *options, "127.0.0.1:0", *args, env=env, **({"wrapper": hide} if shares_files else {})
        ).listening()
        usbmuxd = backend.own(Usbmuxd(backend.folder / "usbmuxd"))
        usbmuxd.plug("00008030-001A2B3C0E41802E", {PORT: self.server.port})
        self.route = [PORT] if backend.machine.offers("host") else ["--tcp", "127.0.0.1", self.server.port]
        self.env = {**usbmuxd.env, "RSPD_TOKEN_FILE": token, "DEBUGINFOD_URLS": "", "HOME": backend.folder}

    def app(self, name):
        return self.backend.build(name).copy(self.host / "app")

    def start(self, *words):
        command = [LINK, *self.route, "--", *words]
        return self.backend.spawn(*command, env=self.env, cwd=self.host, stderr=subprocess.STDOUT)

    def debug(self, client, *commands, program="./app"):
        """All that the debugger prints for these commands."""
        if client.startswith("gdb"):
            words = [tool("gdb-multiarch" if client == "gdb" else client), "-batch", "-iex", "set debug-file-directory"]
            words += [word for command in commands for word in ("-ex", command)]
        else:
            words = [tool(client), "-b", "-O", "settings set symbols.enable-external-lookup false"]
            words += [word for command in commands for word in ("-o", command)]
        link = self.start(*words, *[program] * bool(program))
        assert link.wait() == 0, link.stdout.text
        return link.stdout.all()

    def copies(self):
        return len(re.findall(r"received: vFile:pwrite:\w+,0,", self.backend.machine.read(self.log).decode()))


@pytest.mark.parametrize("client", ["lldb", "lldb21", "gdb"])
def test_run_reaches_a_source_line_and_the_output_comes_back(backend, client):
    phone = Phone(backend)
    program = phone.app("calls")

    seen = phone.debug(client, f"b {program.at('after inner')}", "run", "p doubled", "bt", "continue")

    assert re.search(r"(?s)after inner.* 17\n.*main.*status 42", seen), seen
    assert "status 42" not in phone.server.stdout.text and phone.copies() == 1 and "is built for" not in seen


@pytest.mark.backends("model-arm64")
@pytest.mark.parametrize("client", ["lldb", "lldb21"])
def test_lldbs_user_is_told_of_a_program_that_is_built_for_the_host(backend, client):
    assert re.search(
        r"true is built for \S+linux.* will not run it there", Phone(backend).debug(client, program="/bin/true")
    )


@pytest.mark.parametrize("adapter", ["lldb-dap", "lldb-dap21"])
def test_an_editor_launches_with_nothing_but_the_programs_name(backend, adapter):
    phone = Phone(backend)
    program = phone.app("calls")
    dap = backend.own(Dap([LINK, *phone.route, "--", tool(adapter)], env=phone.env))

    dap.request("initialize", adapterID="lldb-dap", linesStartAt1=True, pathFormat="path")
    launch = dap.send("launch", {"program": str(program)})
    dap.event("initialized")
    dap.request(
        "setBreakpoints", source={"path": str(program.source)}, breakpoints=[{"line": program.line("after inner")}]
    )
    dap.request("configurationDone")
    dap.response(launch)

    thread = dap.event("stopped")["threadId"]
    assert dap.request("stackTrace", threadId=thread)["stackFrames"][0]["line"] == program.line("after inner")
    dap.request("continue", threadId=thread)
    assert dap.event("exited")["exitCode"] == 42


def test_a_program_is_copied_again_only_when_it_has_changed(backend):
    phone = Phone(backend)
    program = phone.app("identity")
    rebuild = f"shell cp {backend.build('calls')} app"

    seen = phone.debug("gdb", "run one", "run two", rebuild, "run")

    assert re.search(r"(?s)argument \[one\].*argument \[two\].*status 42", seen), seen
    assert phone.copies() == 2 and "%" not in seen
    assert "status 42" in phone.debug("lldb", "run", program=program.path) and phone.copies() == 2


def linked_app(phone, run_path):
    """bin/app needs relay, by that run path, and relay in lib/ needs plugin in lib/more/."""
    backend, is_mach = phone.backend, phone.backend.is_mach
    origin, naming = ("@loader_path", "-install_name,@rpath/") if is_mach else ("$ORIGIN", "--no-as-needed,-soname,")
    flags = []
    for name, place, path in [("plugin", "lib/more/plugin", "/none"), ("relay", "lib/relay", f"{origin}/more")]:
        library = backend.build(name, shared=True, flags=[f"-Wl,{naming}{name},-rpath,{path}", *flags])
        (phone.host / place).parent.mkdir(parents=True, exist_ok=True)
        library.copy(phone.host / place)
        flags = [library.path]
    flags += [f"-Wl,-rpath,{run_path.replace('$ORIGIN', origin)}"]
    flags += [] if is_mach else ["-Wl,--allow-shlib-undefined"]
    (phone.host / "bin").mkdir()
    return backend.build("linked", flags=flags).copy(phone.host / "bin/app")


@pytest.mark.parametrize("client", ["lldb", "gdb"])
def test_the_programs_own_libraries_go_with_it(backend, client):
    phone = Phone(backend)
    linked_app(phone, "$ORIGIN/../lib")
    rebuild = "shell sh -c 'echo >>lib/more/plugin'"

    seen = phone.debug(client, "b called_back", "run", "bt", "continue", rebuild, "run", "continue", program="bin/app")

    assert re.search(r"(?s)#1.*\brelay\b.*#2.*main.*status 7.*status 7", seen), seen
    assert phone.copies() == 3 + 1


@pytest.mark.backends("linux")
def test_a_library_that_is_needed_at_the_hosts_own_path_is_named(backend):
    phone = Phone(backend)
    linked_app(phone, f"{phone.host}/lib")

    seen = phone.debug("gdb", "run", program="bin/app")

    assert f"looks for {phone.host}/lib/relay, which the device lacks" in seen and "$ORIGIN" in seen


@pytest.mark.backends("linux")
def test_a_large_program_shows_progress(backend):
    phone = Phone(backend)
    with phone.app("calls").path.open("ab") as file:
        file.write(os.urandom(1 << 20))

    assert re.search(r"(?s)copying app to the device: \d+%.* 100% of 1\.\d MB.*status 42", phone.debug("gdb", "run"))


def iphone(backend, ldid_script):
    ldid = backend.folder / "ldid"
    ldid.write_text(f"#!/bin/sh\n{ldid_script}\n")
    ldid.chmod(0o700)
    return Phone(backend, env={"XNU_OS": "ios", "PATH": f"{backend.folder}:{os.environ['PATH']}"})


@pytest.mark.backends("model-arm64")
def test_an_interrupt_before_the_copy_is_ready_launches_nothing(backend):
    os.mkfifo(hold := backend.folder / "hold")
    phone = iphone(backend, f"touch {hold}.reached; cat {hold}")
    phone.app("calls")
    link = phone.start(tool("gdb-multiarch"), "-q", "-ex", "run", "./app")
    until(Path(f"{hold}.reached").exists, "ldid was not run")

    link.signal(signal.SIGINT)
    link.stdout.expect("stopping the copy of app")
    hold.write_text("")

    link.stdout.expect("(?s)was interrupted.*on the remote target failed")
    assert "vRun" not in phone.log.read_text()
    link.send("run")
    link.stdout.expect("status 42")


@pytest.mark.backends("model-arm64")
@pytest.mark.parametrize("has_ldid", [True, False])
def test_on_ios_it_is_signed_or_the_user_is_told_how(backend, has_ldid):
    phone = iphone(backend, f'echo "$@" >>{backend.folder}/signed; exit {int(not has_ldid)}')
    phone.app("calls")

    seen = phone.debug("gdb", "run", "run")

    assert seen.count("status 42") == 2 and ("install ldid" in seen) != has_ldid
    assert re.fullmatch(r"-M -S \S+\n", (backend.folder / "signed").read_text())


@pytest.mark.backends("native")
@pytest.mark.parametrize("client", ["lldb", "gdb"])
def test_attach(backend, client):
    service = backend.service("service")
    backend.machine.put(service.program.path)
    server = backend.serve(is_direct=True)
    words = ["-batch", "-ex", "bt"] if client == "gdb" else ["-b", "-o", "bt", "-o", "detach"]
    debugger = tool("gdb-multiarch" if client == "gdb" else client)

    link = backend.spawn(LINK, "--tcp", "127.0.0.1", server.port, "--", debugger, *words, "-p", service.pid)

    assert link.wait() == 0 and "read_line" in link.stdout.all()
    server.stderr.find(f"detached from process {service.pid}")
    service.ask("3", "answer 9\n")


@pytest.mark.backends("native")
@pytest.mark.needs("host")
@pytest.mark.parametrize("client", ["lldb", "lldb21"])
def test_lldb_waits_for_a_program_that_is_started_through_a_symbolic_link(backend, client):
    server = backend.serve(is_direct=True)
    (alias := backend.folder / f"alias{backend.unique}").symlink_to(backend.build("service").path)
    (attach,) = block("ios.md", "--waitfor").variants[1].lines
    words = ["-b", "-o", attach.replace("MyApp", alias.name), "-o", "detach"]
    link = backend.spawn(LINK, "--tcp", "127.0.0.1", server.port, "--", tool(client), *words)
    server.stderr.expect("waiting for a process named")

    program = backend.spawn(alias)

    assert link.wait() == 0 and f"Process {program.pid} detached" in link.stdout.all()


@pytest.mark.parametrize("client", ["lldb", "gdb"])
def test_an_rspd_that_has_a_process_is_connected_to_that(backend, client):
    program = backend.build("calls")
    phone = Phone(backend, "--once", program)

    seen = phone.debug(client, "b inner", "continue", "bt", program=program.path)

    assert re.search(r"(?s)inner.*outer.*main", seen) and phone.copies() == 0


def test_gdb_follows_a_file_that_is_named_later_and_two_may_run_at_once(backend):
    phone = Phone(backend)
    phone.app("calls")
    first = phone.start(tool("gdb-multiarch"), "-q", "-ex", "starti", "./app")
    first.stdout.expect("Program stopped")

    assert "status 42" in phone.debug("gdb", "file app", "run", program=None)


@pytest.mark.parametrize("client", ["gdb", "gdb16"])
def test_a_front_end_changes_gdbs_program(backend, client):
    phone = Phone(backend)
    phone.app("identity")
    other = backend.build("calls").copy(phone.host / "other app")
    change = f'interpreter-exec mi "-file-exec-and-symbols \\"{other}\\""'

    seen = phone.debug(client, "file absent", change, f"b {other.at('after inner')}", "run", "continue")

    assert re.search(r"(?s)absent: No such file.*\^done.*after inner.*status 42", seen) and "Python" not in seen, seen


@pytest.mark.backends("native")
def test_it_exits_as_the_debugger_does_whatever_that_is_called(backend):
    phone = Phone(backend)
    (phone.host / "debug").symlink_to(tool("gdb"))
    link = phone.start("./debug", "-q", "-ex", "echo ready\\n")
    link.stdout.expect("ready")

    os.killpg(link.pid, signal.SIGINT)
    link.stdout.expect("Quit")
    link.send("quit 7")

    assert link.wait() == 7


@pytest.mark.backends("native")
@pytest.mark.parametrize(
    ("words", "env", "cause"),
    [
        (["lldb"], {"RSPD_TOKEN_FILE": ""}, "needs a token"),
        (["no-such-debugger"], {}, "no such program"),
        (["./no-such-gdb"], {}, "cannot run ./no-such-gdb"),
        (["true"], {}, "not an lldb, a gdb or lldb-dap"),
    ],
)
def test_a_failure_is_named_before_any_debugger_starts(backend, words, env, cause):
    phone = Phone(backend)
    phone.env.update(env)

    link = phone.start(*words)

    assert link.wait() == 1 and cause in link.stdout.all()


@pytest.mark.backends("native")
def test_lldb_has_rspds_script(backend):
    script = Path(subprocess.check_output([LINK, "--lldb-script"], text=True).strip())

    seen = Phone(backend).debug("lldb", f"script print(sys.modules['{script.stem}'].__file__)", program=None)

    assert f"\n{script}\n" in seen
