"""Every block of the README, the manual, the man pages and --help is run, here or by a test that names it.

Those that connect a debugger are typed into a shell. A block may start several debuggers, each of which makes a case
with the lines before it. Only names and ports are changed. A block that does not start rspd gets the one that its
words call for.
"""

import re
import shlex
import signal
import subprocess
from dataclasses import dataclass

import pytest
from harness import ROOT, tool
from harness.linking import LINK, token_file
from harness.manual import block, blocks
from harness.usbmuxd import Usbmuxd

pytestmark = [pytest.mark.needs("host")]

CONNECTS = re.compile(r"rspd-link|gdb-remote|remote :|platform connect|LLDB_DEBUGSERVER_PATH")
STARTS_DEBUGGER = re.compile(r"(?:^|\) |-- )(lldb|gdb)(?:-multiarch)?(?: |$)")
APPLE_PAGES = ("cable.md", "elf-view.md", "install.md", "macos.md")

NOT_RUN = {
    ("install.md", "ldid -S"): "needs a jailbroken phone",
    ("README.md", "make test"): "starts these tests; package/test_set_up.py runs the scripts behind it",
    ("architecture.md", "A packet"): "a diagram",
    ("backtraces.md", "rspd backtrace [--json]"): "syntax",
    ("backtraces.md", "rspd symbolicate [--json]"): "syntax",
    ("backtraces.md", "rspd crash [--json]"): "syntax",
    ("check-unwind.md", "rspd check-unwind [--json]"): "syntax",
    ("conditions.md", "monitor condition ADDRESS"): "syntax",
    ("serving.md", "rspd [OPTIONS]"): "syntax",
    ("backtraces.md", "End: outermost frame"): "output",
    ("backtraces.md", "[inlined]"): "output",
    ("backtraces.md", "uncaught exception"): "output",
    ("check-unwind.md", "DWARF CFI is wrong"): "output",
    ("check-unwind.md", ".pdata is wrong"): "output",
}


@dataclass
class Recipe:
    source: str
    preparation: list
    command: str
    client: str
    typed: list

    @property
    def text(self):
        return "\n".join([*self.preparation, self.command, *self.typed])


def named_by_tests():
    sources = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    return {block(*place) for place in re.findall(r'\bblock\("([^"]+)", "([^"]+)"\)', sources)}


def connecting_blocks():
    elsewhere = named_by_tests()
    return [each for each in blocks() if CONNECTS.search(each.text) and each not in elsewhere]


def recipes(blocks):
    for source, lines in ((variant.source, variant.lines) for each in blocks for variant in each.variants):
        preparation, found = [], []
        for line in lines:
            if prompt := re.fullmatch(r"\((lldb|gdb)\) (.*)", line):
                found = found or [Recipe(source, preparation[:], prompt[1], prompt[1], [])]
                found[-1].typed.append(prompt[2])
            elif start := STARTS_DEBUGGER.search(line):
                found.append(Recipe(source, preparation[:], line, start[1], []))
            else:
                preparation.append(line)
        yield from found


def cases():
    for recipe in recipes(connecting_blocks()):
        needs_real_system = "attach" in recipe.text or "DEBUGSERVER" in recipe.text
        where = "model-arm64" if recipe.source in APPLE_PAGES and not needs_real_system else "native"
        for version in ["lldb", "lldb21"] if recipe.client == "lldb" else ["gdb-multiarch"]:
            yield where, pytest.param(recipe, version, id=f"{recipe.source}-{version}")


class Desk:
    """A folder with the program, and a shell whose debuggers and ports are the test's."""

    def __init__(self, backend, recipe, version):
        self.backend, self.recipe, self.ports = backend, recipe, {}
        self.name = f"app{backend.unique}"
        self.program = backend.build("service").copy(backend.folder / self.name)
        self.usbmuxd = backend.own(Usbmuxd(backend.folder / "usbmuxd"))
        self.device = backend.folder / "device"
        self.token = token_file(backend, name="device token" if "ssh root@" in recipe.text else ".rspd-token")
        tools = backend.folder / "bin"
        for folder in (self.device, tools):
            folder.mkdir()
        self.program.copy(self.device / self.name)
        quick = (
            "-O 'settings set symbols.enable-external-lookup false'"
            if recipe.client == "lldb"
            else "-iex 'set debug-file-directory'"
        )
        scripts = dict.fromkeys(["lldb", "gdb", "gdb-multiarch"], f'exec {tool(version)} {quick} "$@"')
        scripts["ssh"] = f'[ "$*" = "root@DEVICE cat /var/jb/etc/rspd/token" ] && cat "{self.token}"'
        for name, script in scripts.items():
            (tools / name).write_text(f"#!/bin/sh\n{script}\n")
            (tools / name).chmod(0o700)
        path = f"{tools}:{LINK.parent}:/usr/bin:/bin"
        self.env = {**self.usbmuxd.env, "PATH": path, "HOME": backend.folder, "DEBUGINFOD_URLS": ""}

    def adapt(self, line):
        line = (
            re.sub(r"(\w+)\.app/\1", "./app", line)
            .replace("App.app.dSYM", "app.dSYM")
            .replace("/var/root/app", "./app")
        )
        line = re.sub(r"\b(app|MyApp|program)\b", self.name, line).replace("--tcp HOST", "--tcp 127.0.0.1")
        line = re.sub(r"remote-(ios|linux)", self.backend.platform, line)
        if "rspd-link" in line and "--tcp" not in line:
            return line
        return re.sub(r"\b(1234|2345)\b", lambda port: str(self.ports[port[0]]), line)

    def start_rspd(self, *words):
        options = [
            "--programs-dir",
            self.device / "copies",
            *["--token-file", self.token] * ("token" in self.recipe.text),
        ]
        is_typed_here = re.search(r"(?m)^rspd :1234", self.recipe.text) and "rspd-link" not in self.recipe.text
        folder = self.backend.folder if is_typed_here else self.device
        server = self.backend.start(*options, *words, cwd=folder).listening()
        self.ports["1234"] = server.port
        self.usbmuxd.plug("00008030-001A2B3C0E41802E", {1234: server.port})
        self.has_process = len(words) > 1

    def shell(self, line, **popen):
        return self.backend.spawn("sh", "-c", line, env=self.env, cwd=self.backend.folder, **popen)

    def prepare(self, line):
        if re.match(r"rspd \S*:1234", line):
            self.start_rspd(*shlex.split(self.adapt(line.replace(":1234", ":0").rstrip("&")))[1:])
        elif line.startswith("export "):
            name, _, value = line.removeprefix("export ").partition("=")
            self.env[name] = value.replace("~", str(self.backend.folder))
        elif line.startswith("ssh -N -L 2345"):
            self.ports["2345"] = self.ports["1234"]
        elif line.startswith("rspd-link"):
            link = self.shell("exec " + self.adapt(line).replace(":2345", ":0").rstrip("&"))
            self.ports["2345"] = int(link.stderr.find(r"Listening on port (\d+)\D")[1])
        elif line == "rspd doctor":
            assert self.backend.run("doctor")[0] == 0
        else:
            assert self.shell(self.adapt(line)).wait() == 0


