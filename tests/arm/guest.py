"""A real ARM Linux kernel under QEMU, and a backend of the end-to-end harness whose processes run on it."""

import contextlib
import functools
import gzip
import os
import re
import socket
import struct
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import BUILD, TIMEOUT, Backend, Process, Raw, Server, Stream, tool
from harness.backend import NativeService
from harness.raw import AT_ENTRY

AGENT_PORT = 1000
SERVER_PORTS = range(1234, 1238)
GUEST_ADDRESS = "10.0.2.15"
MODULES = ["virtio_mmio", "failover", "net_failover", "virtio_net"]  # in the order in which they load
LIBRARIES = ["ld-linux-*", "libc.so.6", "libm.so.6", "libgcc_s.so.1", "libpthread.so.0"]


@dataclass(frozen=True)
class Board:
    debian_name: str
    triplet: str
    kernel: str
    qemu: str
    options: str

    @property
    def images(self):
        name = self.debian_name
        return Path(f"/usr/lib/debian-installer/images/12/{name}/text/debian-installer/{name}")

    @property
    def sysroot(self):
        return Path("/usr") / self.triplet


BOARDS = {
    "arm64": Board("arm64", "aarch64-linux-gnu", "linux", "aarch64", "-M virt -cpu max,pauth-impdef=on,sve=off"),
    "armv7": Board("armhf", "arm-linux-gnueabihf", "vmlinuz", "arm", "-M virt,highmem=off -cpu cortex-a15"),
}


def _cpio_entry(name, mode, contents=b""):
    fields = [0, mode, 0, 0, 1, 0, len(contents), 0, 0, 0, 0, len(name) + 1, 0]
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + name.encode() + b"\0"
    return header + bytes(-len(header) % 4) + contents + bytes(-len(contents) % 4)


def _network_modules(initrd):
    found = {}
    with gzip.open(initrd) as archive:
        while len(found) < len(MODULES):
            header = archive.read(110)
            size, name_size = int(header[54:62], 16), int(header[94:102], 16)
            name = Path(archive.read(name_size + -(110 + name_size) % 4).rstrip(b"\0").decode())
            contents = archive.read(size + -size % 4)[:size]
            if name.suffix == ".ko" and name.stem in MODULES:
                found[name.stem] = contents
    return [found[name] for name in MODULES]


def _initramfs(cpu, board):
    files = {name: (BUILD / "arm" / cpu / name).read_bytes() for name in ("init", "rspd")}
    files |= {f"modules/{i}.ko": module for i, module in enumerate(_network_modules(board.images / "initrd.gz"))}
    files |= {f"lib/{path.name}": path.read_bytes() for name in LIBRARIES for path in board.sysroot.glob(f"lib/{name}")}
    entries = [_cpio_entry(name, 0o40755) for name in ("dev", "proc", "tmp", "lib", "modules")]
    entries += [_cpio_entry(name, 0o100755, contents) for name, contents in files.items()]
    return b"".join(entries) + _cpio_entry("TRAILER!!!", 0)


class Guest:
    """A running machine, whose programs are compiled with `flags`. It can reach nothing outside."""

    def __init__(self, cpu, folder, flags):
        self.cpu, self.board, self.flags = cpu, BOARDS[cpu], flags
        if not self.board.images.exists():
            pytest.skip(f"debian-installer-12-netboot-{self.board.debian_name} is not installed")
        self.stored = set()
        (folder / "initramfs").write_bytes(_initramfs(cpu, self.board))
        forwards = "".join(f",hostfwd=tcp:127.0.0.1:0-{GUEST_ADDRESS}:{port}" for port in (AGENT_PORT, *SERVER_PORTS))
        self.qemu = Process(
            [
                tool(f"qemu-system-{self.board.qemu}"),
                *self.board.options.split(),
                *("-m", 512, "-smp", 2, "-nodefaults", "-display", "none", "-serial", "mon:stdio", "-no-reboot"),
                *("-kernel", self.board.images / self.board.kernel, "-initrd", folder / "initramfs"),
                *("-append", "console=ttyAMA0 quiet panic=-1 cryptomgr.notests mitigations=off"),
                *("-netdev", f"user,id=net,restrict=on,ipv6=off{forwards}", "-device", "virtio-net-device,netdev=net"),
            ]
        )
        try:
            self.qemu.stdout.expect("guest ready", timeout=3 * TIMEOUT)
            self.qemu.send("\x01cinfo usernet")  # to QEMU's monitor, for the ports that it picked
            self.ports = {
                port: int(self.qemu.stdout.find(rf"127\.0\.0\.1 +(\d+) +{re.escape(GUEST_ADDRESS)} +{port} ")[1])
                for port in (AGENT_PORT, *SERVER_PORTS)
            }
        except BaseException:
            self.close()
            raise

    def close(self):
        self.qemu.close()


