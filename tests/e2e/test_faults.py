"""Each call that rspd makes to the kernel in a session fails or stalls in turn: by strace on Linux, and by
tests/xnu/faults.c on the model. rspd says why or carries on, ends on SIGTERM, and the program comes to no harm."""

import collections
import contextlib
import random
import re
import select
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD, FULL, Backend, Raw, is_error, tool, until

pytestmark = [pytest.mark.backends("linux", "model"), pytest.mark.needs("host"), pytest.mark.heavy]

FALSE = ";X3,220027"
GDB_SIGCHLD = 20
STALL_MS = 2500  # longer than rspd waits for anything
STALLS_AT_ONCE = 6
SECONDS_TO_END = 5
SAMPLE = {"fail": 30, "stall": 1, "stall and SIGTERM": 1}  # calls, unless RSPD_FULL asks for them all

# These have no way to fail, given valid arguments.
INFALLIBLE = """
    arch_prctl brk clock_gettime clock_nanosleep execve exit exit_group futex getegid geteuid getgid getpid getppid
    getrandom gettid getuid madvise munmap prlimit64 restart_syscall rseq rt_sigaction rt_sigprocmask rt_sigreturn
    sched_yield set_robust_list set_tid_address sigaltstack umask uname
"""
# Any other gets ENOMEM.
ERRORS = {"wait4": "EINTR", "waitid": "EINTR", "epoll_wait": "EINTR", "epoll_pwait": "EINTR", "close": "EIO"}


class Refused(Exception):
    """rspd has said that it cannot go on."""


class Client(Raw):
    def receive(self, console=False):
        reply = super().receive(console=True)
        if is_error(reply) or reply[:1] in ("W", "X"):
            raise Refused(reply)
        return reply


