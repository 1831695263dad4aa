"""A relay that stands in for a cable: it counts round trips and bytes, adds delay and caps the rate."""

import contextlib
import queue
import socket
import threading
import time
from dataclasses import dataclass

CHUNK = 1 << 16
BUFFERED_CHUNKS = 256


@dataclass(frozen=True)
class Counts:
    seconds: float
    trips: int
    bytes: int

    def __sub__(self, earlier):
        return Counts(self.seconds - earlier.seconds, self.trips - earlier.trips, self.bytes - earlier.bytes)


class Cable:
    """Carries one connection to `port` on loopback.

    A round trip is counted each time the host speaks after the device has. Acknowledgements and heartbeats, for which
    nothing waits, do not count. `delay` is that of a round trip; `rate` is in bytes a second, in each direction.
    """

    def __init__(self, port, delay=0.0, rate=None):
        self._delay, self._rate = delay / 2, rate
        self._trips, self._bytes, self._answered = 0, {True: 0, False: 0}, True
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._ends = [self._listener]
        threading.Thread(target=self._serve, args=(port,), daemon=True).start()

    def counts(self):
        return Counts(time.perf_counter(), self._trips, sum(self._bytes.values()))

    def _serve(self, port):
        with contextlib.suppress(OSError):
            host = self._listener.accept()[0]
            device = socket.create_connection(("127.0.0.1", port))
            self._ends += [host, device]
            for source, sink in ((host, device), (device, host)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._carry, args=(source, sink, source is host), daemon=True).start()

    def _deliver(self, sink, data, from_host):
        if not from_host and data not in (b"+", b"%beat#9c"):
            self._answered = True
        sink.sendall(data)

    def _carry(self, source, sink, from_host):
        under_way = queue.Queue(BUFFERED_CHUNKS)
        is_slow = self._delay or self._rate
        if is_slow:
            threading.Thread(target=self._release, args=(under_way, sink, from_host), daemon=True).start()
        free_at = 0.0
        with contextlib.suppress(OSError):
            while data := source.recv(CHUNK):
                self._bytes[from_host] += len(data)
                if from_host and self._answered and data.strip(b"+\n"):
                    self._trips += 1
                    self._answered = False
                if is_slow:
                    free_at = max(free_at, time.perf_counter()) + (len(data) / self._rate if self._rate else 0)
                    under_way.put((free_at + self._delay, data))
                else:
                    self._deliver(sink, data, from_host)
        with contextlib.suppress(OSError):
            under_way.put((0, b"")) if is_slow else sink.shutdown(socket.SHUT_WR)

    def _release(self, under_way, sink, from_host):
        with contextlib.suppress(OSError):
            while (item := under_way.get())[1]:
                if (wait := item[0] - time.perf_counter()) > 0:
                    time.sleep(wait)
                self._deliver(sink, item[1], from_host)
            sink.shutdown(socket.SHUT_WR)

    def close(self):
        for end in self._ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
