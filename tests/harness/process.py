"""Child processes, and streams of text that a test can wait on."""

import codecs
import contextlib
import os
import re
import signal
import subprocess
import threading
import time

from .settings import TIMEOUT


class Stream:
    """Collects all that arrives on a descriptor, which it owns, so that the writer never blocks."""

    def __init__(self, name, fd):
        self.name = name
        self.text = ""  # everything so far
        self._position = 0
        self._ended = False
        self._changed = threading.Condition()
        threading.Thread(target=self._collect, args=(fd,), daemon=True).start()

    def _collect(self, fd):
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        with contextlib.suppress(OSError):
            while chunk := os.read(fd, 65536):
                with self._changed:
                    self.text += decoder.decode(chunk)
                    self._changed.notify_all()
        os.close(fd)
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _await(self, pattern, start, timeout):
        def search():
            return re.compile(pattern, re.MULTILINE).search(self.text, start)

        with self._changed:
            self._changed.wait_for(lambda: search() or self._ended, timeout)
            match = search()
        assert match, f"{self.name} {'ended' if self._ended else 'timed out'} before {pattern!r}:\n{self.text[-2000:]}"
        return match

    def expect(self, pattern, timeout=TIMEOUT):
        """Waits for a match after the previous one, and returns it."""
        match = self._await(pattern, self._position, timeout)
        self._position = match.end()
        return match

    def find(self, pattern, timeout=TIMEOUT):
        """Waits for a match anywhere, and returns it."""
        return self._await(pattern, 0, timeout)

    def all(self, timeout=TIMEOUT):
        """Waits until every writer has gone, and returns the text."""
        with self._changed:
            assert self._changed.wait_for(lambda: self._ended, timeout), f"{self.name} is still open:\n{self.text}"
        return self.text


# The pids of the host that are the tests' own.
HOST_CHILDREN = set()

# A signal that is ignored here, as SIGHUP is under nohup, would be ignored in every child. A handler is not passed on.
for _number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


class HostChild(subprocess.Popen):
    def __init__(self, argv, env, **popen):
        super().__init__(argv, env={**os.environ, **env}, start_new_session=True, bufsize=0, **popen)
        HOST_CHILDREN.add(self.pid)

    def wait(self):
        while self.returncode is None:
            try:
                self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            except ChildProcessError:  # On Darwin a child is its debugger's for as long as it is traced.
                time.sleep(0.01)

    def send_signal(self, number, to_group=False):
        (os.killpg if to_group else os.kill)(self.pid, number)


class Process:
    """A child in a session of its own, on the host or on the machine whose `start` is given. `stdout` and `stderr` are
    Streams, unless the caller redirects them."""

    def __init__(self, argv, env=None, start=HostChild, **popen):
        self.argv = [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in argv]
        self.name = os.path.basename(self.argv[0])
        self.stdout = self.stderr = None
        write_ends = []
        for name in ("stdout", "stderr"):
            if name not in popen:
                read_end, popen[name] = os.pipe()
                write_ends.append(popen[name])
                setattr(self, name, Stream(f"{name} of {self.name}", read_end))
        popen.setdefault("stdin", subprocess.PIPE)
        environment = {key: str(value) for key, value in (env or {}).items()}
        try:
            self.popen = start(self.argv, environment, **popen)
        finally:
            for fd in write_ends:
                os.close(fd)
        self.pid = self.popen.pid
        self._ended = threading.Event()
        threading.Thread(target=self._reap, daemon=True).start()

    def _reap(self):
        self.popen.wait()
        self._ended.set()

    @property
    def running(self):
        return not self._ended.is_set()

    def send(self, line):
        self.popen.stdin.write(line.encode() + b"\n")

    def close_input(self):
        if self.popen.stdin:
            self.popen.stdin.close()

    def signal(self, number):
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                self.popen.send_signal(number)

    def wait(self, timeout=TIMEOUT):
        """The exit status, or minus the signal that ended it."""
        assert self._ended.wait(timeout), f"{self.name} did not exit"
        return self.popen.returncode

    def close(self):
        """Kills it, with whatever is left in its process group."""
        self.close_input()
        if self.running:
            with contextlib.suppress(OSError):
                self.popen.send_signal(signal.SIGKILL, to_group=True)
            self._ended.wait(TIMEOUT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def transcript(self):
        streams = "".join(stream.text[-3000:] for stream in (self.stdout, self.stderr) if stream)
        return f"$ {' '.join(self.argv)}\n{streams}[status {self.popen.returncode}]"
