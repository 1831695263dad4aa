"""The host's end of agent.c's protocol, and the processes and connections that it carries."""

import asyncio
import contextlib
import enum
import errno
import itertools
import os
import signal
import socket
import struct
import subprocess
import threading
from concurrent.futures import Future

from ..settings import TIMEOUT

Call = enum.IntEnum(
    "Call",
    "HELLO SPAWN WAIT KILL OPEN CREATE RENAME MAKE_FOLDER REMOVE LIST RESOLVE CONNECT LISTEN ACCEPT READ WRITE "
    "SHUT_DOWN CLOSE",
    start=0,
)
HEADER = struct.Struct("<IIiiI")
CHUNK = 256 << 10
WRITES_IN_FLIGHT = 8


def pack(*words):
    return b"".join(os.fsencode(word) + b"\0" for word in words)


def unpack(payload):
    return [os.fsdecode(word) for word in payload.split(b"\0")[:-1]]


class Agent:
    """Any thread may call. A call gives (result, payload), or raises OSError. Only errors up to ERANGE have the same
    numbers on every system."""

    def __init__(self, connection):
        self._socket = connection
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._ids = itertools.count()
        self._unanswered = {}
        self._sending = threading.Lock()
        threading.Thread(target=self._receive, daemon=True).start()
        self.system, self.cpu, *signals = unpack(self.call(Call.HELLO)[1])
        pairs = (word.split("=") for word in signals)
        self.signals = {signal.Signals[name]: int(number) for name, number in pairs}

    def _receive(self):
        with contextlib.suppress(OSError), self._socket.makefile("rb") as stream:
            while len(header := stream.read(HEADER.size)) == HEADER.size:
                number, _, _, result, size = HEADER.unpack(header)
                self._acknowledge()
                payload, future = stream.read(size), self._unanswered.pop(number)
                if result < 0:
                    future.set_exception(OSError(-result, f"error {-result} on the remote machine"))
                else:
                    future.set_result((result, payload))
        self.close()
        with self._sending:
            while self._unanswered:
                self._unanswered.popitem()[1].set_exception(OSError(errno.EPIPE, "the agent is gone"))

    def _acknowledge(self):
        """QEMU's forwarded port holds each small reply until the one before is acknowledged, which can take 40 ms."""
        if self._socket.family != socket.AF_UNIX and hasattr(socket, "TCP_QUICKACK"):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def begin(self, call, subject=0, number=0, payload=b""):
        future = Future()
        future.set_running_or_notify_cancel()
        with self._sending:
            self._unanswered[identifier := next(self._ids)] = future
            self._socket.sendall(HEADER.pack(identifier, call, subject, number, len(payload)) + payload)
        return future

    def call(self, call, subject=0, number=0, payload=b"", timeout=TIMEOUT):
        return self.begin(call, subject, number, payload).result(timeout)

    def chunks(self, fd, timeout=TIMEOUT):
        """Reads a descriptor to its end, and closes it."""
        try:
            while chunk := self.call(Call.READ, fd, timeout=timeout)[1]:
                yield chunk
        finally:
            self.begin(Call.CLOSE, fd)

    def write(self, fd, data):
        for start in range(0, len(data), CHUNK):
            self.call(Call.WRITE, fd, payload=data[start : start + CHUNK])

    def close(self):
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


class _Input:
    def __init__(self, agent, fd):
        self._agent, self._fd = agent, fd

    def write(self, data):
        assert self._fd is not None, "the input is closed"
        self._agent.write(self._fd, data)

    def close(self):
        fd, self._fd = self._fd, None
        if fd is not None:
            with contextlib.suppress(OSError):
                self._agent.begin(Call.CLOSE, fd)


class RemoteChild:
    """What Process needs of a subprocess.Popen."""

    def __init__(self, agent, argv, env, cwd, stdin, stdout, stderr, **others):
        is_plain = stdin in (subprocess.PIPE, subprocess.DEVNULL) and isinstance(stdout, int) and not others
        assert is_plain, "descriptors cannot be handed to a remote process: mark the test needs('host')"
        variables = [f"{name}={value}" for name, value in env.items()]
        self._agent, self.returncode = agent, None
        self.pid, ends = agent.call(Call.SPAWN, number=len(variables), payload=pack(cwd, *variables, *argv))
        self._ending = agent.begin(Call.WAIT, self.pid)
        input_end, *outputs = struct.unpack("<3i", ends)
        self.stdin = _Input(agent, input_end)
        if stdin == subprocess.DEVNULL:
            self.stdin.close()
        for source, sink in zip(outputs, (stdout, stderr), strict=True):
            threading.Thread(target=self._copy, args=(source, os.dup(sink)), daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError), open(sink, "wb") as pipe:
            for chunk in self._agent.chunks(source, timeout=None):
                pipe.write(chunk)
                pipe.flush()

    def wait(self):
        if self._ending.exception():
            self.returncode = -signal.SIGKILL  # as the agent does when it leaves
        elif (status := self._ending.result()[0]) < 256:
            self.returncode = status
        else:
            ours = {theirs: ours for ours, theirs in self._agent.signals.items()}
            self.returncode = -ours.get(status - 256, status - 256)

    def send_signal(self, number, to_group=False):
        self._agent.call(Call.KILL, -self.pid if to_group else self.pid, self._agent.signals[number])


class Tunnel(asyncio.Protocol):
    """Joins a connection on the host to one of the machine's. What happens to the host's ends of all tunnels is passed
    on in order, so a server there sees one client leave before the next one comes. Neither side is read faster than
    the other takes it."""

    def __init__(self, agent, open_remote):
        self._agent, self._open_remote = agent, open_remote
        self._fd = self._transport = None
        self._writes, self._open_directions = 0, 2
        self._may_write = asyncio.Event()

    def connection_made(self, transport):
        self._transport = transport
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._may_write.set()
        try:
            self._fd = self._open_remote()
        except OSError:
            transport.abort()
        else:
            self._reader = asyncio.create_task(self._copy_to_host())

    async def _copy_to_host(self):
        try:
            while await self._may_write.wait() and self._fd is not None:
                data = (await asyncio.wrap_future(self._agent.begin(Call.READ, self._fd)))[1]
                if not data or self._transport.is_closing():
                    break
                self._transport.write(data)
            self._transport.write_eof()
            self._end_direction()
        except OSError:
            self._transport.close()

    def _end_direction(self, future=None):
        self._open_directions -= 1
        if not self._open_directions or (future and future.exception()):
            self._transport.close()

    def data_received(self, data):
        self._writes += 1
        if self._writes == WRITES_IN_FLIGHT:
            self._transport.pause_reading()
        asyncio.wrap_future(self._agent.begin(Call.WRITE, self._fd, payload=data)).add_done_callback(self._written)

    def _written(self, future):
        self._writes -= 1
        self._transport.resume_reading()
        if future.exception() and self._reader.done():
            self._transport.close()

    def eof_received(self):
        asyncio.wrap_future(self._agent.begin(Call.SHUT_DOWN, self._fd)).add_done_callback(self._end_direction)
        return True

    def pause_writing(self):
        self._may_write.clear()

    def resume_writing(self):
        self._may_write.set()

    def connection_lost(self, error):
        fd, self._fd = self._fd, None
        self._may_write.set()
        if fd is not None:
            with contextlib.suppress(OSError):
                self._agent.begin(Call.CLOSE, fd, error is not None)