def follow_to_main(backend, recipe, version):
    desk = Desk(backend, recipe, version)
    if not any(re.match(r"rspd \S*:1234", line) for line in recipe.preparation):
        desk.start_rspd(":0", *[f"./{desk.name}"] * bool(re.search("target remote|gdb-remote", recipe.text)))
    if "attach" in recipe.text:
        backend.service(desk.program)
    for line in recipe.preparation:
        desk.prepare(line)
    typed = [desk.adapt(line) for line in recipe.typed]
    if not desk.has_process or "DEBUGSERVER" in recipe.command:
        to_main = ["b main", "run"]
    else:
        to_main = [] if "--attach" in recipe.text else ["b main", "continue"]
    if not any(re.match("run|start|continue|attach", line) for line in typed):
        typed += to_main
    batch, each = ("-b", "-o") if recipe.client == "lldb" else ("-batch", "-ex")
    words = [batch, *(word for line in [*typed, "bt"] for word in (each, line))]

    debugger = desk.shell(f"{desk.adapt(recipe.command)} {shlex.join(words)}", stderr=subprocess.STDOUT)

    assert debugger.wait() == 0
    assert re.search(r"#\d.*\bmain ?\(.* at .*service\.c:\d+", debugger.stdout.all())


def test_no_block_is_left_untried():
    typed_here = {each for each in connecting_blocks() if any(recipes([each]))}

    left = set(blocks()) - typed_here - named_by_tests()

    assert left == {block(*place) for place in NOT_RUN}


@pytest.mark.backends("native")
@pytest.mark.parametrize(("recipe", "version"), [case for where, case in cases() if where == "native"])
def test_a_recipe_reaches_main(backend, recipe, version):
    follow_to_main(backend, recipe, version)


@pytest.mark.backends("model-arm64")
@pytest.mark.parametrize(("recipe", "version"), [case for where, case in cases() if where != "native"])
def test_a_recipe_for_apples_systems_reaches_main(backend, recipe, version):
    follow_to_main(backend, recipe, version)


@pytest.mark.backends("native")
@pytest.mark.parametrize("version", ["lldb", "lldb21"])
def test_the_recipe_for_a_core_shows_the_crash(backend, version):
    crash, examine = block("backtraces.md", "lldb app -c").lines
    desk = Desk(backend, Recipe("backtraces.md", [crash], examine, "lldb", []), version)
    backend.build("births").copy(desk.program.path.with_name("app"))

    assert desk.shell(crash).wait() == 128 + signal.SIGABRT

    assert re.search(r"(?s)SIGABRT.*main.* at births\.c", desk.shell(f"{examine} -b -o bt").stdout.all())


@pytest.mark.heavy
@pytest.mark.clients("gdb", "lldb", "lldb21")
def test_the_transcript_of_a_recording(debugger):
    transcript = block("conditions.md", "monitor record construct")
    record, resume, find = (line.removeprefix("monitor ") for line in transcript.typed)
    debugger.launch("births")

    debugger.monitor(record)
    assert f"signal {debugger.run(resume).signal}," in transcript.text
    found = debugger.monitor(re.sub(r"0x\w+", hex(debugger.value("(unsigned long)bad")), find))

    shape = re.compile(r"(?m)^(?:Hit \d+, in thread|#\d)|(?<=[\da-f]{8} )\w+|\(births\)")
    assert " ".join(shape.findall(transcript.text)) in " ".join(shape.findall(found))


@pytest.mark.heavy
def test_the_transcript_of_a_trace(backend, gdb):
    before, after = "\n".join(block("tracepoints.md", "tstart").typed).split("\ncontinue\n")
    (script := backend.folder / "script").write_text(f"{before}\n")
    gdb.launch("counter", 101)

    gdb.command(f"source {script}")
    gdb.run_to("done")
    shown = "".join(map(gdb.command, after.splitlines()))

    assert re.search(r"(?s)tracepoint \d+, trace frame 0:.*\bticks = 0\n", shown)
