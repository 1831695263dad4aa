"""Sets up a server, a cable and perhaps a link, and runs a real debugger's script through them."""

import contextlib
import re
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cable import Cable, Counts
from harness import BUILD, Backend, Server, tool

PATIENCE = 1200
PEERS = {"gdb": "gdbserver", "lldb": "lldb-server"}
CABLE_RATE = 30e6

# Both debuggers read the C library from the host's disk, and neither its separate debug information. Nothing that
# shapes their traffic is changed.
SETTINGS = {
    "gdb": ["set sysroot /", "set debug-file-directory"],
    "lldb": ["settings set symbols.enable-external-lookup false", "settings set auto-confirm true"],
}


class WrongOutputError(Exception):
    """The run does not count."""


@dataclass
class Measurement:
    counts: Counts
    output: str


@contextlib.contextmanager
def machine(name="linux"):
    """A backend of the end-to-end harness, which ends whatever was started on it."""
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Backend(name, Path(folder))) as backend:
        yield backend


def serve(backend, server, *args):
    """`server` is gdbserver, lldb-server, rspd or link. `args` is `-- PROGRAM ...` or `--attach PID`."""
    if server == "lldb-server":
        started = backend.own(Server([tool(server), "gdbserver", "--named-pipe", "/dev/stderr", "127.0.0.1:0", *args]))
        started.port = int(started.stderr.find(r"(\d+)\0")[1])
        return started
    if server == "gdbserver":
        mode = args[:1] if args[0] == "--attach" else ()
        return backend.own(Server([tool(server), *mode, "127.0.0.1:0", *args[1:]])).listening()
    return backend.start("127.0.0.1:0", *args).listening()


def lay_cable(backend, server, started, delay_ms):
    """Returns the cable, and the port for the debugger. With no delay the rate is not capped either."""
    cable = backend.own(Cable(started.port, delay_ms / 1000, CABLE_RATE if delay_ms else None))
    if server != "link":
        return cable, cable.port
    link = Server([BUILD / "rspd-link", "--tcp", "127.0.0.1", "--listen", "127.0.0.1:0", cable.port])
    return cable, backend.own(link).listening().port


def run_script(backend, client, program, steps, cable, on_step=None, release=None):
    """`steps` pairs a name with commands; those named None are not measured. Returns a Measurement for each name.

    Between steps the debugger waits for us, so that no traffic is counted to the wrong one. `release` names
    another gdb than Debian 12's.
    """
    ours, theirs = socket.socketpair()
    python = "python" if client == "gdb" else "script"
    mark = f"{python} _ = os.write({theirs.fileno()}, b'.'), os.read({theirs.fileno()}, 1)"
    # On the model, gdb has only the ELF views that rspd serves.
    settings = [line for line in SETTINGS[client] if not (backend.is_model and "sysroot" in line)]
    lines = [*settings, f"{python} import os", mark]
    for _, commands in steps:
        lines += [*commands, mark]
    script, log = backend.folder / "script", backend.folder / "output"
    script.write_text("\n".join(lines) + "\n")
    if client == "gdb":
        argv = [tool(release or ("gdb-multiarch" if backend.is_model else "gdb")), "-nx", "-batch", "-x", script]
    else:
        argv = [tool("lldb"), "-x", "-b", "-s", script]

    results = {}
    with ours, theirs, log.open("w") as output, log.open(errors="replace") as reader:
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "pass_fds": [theirs.fileno()]}
        backend.spawn(*argv, *[program] * bool(program), **options)
        theirs.close()
        ours.settimeout(PATIENCE)
        before = None
        for name, _ in [(None, None), *steps]:
            if not ours.recv(1):
                raise WrongOutputError(f"{client} gave up: {log.read_text(errors='replace')[-600:]}")
            after, text = cable.counts(), reader.read()
            if name:
                results[name] = Measurement(after - before, text)
                if on_step:
                    on_step(name)
            before = cable.counts()
            ours.sendall(b".")
    return results


def connect_command(client, port):
    return f"target remote 127.0.0.1:{port}" if client == "gdb" else f"gdb-remote 127.0.0.1:{port}"


def monitor_command(client, text):
    return f"monitor {text}" if client == "gdb" else f"process plugin packet monitor {text}"


def demand(holds, what):
    if not holds:
        raise WrongOutputError(what)


def status_number(pid, field):
    return int(re.search(rf"^{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)[1])
