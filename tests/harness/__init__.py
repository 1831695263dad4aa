"""What all the tests are written with. docs/development/testing.md is the guide."""

from .backend import Backend, Server, Service
from .dap import Dap
from .debugger import CommandError, Debugger, Frame, Stop, Thread
from .gdb import Gdb
from .lldb import Lldb
from .machines import until
from .process import Process, Stream
from .programs import Program
from .raw import Raw, StopReply, is_error, pairs
from .settings import BUILD, FULL, OWN_NETWORK, ROOT, RSPD, SEEDS, TIMEOUT, TOOLS, downloaded, scaled, tool
from .wire import Relay, Wire, escape, frame, unescape

__all__ = [
    "BUILD",
    "FULL",
    "OWN_NETWORK",
    "ROOT",
    "RSPD",
    "SEEDS",
    "TIMEOUT",
    "TOOLS",
    "Backend",
    "CommandError",
    "Dap",
    "Debugger",
    "Frame",
    "Gdb",
    "Lldb",
    "Process",
    "Program",
    "Raw",
    "Relay",
    "Server",
    "Service",
    "Stop",
    "StopReply",
    "Stream",
    "Thread",
    "Wire",
    "downloaded",
    "escape",
    "frame",
    "is_error",
    "pairs",
    "scaled",
    "tool",
    "unescape",
    "until",
]
