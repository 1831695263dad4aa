"""Debian's ARM Linux kernels under QEMU, with the agent as their first process. They can reach nothing outside."""

import gzip
import re
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from ..process import Process
from ..settings import TIMEOUT, tool
from ..toolchain import Toolchain
from .remote import RemoteMachine

AGENT_PORT = 1000
GUEST_ADDRESS = "10.0.2.15"
MODULES = ["virtio_mmio", "failover", "net_failover", "virtio_net"]  # in the order in which they load
LIBRARIES = ["ld-linux-*", "libc.so.6", "libm.so.6", "libgcc_s.so.1", "libpthread.so.0"]


@dataclass(frozen=True)
class Board:
    debian_name: str
    kernel: str
    qemu: str
    options: str

    @property
    def images(self):
        name = self.debian_name
        return Path(f"/usr/lib/debian-installer/images/12/{name}/text/debian-installer/{name}")


BOARDS = {
    "arm64": Board("arm64", "linux", "aarch64", "-M virt -cpu max,pauth-impdef=on,sve=off"),
    "armv7": Board("armhf", "vmlinuz", "arm", "-M virt,highmem=off -cpu cortex-a15"),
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


def _initramfs(binaries, board, sysroot):
    files = {name: (binaries / name).read_bytes() for name in ("init", "agent")}
    files |= {f"modules/{i}.ko": module for i, module in enumerate(_network_modules(board.images / "initrd.gz"))}
    files |= {f"lib/{path.name}": path.read_bytes() for name in LIBRARIES for path in sysroot.glob(f"lib/{name}")}
    entries = [_cpio_entry(name, 0o40755) for name in ("dev", "proc", "tmp", "lib", "modules")]
    entries += [_cpio_entry(name, 0o100755, contents) for name, contents in files.items()]
    return b"".join(entries) + _cpio_entry("TRAILER!!!", 0)


class Guest(RemoteMachine):
    """`kind` is arm64, armv7 or, for programs in armv7's other instruction set, armv7-arm."""

    def __init__(self, kind):
        super().__init__()
        cpu, _, instruction_set = kind.partition("-")
        self.toolchain = Toolchain("linux", cpu, ("-marm",) if instruction_set else ())
        self.sysroot = Path("/usr") / self.toolchain.triplet
        self._qemu, self._console_start = None, 0

    def _dial(self):
        board = BOARDS[self.cpu]
        if not board.images.exists():
            pytest.skip(f"debian-installer-12-netboot-{board.debian_name} is not installed")
        forward = f"hostfwd=tcp:127.0.0.1:0-{GUEST_ADDRESS}:{AGENT_PORT}"
        boot = f"console=ttyAMA0 quiet panic=-1 cryptomgr.notests mitigations=off -- {GUEST_ADDRESS} {AGENT_PORT}"
        with tempfile.NamedTemporaryFile() as initramfs:
            Path(initramfs.name).write_bytes(_initramfs(self.toolchain.binaries, board, self.sysroot))
            command = [
                *(tool(f"qemu-system-{board.qemu}"), *board.options.split()),
                *("-m", 512, "-smp", 2, "-nodefaults", "-display", "none", "-serial", "mon:stdio", "-no-reboot"),
                *("-kernel", board.images / board.kernel, "-initrd", initramfs.name, "-append", boot),
                *("-netdev", f"user,id=net,restrict=on,ipv6=off,{forward}", "-device", "virtio-net-device,netdev=net"),
            ]
            self._qemu = self._helpers.enter_context(Process(command))
            self._qemu.stdout.expect("agent ready", timeout=3 * TIMEOUT)
        self._qemu.send("\x01cinfo usernet")  # to QEMU's monitor, for the port that it picked
        port = self._qemu.stdout.find(rf"127\.0\.0\.1 +(\d+) +{re.escape(GUEST_ADDRESS)} +{AGENT_PORT} ")[1]
        self._console_start = len(self._qemu.stdout.text)
        return socket.create_connection(("127.0.0.1", int(port)))

    def transcript(self):
        return f"The guest's console:\n{self._qemu.stdout.text[self._console_start :][-1000:]}" if self._qemu else ""
