"""gdb, driven through its machine interface."""

import codecs
import os
import queue
import re
import subprocess
import threading
from collections import deque

from .debugger import CommandError, Debugger, Frame, Stop, Thread
from .process import Process
from .settings import TIMEOUT, tool

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[\w-]+=|[{}\[\]]')
_REASONS = {
    "breakpoint-hit": "breakpoint",
    "end-stepping-range": "step",
    "function-finished": "step",
    "watchpoint-trigger": "watchpoint",
    "read-watchpoint-trigger": "watchpoint",
    "access-watchpoint-trigger": "watchpoint",
    "signal-received": "signal",
    "exited-normally": "exited",
    "exited-signalled": "killed",
}


def _unquote(text):
    return codecs.escape_decode(text[1:-1].replace(r"\e", r"\033").encode())[0].decode(errors="replace")


def _quote(text):
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _parse_items(tokens):
    items, name = [], None
    for token in tokens:
        if token in "}]":
            break
        if token.endswith("="):
            name = token[:-1]
        elif token == "{":
            items.append((name, dict(_parse_items(tokens))))
        elif token == "[":
            items.append((name, [value for _, value in _parse_items(tokens)]))
        else:
            items.append((name, _unquote(token)))
    return items


def _parse_record(line):
    """`*stopped,a="1"` becomes ("*stopped", {"a": "1"})."""
    kind, _, rest = line.partition(",")
    return kind, dict(_parse_items(iter(_TOKEN.findall(rest))))


def _number(text, base=10):
    return None if text is None else int(text, base)


def _frame(fields):
    function = fields.get("func")
    return Frame(None if function == "??" else function, _number(fields.get("line")), _number(fields.get("addr"), 16))


def _stop(fields):
    reason = fields.get("reason", "signal")
    frame = _frame(fields.get("frame", {}))
    watchpoint = fields.get("wpt") or fields.get("hw-rwpt") or fields.get("hw-awpt") or {}
    return Stop(
        reason=_REASONS.get(reason, reason),
        function=frame.function,
        line=frame.line,
        pc=frame.pc,
        thread=_number(fields.get("thread-id")),
        signal=fields.get("signal-name"),
        status=0 if reason == "exited-normally" else _number(fields.get("exit-code"), 8),
        number=_number(fields.get("bkptno") or watchpoint.get("number")),
        description=fields.get("signal-meaning", ""),
    )


