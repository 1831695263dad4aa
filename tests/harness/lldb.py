"""lldb, driven through its command interpreter and scripting interface by lldb_agent.py."""

import json
import re
import socket
from pathlib import Path

from .debugger import CommandError, Debugger, Frame, Stop, Thread
from .process import Process
from .settings import HOST_IS_MAC, TIMEOUT, tool

_SETTINGS = [
    f"plugin.process.gdb-remote.packet-timeout {int(TIMEOUT)}",
    "auto-confirm true",
    # On Linux, the C library's separate debug information would be most of the cost of each test.
    f"symbols.enable-external-lookup {str(HOST_IS_MAC).lower()}",
    "target.preload-symbols false",
]


class _Host:
    """An lldb process. Starting one costs more than most tests, so each is used until a test changes its settings."""

    idle = {}

    def __init__(self, version, env=None):
        ours, theirs = socket.socketpair()
        agent = Path(__file__).with_name("lldb_agent.py")
        commands = ["-o", f"command script import {agent}", "-o", f"script lldb_agent.serve({theirs.fileno()})"]
        with theirs:
            self.process = Process([tool(version), "-x", "-b", *commands], env=env, pass_fds=[theirs.fileno()])
        ours.settimeout(TIMEOUT + 5)
        self._socket, self._replies = ours, ours.makefile()

    def call(self, method, *arguments):
        self._socket.sendall(json.dumps([method, *arguments]).encode() + b"\n")
        line = self._replies.readline()
        assert line, f"lldb exited: {self.process.stderr.text[-3000:]}"
        return json.loads(line)

    def close(self):
        self.process.close()
        self._replies.close()
        self._socket.close()


class Lldb(Debugger):
    """With `fresh` or `env`, the lldb process is a new one that has no module cached."""

    name = "lldb"

    def __init__(self, backend, version="lldb", fresh=False, env=None):
        super().__init__(backend)
        if not backend.is_mach and backend.cpu.startswith("arm"):
            backend.compiler = "clang"  # In gcc's code for ARM, lldb puts a function's breakpoint before its prologue.
        self._version = version
        self._reusable = not fresh and not env
        self._host = (self._reusable and _Host.idle.pop(version, None)) or _Host(version, env)
        self.process = self._host.process
        self._call("begin")
        for setting in _SETTINGS:
            self._host.call("command", f"settings set {setting}")
        if not backend.machine.is_host and not backend.is_mach:
            # Or else lldb looks the program's pid up on the host.
            self._host.call("command", "platform select remote-linux")
            if backend.machine.sysroot not in ("/", None):
                self.command(f"settings set target.exec-search-paths {backend.machine.sysroot}/lib")

    def _call(self, method, *arguments):
        self.history.append(f"(lldb) {method} {' '.join(map(str, arguments))}".replace("(lldb) command", "(lldb)"))
        reusable, self._reusable = self._reusable, False
        reply = self._host.call(method, *arguments)
        self._reusable = reusable
        self.history.append(str(reply.get("error") or reply["result"] or "").rstrip())
        if "error" in reply:
            raise CommandError(reply["error"])
        return reply["result"]

    def command(self, text):
        """Runs a command as typed at the prompt and returns what it printed."""
        if text.startswith(("settings", "log", "platform", "command", "type")):
            self._reusable = False
        return self._call("command", text)

    def script(self, expression):
        """A Python expression over `lldb`, `debugger`, `target`, `process`, `thread` and `frame`."""
        return self._call("script", expression)

    def open(self, address, stopped=True):
        """`stopped` is false if the server has no process yet."""
        if self.program:
            self.command(f"target create '{self.program}'")
        self.command(f"gdb-remote {address}")
        return self.wait() if stopped else self._call("wait_state", "Connected", TIMEOUT)

    def wait(self):
        return Stop(**self._call("wait", TIMEOUT))

    def output(self, text):
        """Waits for `text` from a program that lldb launched, and returns all of its output."""
        return self._call("wait_output", text, TIMEOUT)

    def go(self):
        self.command("process continue")

    def interrupt(self):
        self._call("wait_state", "Running", TIMEOUT)
        self.script("process.SendAsyncInterrupt()")
        return self.wait()

    def step(self):
        return self.run("thread step-in")

    def next(self):
        return self.run("thread step-over")

    def finish(self):
        return self.run("thread step-out")

    def stepi(self):
        return self.run("thread step-inst")

    def break_at(self, location, condition=None, hardware=False, ignore=0):
        """A function, `file:line` or an address. It may be pending."""
        if isinstance(location, int):
            place = f"-a {location:#x}"
        elif match := re.fullmatch(r"(.+):(\d+)", location):
            place = f"-f {match[1]} -l {match[2]}"
        else:
            place = f"-n {location}"
        options = f"-i {ignore}" + " -H" * hardware + (f" -c '{condition}'" if condition else "")
        return int(re.search(r"Breakpoint (\d+)", self.command(f"breakpoint set {place} {options}"))[1])

    def delete(self, number):
        self.command(f"breakpoint delete {number}")

    def hits(self, number):
        return self.script(f"target.FindBreakpointByID({number}).GetHitCount()")

    def watch(self, expression, kind="write"):
        kind = {"write": "modify", "access": "read_write"}.get(kind, kind)
        return int(re.search(r"Watchpoint (\d+)", self.command(f"watchpoint set variable -w {kind} {expression}"))[1])

    def unwatch(self, number):
        self.command(f"watchpoint delete {number}")

    def evaluate(self, expression):
        return self._call("evaluate", expression)["text"]

    def value(self, expression):
        """Plain variables are read without the compiler, which is slow and runs code in the program."""
        if re.fullmatch(r"[a-z_]\w*(\.\w+|->\w+|\[\d+\])*", expression):
            path = f"frame.GetValueForVariablePath({expression!r})"
            number = self.script(f"{path}.GetValueAsSigned() if {path}.GetValue() else None")
            if number is not None:
                return number
        return self._call("evaluate", f"(long long)({expression})")["number"]

    def address(self, symbol):
        return self.script(f"target.FindSymbols({symbol!r})[0].symbol.addr.GetLoadAddress(target)")

    def register(self, name):
        return int(re.search(r"= (0x[0-9a-f]+)", self.command(f"register read {name}"))[1], 16)

    def set_register(self, name, value):
        self.command(f"register write {name} {value:#x}")

    def read(self, address, length):
        return bytes.fromhex(self._call("read", address, length))

    def write(self, address, data):
        self._call("write", address, data.hex())

    def frames(self):
        return [Frame(**fields) for fields in self._call("frames")]

    def threads(self):
        return [Thread(*fields) for fields in self._call("threads")]

    def select(self, thread):
        self.command(f"thread select {thread}")

    def monitor(self, text):
        return self.command(f"process plugin packet monitor {text}")

    def pass_signal(self, name):
        self.command(f"process handle {name} --stop false --notify false --pass true")

    def detach(self):
        self.command("process detach")

    def kill(self):
        self.command("process kill")

    def crash(self):
        """Kills the debugger itself."""
        self._reusable = False
        self._host.close()

    def close(self):
        if self._reusable and self._version not in _Host.idle and self._released():
            _Host.idle[self._version] = self._host
        else:
            self._host.close()

    def _released(self):
        try:
            self._call("end")
        except (AssertionError, OSError):
            return False
        return True
