"""What a test can ask of gdb and lldb alike."""

from dataclasses import dataclass

from .wire import Relay, Wire


class CommandError(AssertionError):
    """The debugger refused a command; the text is its message."""


@dataclass
class Stop:
    reason: str  # breakpoint, step, watchpoint, signal, exception, exec, exited, killed, or the client's own word
    function: str | None = None
    line: int | None = None
    pc: int | None = None
    thread: int | None = None  # the debugger's number for it
    signal: str | None = None
    status: int | None = None
    number: int | None = None  # of the breakpoint or watchpoint
    description: str = ""


@dataclass
class Frame:
    function: str | None
    line: int | None
    pc: int


@dataclass
class Thread:
    number: int
    tid: int
    name: str | None
    function: str | None


class Debugger:
    """Subclasses add: command, open, go, wait, step, next, finish, stepi, break_at, delete, hits, watch, unwatch,
    evaluate, value, register, set_register, read, write, frames, threads, select, monitor, pass_signal, detach, kill.
    """

    name = None
    server = program = relay = None

    def __init__(self, backend):
        self.backend = backend
        self.history = []

    def connect(self, server, program=None, **options):
        """Connects through a relay that records the wire, and returns the first stop."""
        self.server = server
        self.program = program or server.program
        self.relay = self.backend.own(Relay(server.port))
        return self.open(f"127.0.0.1:{self.relay.port}", **options)

    def launch(self, program, *args, until="main", options=(), env=None, **build):
        """Has rspd launch the program, connects, and runs to `until`."""
        program = self.backend.build(program, **build)
        stop = self.connect(self.backend.launch(program, *args, options=options, env=env))
        return self.run_to(until) if until else stop

    def attach(self, program, *args, options=(), **build):
        """Starts the program as a service, has rspd attach to it, connects, and returns the service."""
        service = self.backend.service(self.backend.build(program, **build), *args)
        self.connect(self.backend.attach(service, options=options))
        return service

    def run_to(self, location):
        number = self.break_at(location)
        stop = self.resume()
        assert stop.reason == "breakpoint", f"stopped short of {location}: {stop}"
        self.delete(number)
        return stop

    def run(self, command):
        """Gives a command that resumes the program, and returns the stop."""
        self.command(command)
        return self.wait()

    def resume(self):
        self.go()
        return self.wait()

    def backtrace(self):
        """Function names, innermost first, as far as main."""
        names = [frame.function for frame in self.frames()]
        return names[: names.index("main") + 1] if "main" in names else names

    def wire(self):
        """All the traffic so far or, in a `with`, the traffic of that block."""
        return Wire(self.relay)

    def transcript(self):
        return f"{self.name}:\n" + "\n".join(line[:600] for line in self.history[-60:])
