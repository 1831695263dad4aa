"""A client that speaks the protocol itself, for what no real debugger would send or can time."""

import contextlib
import functools
import json
import re
import socket
import struct
import xml.etree.ElementTree as ElementTree
from collections import deque
from dataclasses import dataclass

from .settings import TIMEOUT
from .wire import PACKET, escape, expand, frame, unescape

GDB_FEATURES = "multiprocess+;swbreak+;hwbreak+;qRelocInsn+;vContSupported+;no-resumed+;xmlRegisters=i386"
LLDB_FEATURES = "xmlRegisters=i386,arm,mips,arc;multiprocess+"
AT_ENTRY = 9


def is_error(reply):
    return bool(re.fullmatch(r"E[0-9a-fA-F]{2}(;[0-9a-f]*)?|E\..*", reply, re.DOTALL))


def pairs(text):
    """`key:value;` pairs as a dictionary."""
    return dict(pair.partition(":")[::2] for pair in text.split(";") if pair)


@dataclass
class StopReply:
    text: str

    @property
    def kind(self):
        return self.text[:1]

    @property
    def number(self):
        """The signal, or the exit status."""
        return int(self.text[1:3], 16)

    @property
    def fields(self):
        return pairs(self.text[3:])

    @property
    def thread(self):
        return self.fields["thread"]