class Gdb(Debugger):
    """Unless `local_files` is cleared, gdb reads an ELF program, and what libraries it can, from the host's disk."""

    name = "gdb"

    def __init__(self, backend, version="gdb"):
        super().__init__(backend)
        self.local_files = not backend.is_mach
        self.console = ""
        self._stops = deque()
        self._lines = queue.SimpleQueue()
        path = tool("gdb-multiarch" if version == "gdb" and not backend.toolchain.is_native else version)
        argv = [path, "-nx", "-q", "-i=mi"]
        # After an internal error gdb dumps core in its directory, whatever the limit.
        self.process = Process(argv, env=backend.env, cwd=backend.folder, stdout=subprocess.PIPE)
        threading.Thread(target=self._read_lines, daemon=True).start()
        # The C library's separate debug information would be most of the cost of each test.
        for setting in ("mi-async on", "confirm off", "debug-file-directory", f"remotetimeout {int(TIMEOUT)}"):
            self.mi(f"-gdb-set {setting}")

    def _read_lines(self):
        with self.process.popen.stdout as pipe, open(os.dup(pipe.fileno()), errors="replace") as lines:
            for line in lines:
                self._lines.put(line.rstrip("\n"))
        self._lines.put(None)

    def _next_record(self):
        try:
            line = self._lines.get(timeout=TIMEOUT)
        except queue.Empty:
            raise AssertionError("gdb timed out") from None
        assert line is not None, f"gdb exited: {self.process.stderr.text}"
        if line[:2] in ('~"', '@"', '&"'):
            self.console += _unquote(line[1:])
            self.history.append(_unquote(line[1:]).rstrip())
        elif line[:1] in ("^", "*"):
            self.history.append(line)
            kind, fields = _parse_record(line)
            if kind == "*stopped":
                self._stops.append(_stop(fields))
            return kind, fields
        elif line.startswith("=thread-group-exited") and "Remote connection closed" in self.console[-200:]:
            self._stops.append(Stop("disconnected"))
        return "", {}

    def mi(self, command):
        """Runs an MI command and returns its result's fields."""
        self.history.append(f"(gdb) {command}")
        self.process.send(command)
        while True:
            kind, fields = self._next_record()
            if kind == "^error":
                raise CommandError(fields["msg"])
            if kind.startswith("^"):
                return fields

    def command(self, text):
        """Runs a command as typed at the prompt and returns what it printed."""
        start = len(self.console)
        try:
            self.mi(f"-interpreter-exec console {_quote(text)}")
        except CommandError as error:
            raise CommandError(self.console[start:] or str(error)) from None
        return self.console[start:]

    def open(self, address, extended=False, stopped=True):
        """`stopped` is false if the server has no process yet."""
        if self.local_files:
            sysroot = self.backend.machine.sysroot
            self.mi(f"-gdb-set sysroot {sysroot or 'target:'}")
            if sysroot not in ("/", None):
                self.mi(f"-gdb-set solib-search-path {sysroot}/lib")
            if self.program:
                self.mi(f"-file-exec-and-symbols {_quote(str(self.program))}")
        self.mi(f"-target-select {'extended-remote' if extended or not stopped else 'remote'} {address}")
        return self.wait() if stopped else None

    def wait(self):
        while not self._stops:
            self._next_record()
        return self._stops.popleft()

    def _execute(self, command):
        self.mi(command)
        return self.wait()

    def go(self):
        self.mi("-exec-continue")

    def interrupt(self):
        return self._execute("-exec-interrupt")

    def step(self):
        return self._execute("-exec-step")

    def next(self):
        return self._execute("-exec-next")

    def finish(self):
        return self._execute("-exec-finish")

    def stepi(self):
        return self._execute("-exec-step-instruction")

    def break_at(self, location, condition=None, hardware=False, ignore=0):
        """A function, `file:line` or an address. It may be pending."""
        options = f"-f -i {ignore}" + " -h" * hardware + (f" -c {_quote(condition)}" if condition else "")
        place = f"*{location:#x}" if isinstance(location, int) else location
        return int(self.mi(f"-break-insert {options} {place}")["bkpt"]["number"])

    def delete(self, number):
        self.mi(f"-break-delete {number}")

    def hits(self, number):
        return int(self.mi(f"-break-info {number}")["BreakpointTable"]["body"][0]["times"])

    def watch(self, expression, kind="write"):
        flag = {"write": "", "read": "-r", "access": "-a"}[kind]
        (watchpoint,) = self.mi(f"-break-watch {flag} {_quote(expression)}").values()
        return int(watchpoint["number"])

    unwatch = delete

    def evaluate(self, expression):
        stops = deque(self._stops)
        try:
            return self.mi(f"-data-evaluate-expression {_quote(expression)}")["value"]
        except CommandError:
            self._stops = stops  # A call that was cut short is an error here, and no stop to wait for.
            raise

    def value(self, expression):
        return int(self.evaluate(f"(long long)({expression})"))

    def address(self, symbol):
        return int(self.evaluate(f"(unsigned long)&{symbol}"))

    def register(self, name):
        return int(self.evaluate(f"(unsigned long)${name}"))

    def set_register(self, name, value):
        self.evaluate(f"${name} = {value:#x}")

    def read(self, address, length):
        return bytes.fromhex(self.mi(f"-data-read-memory-bytes {address:#x} {length}")["memory"][0]["contents"])

    def write(self, address, data):
        self.mi(f"-data-write-memory-bytes {address:#x} {data.hex()}")

    def frames(self):
        return [_frame(fields) for fields in self.mi("-stack-list-frames")["stack"]]

    def threads(self):
        found = []
        for fields in self.mi("-thread-info")["threads"]:
            tid = int(re.search(r"(\d+)\)?$", fields["target-id"])[1])
            found.append(Thread(int(fields["id"]), tid, fields.get("name"), _frame(fields.get("frame", {})).function))
        return found

    def select(self, thread):
        self.mi(f"-thread-select {thread}")

    def monitor(self, text):
        return self.command(f"monitor {text}")

    def pass_signal(self, name):
        self.command(f"handle {name} nostop noprint pass")

    def detach(self):
        self.mi("-target-detach")

    def kill(self):
        self.command("kill")

    def crash(self):
        """Kills the debugger itself."""
        self.process.close()

    close = crash
