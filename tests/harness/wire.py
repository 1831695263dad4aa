"""The protocol's framing, written from GDB's manual, and a relay that records what crosses it."""

import contextlib
import math
import re
import socket
import struct
import threading
import zlib

from .settings import TIMEOUT

PACKET = re.compile(rb"([$%])([^#]*)#([0-9a-fA-F]{2})")
_STOP_REPLY = re.compile(rb"[TSWX][0-9a-fA-F]")
_RESUME = re.compile(rb"vCont;|[cs]$|[CS][0-9a-f]{2}")


def frame(payload):
    if isinstance(payload, str):
        payload = payload.encode("latin-1")
    return b"$%s#%02x" % (payload, sum(payload) % 256)


def escape(data):
    return re.sub(rb"[#$}*]", lambda match: bytes([0x7D, match[0][0] ^ 0x20]), data)


def unescape(data):
    return re.sub(rb"}(.)", lambda match: bytes([match[1][0] ^ 0x20]), data, flags=re.DOTALL)


def expand(data):
    """Undoes run-length encoding."""
    if b"*" not in data:
        return data
    result = bytearray()
    position = 0
    while (star := data.find(b"*", position)) >= 0:
        result += data[position:star]
        result += result[-1:] * (data[star + 1] - 29)
        position = star + 2
    return bytes(result + data[position:])


def _decompress(payload):
    if payload.startswith(b"N"):
        return payload[1:]
    return zlib.decompress(unescape(payload.partition(b":")[2]), -15)


class Wire:
    """A stretch of a relay's traffic. Payloads are bytes, with run lengths and compression undone."""

    def __init__(self, relay, start=0):
        self._relay, self._start, self._end = relay, start, None

    def __enter__(self):
        self._start = len(self._relay.packets())
        return self

    def __exit__(self, *_):
        self._end = len(self._relay.packets())

    @property
    def packets(self):
        """(True if from the client, payload), in order."""
        return self._relay.packets()[self._start : self._end]

    @property
    def requests(self):
        return [payload for from_client, payload in self.packets if from_client]

    @property
    def replies(self):
        return [payload for from_client, payload in self.packets if not from_client]

    @property
    def stop_replies(self):
        """The answers to packets that resumed the program."""
        found, resumed = [], False
        for from_client, payload in self.packets:
            if from_client:
                resumed = resumed or bool(_RESUME.match(payload))
            elif resumed and _STOP_REPLY.match(payload):
                found.append(payload)
                resumed = False
        return found


class Relay:
    """Carries one connection to `port` on loopback. It only copies while the test runs, and parses on demand."""

    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._chunks = []
        self._cut_at = math.inf
        self._parsed_chunks = 0
        self._unparsed = {True: b"", False: b""}
        self._packets = []
        self._compressed = False
        self._arrived = threading.Condition()
        threading.Thread(target=self._serve, args=(port,), daemon=True).start()

    def _serve(self, port):
        with contextlib.suppress(OSError), self._listener:
            client = self._listener.accept()[0]
            self._listener.close()
            with client, socket.create_connection(("127.0.0.1", port)) as server:
                self._sockets = [client, server]
                for end in self._sockets:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                replies = threading.Thread(target=self._copy, args=(server, client, False), daemon=True)
                replies.start()
                self._copy(client, server, True)
                replies.join()

    def rewrite(self, data):
        """For a subclass that tampers with the traffic."""
        return data

    def _copy(self, source, sink, from_client):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                with self._arrived:
                    self._chunks.append((from_client, data))
                    self._arrived.notify_all()
                sink.sendall(self.rewrite(data))
                if len(self._chunks) >= self._cut_at:
                    break
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def packets(self):
        for from_client, data in self._chunks[self._parsed_chunks :]:
            self._parsed_chunks += 1
            data = self._unparsed[from_client] + data
            end = 0
            for match in PACKET.finditer(data):
                end = match.end()
                self._record(from_client, match[2])
            self._unparsed[from_client] = data[end:]
        return self._packets

    def _record(self, from_client, payload):
        if not from_client:
            payload = expand(_decompress(payload) if self._compressed else payload)
            if payload == b"OK" and self._packets and self._packets[-1][1].startswith(b"QEnableCompression"):
                self._compressed = True
        self._packets.append((from_client, payload))

    def await_request(self, pattern, start=0):
        """Waits until the client has sent a packet, numbered `start` or later, that begins with `pattern`."""

        def sent():
            return any(from_client and re.match(pattern, payload) for from_client, payload in self.packets()[start:])

        with self._arrived:
            assert self._arrived.wait_for(sent, TIMEOUT), f"the client never sent {pattern}"

    def cut(self):
        """Drops the connection without warning, as a pulled cable does."""
        for end in [self._listener, *self._sockets]:
            with contextlib.suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RDWR)

    close = cut

    def cut_after(self, count):
        """Drops the connection once about that many more packets have crossed."""
        self._cut_at = len(self._chunks) + count

    def transcript(self):
        lines = (f"{'->' if sent else '<-'} {repr(payload[:200])[2:-1]:.200}" for sent, payload in self.packets()[-40:])
        return "the last packets:\n" + "\n".join(lines)
