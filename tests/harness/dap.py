"""A Debug Adapter Protocol client, which stands in for an editor."""

import contextlib
import itertools
import json
import os
import subprocess
import threading
import time
from pathlib import Path

from .process import Process
from .settings import TIMEOUT


class Dap:
    def __init__(self, argv, env=None):
        self.process = Process(argv, env=env, stdout=subprocess.PIPE)
        self._numbers = itertools.count(1)
        self._inbox = []
        self._history = []
        self._ended = False
        self._arrived = threading.Condition()
        threading.Thread(target=self._read_messages, daemon=True).start()

    def _read_messages(self):
        cut_short = contextlib.suppress(ValueError)  # when the adapter is killed amid a message
        with cut_short, self.process.popen.stdout as pipe, open(os.dup(pipe.fileno()), "rb") as stream:
            for line in stream:
                if line.startswith(b"Content-Length:"):
                    stream.readline()
                    message = json.loads(stream.read(int(line.split(b":")[1])))
                    with self._arrived:
                        self._history.append(f"<- {message}")
                        self._inbox.append(message)
                        self._arrived.notify_all()
        with self._arrived:
            self._ended = True
            self._arrived.notify_all()

    def _take(self, **fields):
        def find():
            return next((message for message in self._inbox if fields.items() <= message.items()), None)

        with self._arrived:
            self._arrived.wait_for(lambda: find() or self._ended, TIMEOUT)
            message = find()
            assert message, f"the adapter never sent {fields}"
            self._inbox.remove(message)
        return message

    def _is_busy(self):
        with contextlib.suppress(OSError):
            stats = Path(f"/proc/{self.process.pid}/task").glob("*/stat")
            return any(stat.read_text().rpartition(") ")[2][0] in "RD" for stat in stats)
        return False

    def _await_idle(self):
        """lldb-dap 19 goes on listing threads after it has announced a stop, and deadlocks if it is told to disconnect
        meanwhile. No message marks the end of that."""
        deadline = time.monotonic() + TIMEOUT
        while self._is_busy() and time.monotonic() < deadline:
            os.sched_yield()

    def send(self, command, arguments):
        """Sends a request and returns its number, for `response`."""
        self._await_idle()
        number = next(self._numbers)
        body = json.dumps({"seq": number, "type": "request", "command": command, "arguments": arguments}).encode()
        self._history.append(f"-> {command} {arguments}")
        self.process.popen.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        return number

    def response(self, number):
        message = self._take(type="response", request_seq=number)
        assert message["success"], message
        return message.get("body")

    def request(self, command, **arguments):
        return self.response(self.send(command, arguments))

    def event(self, name):
        """The body of the oldest such event not yet taken."""
        return self._take(type="event", event=name).get("body")

    def forget_events(self, name):
        with self._arrived:
            self._inbox = [message for message in self._inbox if message.get("event") != name]

    def close(self):
        self.process.close()

    def transcript(self):
        return "\n".join(line[:400] for line in self._history[-50:]) + "\n" + self.process.transcript()
