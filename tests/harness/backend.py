"""Starts servers and the programs that they debug, on one backend, and checks what they leave behind."""

import itertools
import os
import re
import secrets
import signal
import socket
from pathlib import Path

from . import programs
from .machines import HOST
from .process import Process, Stream
from .raw import Raw
from .settings import BUILD, THROUGH_LINK, TIMEOUT, WITH_PEERS, tool
from .toolchain import Toolchain

MODEL_FAULT_STATUS = 86
# Above any pid of Linux, because rspd keeps its own inside the model.
FIRST_GUEST_PID = 5_000_000
# These never block, and would use all of the model's head start on work that is slow to emulate.
RESTLESS_PROGRAMS = {"churn", "reloader"}
CRASHES = {-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGABRT, -signal.SIGILL, -signal.SIGFPE, -signal.SIGPIPE}


def _open_fifo(path):
    """Makes a FIFO and returns (read end, write end). While the latter is open, readers see no end of file."""
    os.mkfifo(path)
    read_end = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    write_end = os.open(path, os.O_WRONLY)
    os.set_blocking(read_end, True)
    return read_end, write_end


class Server(Process):
    """rspd. `stdout` and `send` also reach a program that it launched. On the model, `report` is XNU_REPORT."""

    port = None  # on the host, wherever rspd runs
    machine = HOST
    program = None
    report = None
    may_crash = False

    def listening(self):
        self.port = self.machine.reach(int(self.stderr.find(r"Listening on port (\d+)\D")[1]))
        return self

    def stop(self):
        """Tells it to quit, and returns its status."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def check(self):
        self.close_input()
        status = self.stop()
        errors = self.stderr.text if self.stderr else ""  # A test may send them elsewhere.
        faults = re.findall(r"^.*(?:xnu: FAULT|Sanitizer|runtime error:).*$", errors, re.MULTILINE)
        if not self.may_crash:
            assert not faults and status != MODEL_FAULT_STATUS, f"the server left faults: {faults}"
            assert status not in CRASHES, f"the server crashed with signal {-status}"


class Service:
    """A program that rspd did not start. It prints `ready` once it may be attached to, and ends with its input."""

    def __init__(self, program):
        self.program = program
        self.pid = self.stdout = None

    def ask(self, line, pattern):
        self.send(line)
        return self.stdout.expect(pattern)

    def finish(self):
        """Ends its input, and returns its exit status or minus the signal that killed it."""
        self.close_input()
        return self.wait()


class NativeService(Service):
    def __init__(self, program, args, later, execute):
        super().__init__(program)
        self._argv, self._execute = [program, *args], execute
        self._process = None
        if not later:
            self.start()
            self.stdout.expect("ready\n")

    def start(self):
        self._process = self._execute(self._argv)
        self.pid, self.stdout = self._process.pid, self._process.stdout

    def send(self, line):
        self._process.send(line)

    def wait(self):
        return self._process.wait()

    def close_input(self):
        if self._process:
            self._process.close_input()

    def close(self):
        if self._process:
            self._process.close()

    def transcript(self):
        return self._process.transcript() if self._process else ""


class ModelService(Service):
    """It lives inside the next server that the test starts, and outlives it only while the model drains."""

    def __init__(self, program, args, later, traits, pid, folder):
        super().__init__(program)
        self.pid, self.later, self.server = pid, later, None
        self._trigger = folder / f"{pid}.start"
        held_input, self._input = _open_fifo(folder / f"{pid}.in")
        output, held_output = _open_fifo(folder / f"{pid}.out")
        self._held = [held_input, held_output]
        self.stdout = Stream(f"stdout of process {pid}", output)
        words = [f"pid={pid}", f"stdin={folder}/{pid}.in", f"stdout={folder}/{pid}.out", *traits]
        if later:
            words.append(f"when={self._trigger}")
        self.description = " ".join(map(str, [*words, program, *args]))

    def start(self):
        self._trigger.touch()

    def send(self, line):
        os.write(self._input, line.encode() + b"\n")

    def wait(self):
        pattern = rf"pid {self.pid} (?:exited with status (\d+)|was killed by signal (\d+)|is still running)\n"
        ending = self.server.report.find(pattern)
        assert ending[1] or ending[2], ending[0]
        return int(ending[1]) if ending[1] else -int(ending[2])

    def close_input(self):
        if self._input is not None:
            os.close(self._input)
            self._input = None

    def close(self):
        self.close_input()
        while self._held:
            os.close(self._held.pop())

    def transcript(self):
        return f"XNU_RUN={self.description}\n{self.stdout.text[-2000:]}"


class Backend:
    """One of `linux`, `darwin` and `model-CPU`, on one machine, for the length of one test."""

    def __init__(self, name, folder, seed=None, machine=HOST):
        self.name, self.folder, self.machine = name, folder, machine
        self.is_model = name.startswith("model-")
        self.toolchain = Toolchain(*name.split("-")) if self.is_model else machine.toolchain
        self.is_mach, self.cpu = self.toolchain.is_mach, self.toolchain.cpu
        self.platform = "remote-" + ("linux" if not self.is_mach else "ios" if self.cpu == "armv7" else "macosx")
        self.pointer_size = 4 if self.cpu in ("armv7", "i386") else 8
        self.rspd = Path(os.environ.get("RSPD_MODEL", BUILD / "rspd-model")) if self.is_model else machine.rspd
        self.env = {"XNU_CPU": self.cpu, "XNU_DRAIN": int(TIMEOUT)} if self.is_model else {}
        if seed is not None:
            self.env["XNU_SEED"] = seed
        self.peer = "gdbserver"
        self.compiler = None  # unless a test names one
        self.unique = secrets.token_hex(4)  # for names that no other test may share
        self._owned = []
        self._held = []
        self._numbers = itertools.count(FIRST_GUEST_PID)

    def own(self, thing):
        """Closes `thing` when the test ends, and shows its transcript if the test fails."""
        self._owned.append(thing)
        return thing

    def disown(self, thing):
        """Closes it now."""
        self._owned.remove(thing)
        thing.close()

    def _all(self, kind):
        return [thing for thing in self._owned if isinstance(thing, kind)]

    def build(self, name, opt="-O0", flags=(), compiler=None, shared=False):
        """tests/programs/NAME.c or .cpp, or the source at a Path. The model always uses clang."""
        if isinstance(name, programs.Program):
            return name
        flags = tuple(map(str, flags))
        program = programs.build(
            self.toolchain, self.machine.folder, name, opt, flags, compiler or self.compiler, shared
        )
        self.machine.put(program.path.parent)
        return program

    def _execute(self, argv, kind=Process, **popen):
        """On the machine, which first gets what the test has written in its folder."""
        self.machine.put(self.folder)
        return kind(argv, start=self.machine.start, **popen)

    def execute(self, *argv, **popen):
        """Any other process that the test needs beside rspd."""
        return self.own(self._execute(argv, **popen))

    def spawn(self, *argv, env=None, **popen):
        """Any other process that the test needs on the host."""
        return self.own(Process(argv, env={**self.env, **(env or {})}, **popen))

    def service(self, program, *args, later=False, traits=()):
        """A process to attach to. Make it before the server. With `later`, it waits for its `start`."""
        program = self.build(program)
        if self.is_model:
            return self.own(ModelService(program, args, later, traits, next(self._numbers), self.folder))
        return self.own(NativeService(program, args, later, self._execute))

    def start(self, *args, env=None, wrapper=(), **popen):
        """rspd with exactly these arguments, not waited for."""
        env = {**self.env, **(env or {})}
        report = None
        guests = [service for service in self._all(ModelService) if not service.server]
        if self.is_model:
            env["XNU_REPORT"] = self.folder / f"report{next(self._numbers)}"
            read_end, write_end = _open_fifo(env["XNU_REPORT"])
            self._held.append(write_end)
            report = Stream("the model's report", read_end)
        if guests:
            env["XNU_RUN"] = ";".join(service.description for service in guests)
        if any(service.program.source.stem in RESTLESS_PROGRAMS for service in guests if service.program.source):
            env["XNU_HEAD_START"] = 100_000
        server = self.execute(*wrapper, self.rspd, *args, kind=Server, env=env, **popen)
        server.report, server.machine = report, self.machine
        for service in guests:
            service.server = server
            if not service.later:
                service.stdout.expect("ready\n")
        return server

    def run(self, *args, **options):
        """rspd to its end: (status, stdout, stderr)."""
        server = self.start(*args, **options)
        for service in self._all(ModelService):
            service.close_input()
        return server.wait(), server.stdout.all(), server.stderr.all()

    def serve(self, *args, options=(), is_direct=False, **popen):
        """`rspd OPTIONS 127.0.0.1:0 ARGS`, listening. Under RSPD_LINK=1, `port` is that of a link to it, unless the
        test needs a direct way in, as for a link of its own."""
        if WITH_PEERS:
            return self._serve_peer(args)
        server = self.start(*options, "127.0.0.1:0", *args, **popen).listening()
        if THROUGH_LINK and not is_direct:
            link = self.spawn(BUILD / "rspd-link", "--tcp", "127.0.0.1", "--listen", "127.0.0.1:0", server.port)
            server.port = int(link.stderr.find(r"Listening on port (\d+)\D")[1])
        return server

    def _serve_peer(self, args):
        if self.peer == "lldb-server":
            command = [tool("lldb-server"), "gdbserver", "--named-pipe", "/dev/stderr", "127.0.0.1:0", *args]
            server = self.own(Server(command))
            server.port = int(server.stderr.find(r"(\d+)\0")[1])
            return server
        mode = args[:1] if args[:1] == ("--attach",) else () if args else ("--multi",)
        return self.own(Server([tool("gdbserver"), *mode, "127.0.0.1:0", *args[1:]])).listening()

    def launch(self, program, *args, **options):
        """A server that has launched the program."""
        program = self.build(program)
        server = self.serve("--", program, *args, **options)
        server.program = program
        return server

    def attach(self, service, **options):
        """A server that has attached to the service."""
        server = self.serve("--attach", service.pid, **options)
        server.program = service.program
        return server

    def connect(self, server, dialect="gdb", features=""):
        """A raw client. With no dialect it has sent nothing yet."""
        client = self.own(Raw(socket.create_connection(("127.0.0.1", server.port)), server.program))
        client.server, client.is_thumb = server, "-marm" not in self.toolchain.flags
        return client.handshake(dialect, features) if dialect else client

    def client(self, program, *args, dialect="gdb", until="main", **options):
        """A raw client of a new server, which has launched the program and run it to `until`: (client, thread)."""
        client = self.connect(self.launch(program, *args, **options), dialect)
        client.status()
        return client, client.run_to(until).thread

    def check(self):
        """After a test has passed: every server quits when told to, has not crashed, and left the model clean."""
        for service in self._all(Service):
            service.close_input()
        for server in self._all(Server):
            server.close_input() if WITH_PEERS else server.check()

    def close(self):
        for service in self._all(Service):
            service.close_input()
        for server in self._all(Server):
            server.signal(signal.SIGTERM)
        while self._owned:
            self._owned.pop().close()
        while self._held:
            os.close(self._held.pop())
        self.machine.forget_ports()

    def transcript(self):
        return "\n\n".join(thing.transcript() for thing in [*self._owned[-12:], self.machine])