class Session:
    """rspd, which attaches to a program that forks and execs or launches it, with at most one fault to come."""

    def __init__(self, backend, program, how, fault=None, name=None, number=None):
        self.backend, self.fault, self.requests = backend, fault, 0
        self.service = backend.service(program, traits=["outlives"]) if how == "attach" else None
        self._log = backend.folder / "calls"
        self._log.touch()
        arguments = ["127.0.0.1:0", *(["--attach", self.service.pid] if self.service else ["--", program])]
        if backend.is_model:
            backend.rspd = BUILD / "rspd-model-faulty"
            what = fault if fault in ("fail", "crash") else STALL_MS
            self.server = backend.start(
                *arguments, env={"XNU_CALL_LOG": self._log, "XNU_FAULT": f"{name} {number} {what}"}
            )
        else:
            what = {"fail": f"error={ERRORS.get(name, 'ENOMEM')}", "crash": "signal=SIGABRT"}
            inject = f"--inject={name}:{what.get(fault, f'delay_enter={STALL_MS}ms')}:when={number}"
            strace = [tool("strace"), "--daemonize", "--signal=none", "-o", self._log, *[inject] * bool(fault)]
            self.server = backend.start(*arguments, wrapper=strace, cwd=backend.folder)
        self._console = self.service or self.server  # the program's input and output
        self._is_over = threading.Event()
        self._told_at = None
        if fault == "stall and SIGTERM":
            threading.Thread(target=self._terminate_at, args=(name, number), daemon=True).start()

    def _names(self):
        return re.findall(r"^\w+", self._log.read_text(errors="replace"), re.MULTILINE)

    def calls(self):
        """(name, its number among those of that name), from when the loader has done."""
        names, counts = self._names(), collections.Counter()
        numbered = [(name, counts.update([name]) or counts[name]) for name in names]
        return numbered if self.backend.is_model else numbered[names.index("munmap") + 1 :]

    def _terminate_at(self, name, number):
        while self._names().count(name) < number:
            if self._is_over.wait(0.02):
                return
        self._terminate()

    def _terminate(self):
        if not self._told_at:
            self._told_at = time.monotonic()
            self.server.signal(signal.SIGTERM)

    def _has_ended(self):
        return not self.server.running or "exit" in self._names()

    def _has_aborted(self):
        return not self.backend.is_model and self.server.wait() == -signal.SIGABRT

    def _request(self):
        self._console.send("")
        self.requests += 1

    def _play(self, checksum, mix, latest, kind):
        """A breakpoint, a stack, a step, a watchpoint, false conditions across a fork, and an interrupt."""
        until(lambda: "Listening on" in self.server.stderr.text or self._has_ended(), "rspd neither listens nor ends")
        if self._has_ended():
            raise ConnectionRefusedError
        client = self.backend.own(Client(socket.create_connection(("127.0.0.1", self.server.listening().port))))
        client.handshake().status()
        client.ok(f"Z0,{checksum:x},{kind}")
        self._request()
        while "library" in (stop := client.resume()).fields:
            pass
        client.monitor("bt")
        client.ok(f"z0,{checksum:x},{kind}")
        client.step(stop.thread)
        client.ok(f"Z2,{latest:x},4")
        client.resume()
        client.ok(f"z2,{latest:x},4")
        client.ok(f"Z0,{mix:x},{kind}{FALSE}")
        client.ok(f"QPassSignals:{GDB_SIGCHLD:x}")
        client.send("vCont;c")
        until(lambda: select.select([client.socket], [], [], 0)[0] or "right" in self._console.stdout.text, "no answer")
        client.interrupt()

    def run(self, places):
        try:
            self._play(*places)
        except Refused:
            pass
        except ConnectionError:
            # While it starts its loop, before any program is touched, libuv aborts on some failures without a word.
            if self.fault in (None, "fail", "stall") and (self.server.port or not self._has_aborted()):
                self.server.stderr.find("rspd: ")
        finally:
            self._is_over.set()
        self._terminate()
        until(self._has_ended, "rspd does not end")
        assert time.monotonic() - self._told_at < SECONDS_TO_END

        if self.service:
            self._request()
            assert self.service.finish() == 0, self.service.stdout.text
            self.service.stdout.find(r"\Aready\n" + "right\n" * self.requests + r"\Z")
        else:  # rspd ends what it launched, and nothing may be left frozen with the pipe open.
            assert "wrong" not in self.server.stdout.all()
        assert self.server.wait() != -signal.SIGSEGV
        assert not re.findall("FAULT: .*(?:is left|traced|stopped).*", self.server.stderr.text)


@contextlib.contextmanager
def afresh(backend, label):
    """Each session has a backend of its own, in which the program has the same pid and addresses."""
    (backend.folder / label).mkdir()
    with contextlib.closing(Backend(backend.name, backend.folder / label)) as own:
        try:
            yield own
        except Exception as error:
            error.add_note(f"{label}:\n{own.transcript()}")
            raise


def places_in(backend, program, how):
    client = backend.connect(backend.attach(backend.service(program)) if how == "attach" else backend.launch(program))
    client.status()
    return *map(client.address, ("checksum", "mix", "latest")), client.trap_size


@pytest.mark.parametrize("fault", SAMPLE)
@pytest.mark.parametrize("how", ["attach", "launch"])
def test_each_call_in_turn(backend, how, fault):
    program = backend.build("family", flags=[] if backend.is_model else ["-no-pie"])
    with afresh(backend, "places") as own:
        places = places_in(own, program, how)
    with afresh(backend, "sound") as own:
        (session := Session(own, program, how)).run(places)
    calls = [call for call in session.calls() if call[0] not in INFALLIBLE.split()]
    assert len(calls) > 100

    def inject(name, number):
        with afresh(backend, f"{name}-{number}") as own:
            Session(own, program, how, fault, name, number).run(places)

    with ThreadPoolExecutor(1 if fault == "fail" else STALLS_AT_ONCE) as pool:
        chosen = calls if FULL else random.Random(1).sample(calls, SAMPLE[fault])
        outcomes = [pool.submit(inject, *call) for call in chosen]
    if failures := [outcome.exception() for outcome in outcomes if outcome.exception()]:
        raise ExceptionGroup(f"{len(failures)} of {len(chosen)} calls", failures)
