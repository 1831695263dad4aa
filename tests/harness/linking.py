"""What the tests of the gate and of rspd-link share."""

from .backend import Server
from .settings import BUILD, tool

LINK = BUILD / "rspd-link"
SECRET = "5f3a9c0e7b1d48a2966c0d3e8f417b25"
HELLO = f"qRspdLink:1;token:{SECRET.encode().hex()}"


def token_file(backend, contents=SECRET + "\n", mode=0o600, name="token"):
    path = backend.folder / name
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    path.chmod(mode)
    return path


def start_server(backend, program, *args, options=()):
    """A server that has launched the program, with no link in front of it whatever RSPD_LINK says."""
    program = backend.build(program)
    server = backend.start(*options, "127.0.0.1:0", "--", program, *args).listening()
    server.program = program
    return server


def start_link(backend, server, *args, env=None):
    """A listening link, which stands in for `server` wherever the harness takes one."""
    link = backend.own(Server([LINK, "--listen", "127.0.0.1:0", *args], env=env)).listening()
    link.program = server and server.program
    return link


def tcp_link(backend, server, *options):
    return start_link(backend, server, "--tcp", "127.0.0.1", *options, server.port)


def what_the_user_sees(backend, client, address, env=None):
    """All that a debugger prints when told to connect."""
    if client == "gdb":
        argv = [tool("gdb"), "-nx", "-batch", "-ex", "set remotetimeout 60", "-ex", f"target remote {address}"]
    else:
        argv = [tool(client), "-x", "-b", "-o", f"gdb-remote {address}"]
    process = backend.spawn(*argv, env=env)
    process.close_input()
    return process.stdout.all() + process.stderr.all()
