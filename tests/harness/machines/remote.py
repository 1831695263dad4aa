"""A machine other than the host, used through the agent that runs there."""

import asyncio
import contextlib
import functools
import hashlib
import os
import secrets
import shutil
import socket
import threading
from pathlib import Path

from ..settings import MACHINE_FOLDER, TIMEOUT
from ..toolchain import Toolchain
from .agent import Agent, Call, RemoteChild, Tunnel, pack, unpack
from .host import Machine


class RemoteMachine(Machine):
    """Subclasses add `_dial`, which gives a connection to the agent. It is called when the machine is first used."""

    is_host = has_system = False
    sysroot = None

    def __init__(self):
        self._helpers = contextlib.ExitStack()
        self._ports = contextlib.ExitStack()
        self._sent = {}

    @functools.cached_property
    def folder(self):
        MACHINE_FOLDER.mkdir(mode=0o700, parents=True, exist_ok=True)
        assert MACHINE_FOLDER.lstat().st_uid == os.getuid(), f"{MACHINE_FOLDER} is another user's"
        return MACHINE_FOLDER

    @functools.cached_property
    def toolchain(self):
        return Toolchain(self._agent.system, self._agent.cpu)

    @functools.cached_property
    def _agent(self):
        return self._helpers.enter_context(contextlib.closing(Agent(self._dial())))

    @functools.cached_property
    def _loop(self):
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        return loop

    def _staged(self, binary):
        """A path below `folder` for a binary, which no other version of it gets."""
        assert binary.exists(), f"{binary} is missing: docs/development/testing.md says how to build it"
        return self.folder / f"{binary.name}-{hashlib.sha256(binary.read_bytes()).hexdigest()[:12]}" / binary.name

    @functools.cached_property
    def rspd(self):
        binary = Path(os.environ.get("RSPD", self.toolchain.binaries / "rspd"))
        path = self._staged(binary)
        self._send_once(binary, path)
        return path

    def start(self, argv, env, cwd=None, **descriptors):
        return RemoteChild(self._agent, argv, env, cwd or self.folder, **descriptors)

    def kill(self, pid, number):
        assert pid > 1
        self._agent.call(Call.KILL, pid, number and self._agent.signals[number])

    def read(self, path):
        return b"".join(self._agent.chunks(self._agent.call(Call.OPEN, payload=pack(path))[0]))

    def listdir(self, path):
        return [name for name in unpack(self._agent.call(Call.LIST, payload=pack(path))[1]) if name not in (".", "..")]

    def resolve(self, path):
        return unpack(self._agent.call(Call.RESOLVE, payload=pack(path))[1])[0]

    def _make_folder(self, path):
        agent = self._agent  # Starting it can miss a file too.
        try:
            agent.call(Call.MAKE_FOLDER, payload=pack(path))
        except FileNotFoundError:
            self._make_folder(path.parent)
            self._make_folder(path)
        except FileExistsError:
            pass

    def _send(self, source, path):
        """Under another name first, because another run may be using the file, and Darwin remembers a signature."""
        partial = f"{path}.{secrets.token_hex(4)}"
        fd = self._agent.call(Call.CREATE, number=source.stat().st_mode & 0o777, payload=pack(partial))[0]
        self._agent.write(fd, source.read_bytes())
        self._agent.call(Call.CLOSE, fd)
        self._agent.call(Call.RENAME, payload=pack(partial, path))

    def _send_once(self, source, path):
        """For a path that names its contents."""
        self._make_folder(path.parent)
        if not self.exists(path):
            self._send(source, path)

    @functools.cached_property
    def _shares_files(self):
        """As `ssh localhost` does."""
        self._make_folder(self.folder)
        probe = self.folder / secrets.token_hex(8)
        probe.touch()
        try:
            return self.exists(probe)
        finally:
            probe.unlink()

    def put(self, path):
        assert self.folder in Path(path).parents, f"{path} is not below {self.folder}"
        if not self._shares_files:
            self._put(Path(path))
        return path

    def _put(self, path):
        status = path.stat()
        version = (status.st_mtime_ns, status.st_size, status.st_mode)
        if path.is_dir():
            if path not in self._sent:
                self._make_folder(path)
            for entry in path.iterdir():
                with contextlib.suppress(FileNotFoundError):
                    self._put(entry)
        elif self.folder / "programs" in path.parents and path not in self._sent:
            self._send_once(path, path)
        elif path.is_file() and self._sent.get(path) != version:
            self._make_folder(path.parent)
            self._send(path, path)
        self._sent[path] = version

    def remove(self, path):
        """On the host too."""
        with contextlib.suppress(NotADirectoryError):
            for name in self.listdir(path):
                self.remove(Path(path) / name)
        self._agent.call(Call.REMOVE, payload=pack(path))
        self._sent.pop(Path(path), None)
        if os.path.lexists(path):
            shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(TIMEOUT)

    def reach(self, port):
        def connect():
            return self._agent.call(Call.CONNECT, number=port)[0]

        server = self._run(self._loop.create_server(lambda: Tunnel(self._agent, connect), "127.0.0.1", 0, backlog=1024))
        self._ports.callback(self._loop.call_soon_threadsafe, server.close)
        return server.sockets[0].getsockname()[1]

    def expose(self, port):
        listener, their_port = self._agent.call(Call.LISTEN)

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    fd = self._agent.call(Call.ACCEPT, listener, timeout=None)[0]
                    tunnel = functools.partial(Tunnel, self._agent, lambda fd=fd: fd)
                    self._run(self._loop.create_connection(tunnel, "127.0.0.1", port))

        threading.Thread(target=accept, daemon=True).start()
        self._ports.callback(self._agent.begin, Call.CLOSE, listener)
        return int.from_bytes(their_port, "big")

    def forget_ports(self):
        self._ports.close()

    def close(self):
        self._helpers.close()


class ListeningMachine(RemoteMachine):
    """A bare guest whose agent someone else has started."""

    def __init__(self, address):
        super().__init__()
        host, _, port = address.rpartition(":")
        self._address = (host or "127.0.0.1", int(port))

    def _dial(self):
        return socket.create_connection(self._address)
