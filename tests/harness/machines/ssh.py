"""A Mac, a jailbroken iPhone or a Linux board over ssh, and a private sshd that stands in for one."""

import functools
import getpass
import os
import shlex
import socket
import subprocess
import tempfile
from pathlib import Path

from ..process import Process
from ..settings import OWN_NETWORK, SSH, TIMEOUT, tool
from ..toolchain import NATIVE, Toolchain, cpu_named
from .remote import RemoteMachine


class SshMachine(RemoteMachine):
    """It needs a shell there with uname, mkdir, cat, chmod and mv, and a login that asks for no password."""

    has_system = True

    def __init__(self, destination):
        super().__init__()
        self._destination, self._session = destination, None

    @property
    def _ssh(self):
        return [*SSH, "-T", "-o", "BatchMode=yes", "--", self._destination]

    def _shell(self, script, **options):
        result = subprocess.run([*self._ssh, script], capture_output=True, timeout=TIMEOUT, **options)
        assert result.returncode == 0, f"ssh {self._destination} {script}: {result.stderr.decode(errors='replace')}"
        return result.stdout.decode()

    @functools.cached_property
    def toolchain(self):
        kernel, machine = self._shell("uname -sm", input=b"").split()[-2:]
        system = "linux" if kernel == "Linux" else "macos" if machine in ("arm64", "x86_64") else "ios"
        return Toolchain(system, cpu_named(machine))

    def _dial(self):
        binary = self.toolchain.binaries / "agent"
        staged = self._staged(binary)
        top, folder, agent = (shlex.quote(str(path)) for path in (self.folder, staged.parent, staged))
        install = f"cat >{agent}.$$ && chmod 700 {agent}.$$ && mv {agent}.$$ {agent}"
        self._shell(
            f"mkdir -p -m 700 {top} && test -O {top} && mkdir -p {folder} && {install}", input=binary.read_bytes()
        )
        ours, theirs = socket.socketpair()
        with theirs:
            session = Process([*self._ssh, f"exec {agent} -"], stdin=theirs, stdout=theirs)
        self._session = self._helpers.enter_context(session)
        return ours

    def transcript(self):
        return self._session.transcript() if self._session else ""


class PrivateSshd(SshMachine):
    """The host's own sshd, with keys made for one run. It serves ssh's pipe and binds no port. Each login has its own
    pids, its own loopback and an empty folder, so a test that takes the machine for the host fails."""

    toolchain = NATIVE
    sysroot = "/"

    def __init__(self):
        super().__init__("private-sshd")

    @functools.cached_property
    def _ssh(self):
        home = Path(self._helpers.enter_context(tempfile.TemporaryDirectory()))
        for key in ("host", "user"):
            subprocess.run([tool("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
        (home / "known").write_text(f"{self._destination} {(home / 'host.pub').read_text()}")
        (home / "files").mkdir(mode=0o700)
        # The shell is the namespace's first process, and reaps its orphans.
        login = f'mount --bind {home}/files {shlex.quote(str(self.folder))} && sh -c "$SSH_ORIGINAL_COMMAND"'
        apart = [*OWN_NETWORK, tool("unshare"), "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", login]
        (home / "login").write_text(f"exec {shlex.join(apart)}\n")
        (home / "config").write_text(
            f"HostKey {home}/host\nAuthorizedKeysFile {home}/user.pub\nAuthenticationMethods publickey\n"
            f"StrictModes no\nDisableForwarding yes\nPermitUserRC no\nForceCommand sh {home}/login\n"
        )
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # sshd wants it, and its service would have made it
        options = {
            "ProxyCommand": f"{tool('sshd')} -i -e -f {home}/config",
            "UserKnownHostsFile": home / "known",
            "IdentityAgent": "none",
            "BatchMode": "yes",
        }
        words = [f"-o{name}={value}" for name, value in options.items()]
        return [
            tool("ssh"),
            "-F",
            "none",
            "-T",
            "-i",
            home / "user",
            "-l",
            getpass.getuser(),
            *words,
            self._destination,
        ]
