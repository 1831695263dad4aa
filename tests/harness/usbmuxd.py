"""A stand-in for usbmuxd on a Unix socket, whose devices' ports are ports of this machine's loopback.

A message is four little-endian words (length with the header, version 1, type 8, a tag that the answer echoes) and an
XML property list. test_link.py runs the real iproxy against it.
"""

import contextlib
import itertools
import plistlib
import socket
import struct
import threading
from dataclasses import dataclass, field

HEADER = struct.Struct("<IIII")
VERSION, PLIST = 1, 8
OK, BAD_COMMAND, BAD_DEVICE, REFUSED, BAD_VERSION = 0, 1, 2, 3, 6


@dataclass
class Device:
    number: int
    udid: str
    ports: dict
    connection_type: str
    sockets: list = field(default_factory=list)
    frozen: set = field(default_factory=set)

    def attached_message(self):
        properties = {"DeviceID": self.number, "SerialNumber": self.udid, "ConnectionType": self.connection_type}
        if self.connection_type == "Network":
            properties["NetworkAddress"] = bytes([16, 2, 0, 0, 127, 0, 0, 1]) + bytes(8)
        return {"MessageType": "Attached", "DeviceID": self.number, "Properties": {**properties, "ProductID": 0x12A8}}


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _send(connection, tag, message):
    body = plistlib.dumps(message)
    connection.sendall(HEADER.pack(HEADER.size + len(body), VERSION, PLIST, tag) + body)


def _result(connection, tag, number):
    _send(connection, tag, {"MessageType": "Result", "Number": number})


class Usbmuxd:
    def __init__(self, path):
        self.env = {"USBMUXD_SOCKET_ADDRESS": f"UNIX:{path}"}
        self.requests = []
        self.refusal = None  # a result code to answer every request with
        self.changed = threading.Condition()
        self._devices, self._subscribers = {}, []
        self._numbers = itertools.count(1)
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def plug(self, udid, ports=None, connection_type="USB"):
        """`ports` maps the device's ports to ours. As with real cables, each plugging gets a new number."""
        device = Device(next(self._numbers), udid, dict(ports or {}), connection_type)
        self._devices[device.number] = device
        self._announce(device.attached_message())
        return device

    def unplug(self, device):
        del self._devices[device.number]
        for end in device.sockets:
            _hang_up(end)
        self._announce({"MessageType": "Detached", "DeviceID": device.number})

    def freeze(self, device):
        """The device's present connections carry nothing more, yet neither end sees them close."""
        device.frozen.update(device.sockets)

    def _announce(self, message):
        for subscriber in self._subscribers:
            with contextlib.suppress(OSError):
                _send(subscriber, 0, message)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, connection):
        with contextlib.suppress(OSError, struct.error), connection:
            while True:
                length, version, kind, tag = HEADER.unpack(connection.recv(HEADER.size, socket.MSG_WAITALL))
                body = connection.recv(length - HEADER.size, socket.MSG_WAITALL)
                if (version, kind) != (VERSION, PLIST):
                    _result(connection, tag, BAD_VERSION)
                elif not self._answer(connection, tag, plistlib.loads(body)):
                    return

    def _answer(self, connection, tag, request):
        """False once the connection has served as a tunnel."""
        kind = request.get("MessageType")
        attached = [device.attached_message() for device in list(self._devices.values())]
        with self.changed:
            self.requests.append(request)
            self.changed.notify_all()
        if self.refusal:
            _result(connection, tag, self.refusal)
        elif kind == "ListDevices":
            _send(connection, tag, {"DeviceList": attached})
        elif kind == "Listen":
            _result(connection, tag, OK)
            self._subscribers.append(connection)
            for message in attached:
                _send(connection, 0, message)
        elif kind == "Connect":
            return self._connect(connection, tag, request)
        else:
            _result(connection, tag, BAD_COMMAND)
        return True

    def _connect(self, connection, tag, request):
        device = self._devices.get(request["DeviceID"])
        port = device and device.ports.get(socket.ntohs(request["PortNumber"]))
        try:
            inside = port and socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            inside = None
        if not inside:
            _result(connection, tag, REFUSED if device else BAD_DEVICE)
            return True
        inside.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        device.sockets += [connection, inside]
        _result(connection, tag, OK)
        replies = threading.Thread(target=self._carry, args=(device, inside, connection), daemon=True)
        replies.start()
        self._carry(device, connection, inside)
        replies.join()
        inside.close()
        return False

    @staticmethod
    def _carry(device, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                if source not in device.frozen:
                    sink.sendall(data)
        if source not in device.frozen:
            _hang_up(source)
            _hang_up(sink)

    def close(self):
        _hang_up(self._listener)
        self._listener.close()
        for device in list(self._devices.values()):
            self.unplug(device)

    def transcript(self):
        return "usbmuxd got: " + ", ".join(request.get("MessageType", "?") for request in self.requests[-20:])
