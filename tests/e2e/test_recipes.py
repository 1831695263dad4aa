"""Every recipe that connects a debugger, in the README, the manual, the man pages and --help, is typed into a shell.

A block may start several debuggers, each of which makes a case with the lines before it. Only names and ports are
changed. A block that does not start rspd gets the one that its words call for.
"""

import re
import shlex
import subprocess
from dataclasses import dataclass

import pytest
from harness import ROOT, RSPD, tool
from harness.linking import LINK, token_file
from harness.usbmuxd import Usbmuxd

pytestmark = [pytest.mark.needs("host")]

CONNECTS = re.compile(r"rspd-link|gdb-remote|remote :|platform connect|LLDB_DEBUGSERVER_PATH")
STARTS_DEBUGGER = re.compile(r"(?:^|\) |-- )(lldb|gdb)(?:-multiarch)?(?: |$)")
APPLE_PAGES = ("cable.md", "elf-view.md", "install.md", "macos.md")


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


def blocks():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        if page.name not in ("ides.md", "ios.md"):  # test_ides.py and test_apps.py have those
            yield from ((page.name, block) for block in re.findall(r"(?s)```\w*\n(.*?)```", page.read_text()))
    for page in sorted(ROOT.glob("docs/man/*")):
        yield from ((page.name, block) for block in re.findall(r"(?s)\.Bd -literal.*?\n(.*?)\.Ed", page.read_text()))
    for program in (RSPD, LINK):
        yield f"{program.name} --help", subprocess.check_output([program, "--help"], text=True).split("Examples:")[1]


def recipes():
    for source, block in blocks():
        if not CONNECTS.search(block) or "[OPTIONS]" in block:
            continue
        preparation, found = [], []
        for line in filter(None, (line.partition(" #")[0].strip() for line in block.splitlines())):
            if prompt := re.fullmatch(r"\((lldb|gdb)\) (.*)", line):
                found = found or [Recipe(source, preparation[:], prompt[1], prompt[1], [])]
                found[-1].typed.append(prompt[2])
            elif start := STARTS_DEBUGGER.search(line):
                found.append(Recipe(source, preparation[:], line, start[1], []))
            else:
                preparation.append(line)
        yield from found


def cases():
    for recipe in recipes():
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
        self.token = token_file(backend, name=".rspd-token")
        tools = backend.folder / "bin"
        for folder in (self.device, tools):
            folder.mkdir()
        self.program.copy(self.device / self.name)
        quick = (
            "-O 'settings set symbols.enable-external-lookup false'"
            if recipe.client == "lldb"
            else "-iex 'set debug-file-directory'"
        )
        for name in ("lldb", "gdb", "gdb-multiarch"):
            (tools / name).write_text(f'#!/bin/sh\nexec {tool(version)} {quick} "$@"\n')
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
        line = re.sub(r"remote-(ios|linux)", "remote-macosx" if self.backend.is_mach else "remote-linux", line)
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
        elif line.startswith("rspd elf-view"):
            assert self.shell(self.adapt(line)).wait() == 0
        else:
            assert re.match(r"rspd (doctor|backtrace|crash)|\(umask 077; ssh", line), f"no way to run: {line}"


def follow_to_main(backend, recipe, version):
    desk = Desk(backend, recipe, version)
    if not any(re.match(r"rspd \S*:1234", line) for line in recipe.preparation):
        desk.start_rspd(":0", *[f"./{desk.name}"] * bool(re.search("target remote|gdb-remote", recipe.text)))
    for line in recipe.preparation:
        desk.prepare(line)
    if "attach" in recipe.text:
        backend.service(desk.program)
    typed = [desk.adapt(line) for line in recipe.typed]
    if not any(re.match("run|start|continue|attach", line) for line in typed):
        typed += ["b main", "continue" if desk.has_process and "DEBUGSERVER" not in recipe.command else "run"]
    batch, each = ("-b", "-o") if recipe.client == "lldb" else ("-batch", "-ex")
    words = [batch, *(word for line in [*typed, "bt"] for word in (each, line))]

    debugger = desk.shell(f"{desk.adapt(recipe.command)} {shlex.join(words)}", stderr=subprocess.STDOUT)

    assert debugger.wait() == 0
    assert re.search(r"#\d.*\bmain ?\(.* at .*service\.c:\d+", debugger.stdout.all())


@pytest.mark.backends("native")
@pytest.mark.parametrize(("recipe", "version"), [case for where, case in cases() if where == "native"])
def test_a_recipe_reaches_main(backend, recipe, version):
    follow_to_main(backend, recipe, version)


@pytest.mark.backends("model-arm64")
@pytest.mark.parametrize(("recipe", "version"), [case for where, case in cases() if where != "native"])
def test_a_recipe_for_apples_systems_reaches_main(backend, recipe, version):
    follow_to_main(backend, recipe, version)