class Raw:
    """Payloads are str, one character a byte. Console output (`O`) and notifications are set aside as they come."""

    def __init__(self, connection, program=None):
        self.socket = connection
        self.socket.settimeout(TIMEOUT)
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.program = program
        self.server = self.dialect = None
        self.is_thumb = True  # if the program is for armv7
        self.features = {}
        self.acks = True
        self.output = ""
        self.notifications = deque()
        self._received = b""
        self._history = deque(maxlen=40)
        self._registers = None

    # Bytes and packets

    def write(self, data):
        self._history.append(f"-> {data[:240]}")
        self.socket.sendall(data)

    def send(self, payload):
        self.write(frame(payload))

    def _fill(self):
        data = self.socket.recv(1 << 18)
        if not data:
            raise ConnectionResetError("the server closed the connection")
        self._received += data

    def read_byte(self):
        """The next byte, for tests of acknowledgements."""
        if not self._received:
            self._fill()
        byte, self._received = self._received[:1], self._received[1:]
        return byte

    def _read_packet(self):
        while not (match := PACKET.search(self._received)):
            self._fill()
        self._received = self._received[match.end() :]
        self._history.append(f"<- {match[0][:240]}")
        assert int(match[3], 16) == sum(match[2]) % 256, f"bad checksum in {match[0][:200]}"
        payload = expand(match[2]).decode("latin-1")
        if match[1] == b"%":
            self.notifications.append(payload)
            return None
        if self.acks:
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                self.socket.sendall(b"+")
        return payload

    def receive(self, console=False):
        """The next reply. `O` packets are told from data only where `console` says that they may come."""
        while True:
            payload = self._read_packet()
            if console and payload and re.fullmatch(r"O([0-9a-fA-F]{2})*", payload):
                self.output += bytes.fromhex(payload[1:]).decode(errors="replace")
            elif payload is not None:
                return payload

    def notification(self):
        while not self.notifications:
            assert self._read_packet() is None, "a reply came that nothing had asked for"
        return self.notifications.popleft()

    def request(self, payload):
        self.send(payload)
        return self.receive()

    def ok(self, payload):
        reply = self.request(payload)
        assert reply == "OK", f"{payload[:80]} was answered {reply!r}"

    def until_closed(self):
        """Waits for the server to hang up, and returns the bytes that came first."""
        with contextlib.suppress(ConnectionResetError):
            while True:
                self._fill()
        return self._received

    def close(self):
        self.socket.close()

    def transcript(self):
        return "raw client:\n" + "\n".join(self._history)

    # The protocol

    def _stop_acks(self):
        self.ok("QStartNoAckMode")
        self.acks = False

    def handshake(self, dialect="gdb", features=""):
        """Opens as that client does."""
        self.dialect = dialect
        if dialect == "lldb":
            self._stop_acks()
        offered = ";".join(filter(None, [LLDB_FEATURES if dialect == "lldb" else GDB_FEATURES, features]))
        for feature in self.request(f"qSupported:{offered}").split(";"):
            name, equals, value = feature.partition("=")
            self.features[name if equals else name[:-1]] = value if equals else name.endswith("+")
        if dialect == "lldb":
            for packet in ("QThreadSuffixSupported", "QListThreadsInStopReply", "QEnableErrorStrings"):
                self.ok(packet)
        else:
            self._stop_acks()
        return self

    def wait(self):
        return StopReply(self.receive(console=True))

    def resume(self, packet="vCont;c"):
        self.send(packet)
        return self.wait()

    def status(self):
        return self.resume("?")

    def step(self, thread):
        return self.resume(f"vCont;s:{thread}")

    def interrupt(self):
        self.write(b"\x03")
        return self.wait()

    def monitor(self, command):
        """(the final reply, the text printed)"""
        self.output = ""
        self.send("qRcmd," + command.encode().hex())
        return self.receive(console=True), self.output

    def json(self, name, argument=None):
        suffix = "" if argument is None else ":" + escape(json.dumps(argument).encode()).decode()
        return json.loads(unescape(self.request(name + suffix).encode("latin-1")))

    def transfer(self, kind, annex=""):
        """A whole qXfer object."""
        data = b""
        while True:
            reply = self.request(f"qXfer:{kind}:read:{annex}:{len(data):x},8000")
            assert reply[:1] in ("m", "l"), f"qXfer:{kind} was answered {reply!r}"
            data += unescape(reply[1:].encode("latin-1"))
            if reply[0] == "l":
                return data

    def threads(self):
        found, reply = [], self.request("qfThreadInfo")
        while reply.startswith("m"):
            found += reply[1:].split(",")
            reply = self.request("qsThreadInfo")
        return found

    def read(self, address, length):
        reply = self.request(f"m{address:x},{length:x}")
        assert len(reply) == 2 * length, f"reading {address:#x} was answered {reply!r}"
        return bytes.fromhex(reply)

    def read_int(self, address, length=4):
        return int.from_bytes(self.read(address, length), "little")

    def write_memory(self, address, data):
        self.ok(f"M{address:x},{len(data):x}:{data.hex()}")

    def _describe_registers(self, annex):
        text = self.transfer("features", annex).decode().replace("xi:include", "include")
        for element in ElementTree.fromstring(text).iter():
            if element.tag == "include":
                self._describe_registers(element.get("href"))
            elif element.tag == "reg":
                following = max(self._registers.values(), default=-1) + 1
                self._registers[element.get("name")] = int(element.get("regnum", following))

    @property
    def registers(self):
        """Register numbers by name, from the target description."""
        if self._registers is None:
            self._registers = {}
            self._describe_registers("target.xml")
        return self._registers

    def register(self, name, thread):
        number = self.registers[name]
        if self.dialect == "lldb":
            reply = self.request(f"p{number:x};thread:{thread};")
        else:
            self.ok(f"Hg{thread}")
            reply = self.request(f"p{number:x}")
        return int.from_bytes(bytes.fromhex(reply), "little")

    def pc(self, thread):
        return self.register(next(name for name in ("rip", "eip", "pc") if name in self.registers), thread)

    @functools.cached_property
    def slide(self):
        """Of the main program. Delete it after an exec."""
        if self.program.is_elf:
            entry = dict(
                struct.iter_unpack("II" if {"r0", "eip"} & set(self.registers) else "QQ", self.transfer("auxv"))
            )[AT_ENTRY]
            return entry - self.program.entry
        images = self.json("jGetLoadedDynamicLibrariesInfos", {"fetch_all_solibs": True})["images"]
        (executable,) = (image for image in images if image["mach_header"]["filetype"] == 2)
        return executable["load_address"] - self.program.symbols["_mh_execute_header"]

    def address(self, symbol):
        """Where a symbol of the main program is."""
        return self.program.symbols[symbol] + self.slide

    @property
    def trap_size(self):
        """The `kind` of a breakpoint packet."""
        return 1 if {"rip", "eip"} & set(self.registers) else 4 if "x0" in self.registers or not self.is_thumb else 2

    def breakpoint(self, place, insert=True, options=""):
        """Inserts or removes a software breakpoint at a function or an address."""
        address = self.address(place) if isinstance(place, str) else place
        self.ok(f"{'Z' if insert else 'z'}0,{address:x},{self.trap_size}{options}")
        return address

    def run_to(self, function):
        address = self.breakpoint(function)
        stop = self.resume()
        while "library" in stop.fields:
            stop = self.resume()
        assert stop.kind == "T" and self.pc(stop.thread) == address, f"stopped short of {function}: {stop}"
        self.breakpoint(function, insert=False)
        return stop

    def detach(self):
        thread = self.threads()[0]
        self.ok("D;" + thread[1:].partition(".")[0] if thread.startswith("p") else "D")
