"""Child processes, and streams of text that a test can wait on."""

import codecs
import contextlib
import os
import re
import signal
import subprocess
import threading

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


class Process:
    """A child in a session of its own. `stdout` and `stderr` are Streams, unless the caller redirects them."""

    def __init__(self, argv, env=None, **popen):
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
        environment = {**os.environ, **{key: str(value) for key, value in (env or {}).items()}}
        try:
            self.popen = subprocess.Popen(self.argv, env=environment, start_new_session=True, bufsize=0, **popen)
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
                os.kill(self.pid, number)

    def wait(self, timeout=TIMEOUT):
        """The exit status, or minus the signal that ended it."""
        assert self._ended.wait(timeout), f"{self.name} did not exit"
        return self.popen.returncode

    def close(self):
        """Kills it, with whatever is left in its process group."""
        self.close_input()
        if self.running:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._ended.wait(TIMEOUT)

    def transcript(self):
        streams = "".join(stream.text[-3000:] for stream in (self.stdout, self.stderr) if stream)
        return f"$ {' '.join(self.argv)}\n{streams}[status {self.popen.returncode}]"