class GuestProcess(Process):
    """A process on the guest, by way of init.c. Arguments that name files of the host are copied there first."""

    def __init__(self, guest, argv, env=None, files=()):
        self.argv = [str(word) for word in argv]
        self.name = os.path.basename(self.argv[0])
        self.status = None
        self._started, self._ended = threading.Event(), threading.Event()
        self._socket = socket.create_connection(("127.0.0.1", guest.ports[AGENT_PORT]))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input_is_open = True
        pipes = {kind: os.pipe() for kind in (b"1", b"2")}
        self.stdout = Stream(f"stdout of {self.name}", pipes[b"1"][0])
        self.stderr = Stream(f"stderr of {self.name}", pipes[b"2"][0])
        threading.Thread(target=self._receive, args=({k: pipe[1] for k, pipe in pipes.items()},), daemon=True).start()

        for path in {*self.argv, *map(str, files)} - guest.stored:
            if os.path.isabs(path) and os.path.isfile(path):
                self._send(b"F", path.encode() + b"\0" + Path(path).read_bytes())
                guest.stored.add(path)
        for name, value in (env or {}).items():
            self._send(b"E", f"{name}={value}".encode())
        for word in self.argv:
            self._send(b"A", word.encode())
        self._send(b"R")
        assert self._started.wait(TIMEOUT), f"the guest did not start {self.name}:\n{guest.qemu.transcript()}"

    def _send(self, kind, payload=b""):
        self._socket.sendall(kind + struct.pack("<I", len(payload)) + payload)

    def _receive(self, outputs):
        with contextlib.suppress(OSError), self._socket.makefile("rb") as frames:
            while len(header := frames.read(5)) == 5:
                kind, payload = header[:1], frames.read(int.from_bytes(header[1:], "little"))
                if kind == b"P":
                    self.pid = int.from_bytes(payload, "little")
                    self._started.set()
                elif kind == b"X":
                    self.status = os.waitstatus_to_exitcode(int.from_bytes(payload, "little"))
                    self._ended.set()
                elif payload:
                    os.write(outputs[kind], payload)
                else:
                    os.close(outputs.pop(kind))
        for fd in outputs.values():
            os.close(fd)

    def send(self, line):
        self._send(b"I", line.encode() + b"\n")

    def close_input(self):
        if self._input_is_open:
            self._send(b"I")
        self._input_is_open = False

    def signal(self, number):
        if self.running:
            self._send(b"K", bytes([number]))

    def wait(self, timeout=TIMEOUT):
        assert self._ended.wait(timeout), f"{self.name} did not exit"
        return self.status

    def close(self):
        self.signal(9)
        self._ended.wait(TIMEOUT)
        self._input_is_open = False
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def transcript(self):
        return f"$ {' '.join(self.argv)}\n{self.stdout.text[-3000:]}{self.stderr.text[-3000:]}[status {self.status}]"


class GuestServer(GuestProcess, Server):
    pass


class GuestService(NativeService):
    def __init__(self, guest, program, args, later):
        self._guest = guest
        super().__init__(program, args, later)

    def start(self):
        self._process = GuestProcess(self._guest, self._argv)
        self.pid, self.stdout = self._process.pid, self._process.stdout


class GuestRaw(Raw):
    """Knows of 32-bit processes, and of programs that are not Thumb."""

    word, trap_size = "Q", 4

    def _find_slide(self):
        entry = dict(struct.iter_unpack(2 * self.word, self.transfer("auxv")))[AT_ENTRY]
        return (entry & ~1) - self.program.symbols["_start"]


@functools.cache
def _clang_flags(triplet):
    runtime = subprocess.check_output([tool(f"{triplet}-gcc"), "-print-libgcc-file-name"], text=True).strip()
    return f"--target={triplet}", f"--gcc-install-dir={Path(runtime).parent}"


class GuestBackend(Backend):
    def __init__(self, guest, folder):
        super().__init__("linux", folder)
        self.guest, self.cpu = guest, guest.cpu
        self.pointer_size = 4 if self.cpu == "armv7" else 8
        self._ports = iter(SERVER_PORTS)

    def build(self, name, opt="-O0", flags=(), compiler=None, shared=False):
        triplet = self.guest.board.triplet
        if compiler == "clang":
            flags = (*flags, *_clang_flags(triplet))
        return super().build(name, opt, (*flags, *self.guest.flags), compiler or f"{triplet}-gcc", shared)

    def service(self, program, *args, later=False, traits=()):
        return self.own(GuestService(self.guest, self.build(program), args, later))

    def start(self, *args, env=None):
        return self.own(GuestServer(self.guest, ["/rspd", *args], env))

    def serve(self, *args, options=(), env=None):
        port = next(self._ports)
        server = self.start(*options, f"{GUEST_ADDRESS}:{port}", *args, env=env).listening()
        server.port = self.guest.ports[port]
        return server

    def connect(self, server, dialect="gdb", features=""):
        client = self.own(GuestRaw(socket.create_connection(("127.0.0.1", server.port)), server.program))
        client.server = server
        if self.cpu == "armv7":
            client.word, client.trap_size = "I", 4 if "-marm" in self.guest.flags else 2
        return client.handshake(dialect, features)

    def transcript(self):
        return f"{super().transcript()}\n\nThe console:\n{self.guest.qemu.stdout.text[-1000:]}"
