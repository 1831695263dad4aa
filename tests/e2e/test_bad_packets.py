"""Bad input gets an error quickly, in bounded memory, and changes nothing."""

import contextlib
import functools
import json

import pytest
from harness import TIMEOUT, escape, frame, is_error

pytestmark = pytest.mark.heavy

MEGABYTE = 1 << 20
HUGE = ["80000000", "10000000000", "ffffffffffffffff"]
each_dialect = pytest.mark.parametrize("dialect", ["gdb", "lldb"])

MALFORMED = """
    m m, m1 mzz,1 m1,zz m1,1,1 m-1,1 m10000000000000000,1 M M{data} M{data},4 M{data},4:00 M{data},1:0 M{data},1:zz
    M{data},1:0000 X{data},4:a X{data},1:}} X{data},1:ab p pzz p9999 P P0 P0= P0=00 P0=zz P9999=00 G G00 Gzz H Hx1
    Hgzz Hg7fffff00 Tzz T7fffff00 Z0 Z0, Z0,{code} Z0,zz,1 Z0,1234,{kind} Z0,{code},{kind};X Z0,{code},{kind};X5,22
    Z0,{code},{kind};Xffffffffffffffff,22 Z2,{data},0 Z2,{data},ffffffffffffffff z0 z0,zz,1 vCont; vCont;x vCont;C
    vCont;Czz vCont;Cfff vCont;c:7fffff00 vCont;s:zz vCont;r1 vCont;s:p7fffff00.1 Czz Szz czz vAttach vAttach;
    vAttach;zz vAttach;0 vAttach;ffffffffffffffff vAttachName;z vRun;z vRun;6 vKill;zz vKill;7fffff00 D;zz D;7fffff00
    A A9,0,zz Affffffffff,0,00 qRcmd,z qRcmd,6 qXfer:features:read:target.xml qXfer:features:read:target.xml:zz,1
    qXfer:features:read:absent.xml:0,10 qMemoryRegionInfo:zz qThreadStopInfo7fffff00 qCRC:zz qCRC:0,ffffffffffffffff
    qSearch:memory:zz QPassSignals:zz QNonStop:7 QEnvironmentHexEncoded:z QSetWorkingDir:z QRestoreRegisterState:99
    _Mzz,rw _Mffffffffffffffff,rw _m1234
"""


class Session:
    """A stopped program, on a server whose memory is capped. The model's emulator needs more address space than that,
    so there the growth of resident memory is checked alone."""

    def __init__(self, backend, dialect="gdb"):
        cap = ["prlimit", f"--as={256 * MEGABYTE}"] if backend.name == "linux" and backend.machine.has_system else []
        self.client, self.thread = backend.client("calls", dialect=dialect, wrapper=cap)
        self.usage = functools.partial(backend.machine.usage, self.client.server.pid)
        self.resident = self.usage().resident
        self.cpu_limit = 1 if backend.machine.is_host else TIMEOUT / 10
        self.data, self.code = self.client.address("seed"), self.client.address("inner")
        self.kind = self.client.trap_size

    def request(self, packet):
        """The reply, which must cost the server less than a second of CPU, or a tenth of the timeout on a guest."""
        before = self.usage().cpu
        reply = self.client.request(packet)
        assert self.usage().cpu - before < self.cpu_limit, packet[:60]
        return reply

    def assert_bounded(self):
        assert self.usage().resident - self.resident < 64 * MEGABYTE

    def assert_untouched(self):
        self.assert_bounded()
        assert self.client.pc(self.thread) == self.client.address("main")
        assert self.client.resume().text.startswith("W2a")


@each_dialect
def test_malformed_packets_get_errors(backend, dialect):
    session = Session(backend, dialect)
    packets = MALFORMED.format(data=f"{session.data:x}", code=f"{session.code:x}", kind=session.kind).split()

    replies = {packet: session.request(packet) for packet in packets}

    assert {packet: reply for packet, reply in replies.items() if not is_error(reply)} == {}
    session.assert_untouched()


@each_dialect
def test_unknown_packets_get_empty_replies(backend, dialect):
    session = Session(backend, dialect)
    packets = ["", "vMustReplyEmpty", "qFrobnicate", "QFrobnicate:1", "jFrobnicate:{}", "vContinue", "qCx", "Y", "\xff"]
    packets += ["qSupportedX", "vKillall", "Z9,0,0", "qXfer:frobs:read::0,1", "vFile:frob:0", "\0"]

    assert {packet: session.request(packet) for packet in packets} == dict.fromkeys(packets, "")
    session.assert_untouched()


def test_a_packet_with_a_bad_checksum_is_run_only_once_acknowledgements_are_off(backend):
    client = backend.connect(backend.launch("calls"), None)
    client.request("qSupported")
    thread = client.status().thread

    client.write(b"$vCont;c#00")
    assert client.read_byte() == b"-"
    assert client.status().thread == thread

    client.ok("QStartNoAckMode")
    client.acks = False
    client.write(b"$qC#00")
    assert client.receive() == f"QC{thread}"


def test_a_reply_is_sent_again_when_the_client_asks(backend):
    client = backend.connect(backend.launch("calls"), None)
    client.acks = False
    reply = client.request("qSupported")

    client.write(b"-")

    assert client.receive() == reply


@each_dialect
def test_huge_lengths_get_an_error_or_a_short_read(backend, dialect):
    session = Session(backend, dialect)

    for length in HUGE:
        for letter in "mx":
            assert 0 < len(session.request(f"{letter}{session.data:x},{length}")) <= 2 * MEGABYTE + 1
        assert is_error(session.request(f"M{session.data:x},{length}:00"))
        assert is_error(session.request(f"X{session.data:x},{length}:a"))
        assert is_error(session.request(f"mffffffffffffffff,{length}"))
        assert session.request(f"qXfer:features:read:target.xml:0,{length}")[:1] in ("l", "m")
        assert session.request(f"qXfer:features:read:target.xml:{length},{length}")[:1] in ("l", "E")
        assert session.request(f"qSearch:memory:{session.data:x};{length};absent from memory")[:1] in ("0", "E")
        assert is_error(session.request(f"qCRC:{session.data:x},{length}"))

    session.assert_untouched()


def test_a_ten_megabyte_packet_is_refused(backend):
    session = Session(backend)

    assert is_error(session.request(f"M{session.data:x},500000:" + "00" * 5 * MEGABYTE))

    session.assert_untouched()


def test_a_packet_that_never_ends(backend):
    session = Session(backend)

    session.client.write(b"$")
    for _ in range(100):
        session.client.write(b"0" * MEGABYTE)

    session.assert_untouched()


def test_json_that_is_too_deep_or_broken(backend):
    session = Session(backend, "lldb")
    addresses = json.dumps({"solib_addresses": list(range(100_000))})

    for text in ["[" * 500_000, '{"a":' * 100_000, '{"thread":', '{"thread":1e999999}', '"\\ud800']:
        for name in ("jThreadExtendedInfo", "jGetLoadedDynamicLibrariesInfos"):
            reply = session.request(f"{name}:{escape(text.encode()).decode()}")
            assert is_error(reply) or (reply == "" and not backend.is_mach), (name, text[:20])
    session.request(f"jGetLoadedDynamicLibrariesInfos:{escape(addresses.encode()).decode()}")

    session.assert_untouched()


@pytest.mark.parametrize(
    "bytecode",
    ["210000", "2201" + "28210002", "02", "ff", "2201220005" + "27", "26ffff27", "21ffff"],
    ids=["endless", "overflow", "underflow", "unknown", "divide by zero", "no such register", "jump outside"],
)
def test_bad_bytecode_is_refused_or_stops(backend, bytecode):
    session = Session(backend)

    reply = session.request(f"Z0,{session.code:x},{session.kind};X{len(bytecode) // 2:x},{bytecode}")

    if not is_error(reply):
        assert session.client.pc(session.client.resume().thread) == session.code
        session.client.breakpoint("inner", insert=False)
    session.assert_bounded()
    assert session.client.resume().text.startswith("W2a")


def test_conditions_that_are_too_large(backend):
    session = Session(backend)
    place = f"Z0,{session.code:x},{session.kind};"

    assert is_error(session.request(f"{place}X{400_001:x}," + "2200" * 200_000 + "27"))
    assert is_error(session.request(place + "X3,220027" * 100_000))
    for expression in ("(" * 200_000 + "1", "-" * 200_000 + "1", "1" + "+1" * 200_000, "9" * 200_000):
        session.client.monitor(f"condition inner {expression}")
        assert "inner" not in session.client.monitor("condition list")[1]

    session.assert_untouched()


def send_all(client, packets):
    """Replies to packets that are sent in batches, without waiting for each."""
    replies = []
    for start in range(0, len(packets), 500):
        batch = packets[start : start + 500]
        client.write(b"".join(map(frame, batch)))
        replies += [client.receive() for _ in batch]
    return replies


def test_too_many_breakpoints(backend):
    client, _ = backend.client("bytes")
    start = (client.address("large") + 3) & ~3

    replies = send_all(client, [f"Z0,{start + 4 * index:x},{client.trap_size}" for index in range(70_000)])

    assert set(replies[:60_000]) == {"OK"} and is_error(replies[-1])
    client.close()
    successor = backend.connect(client.server)
    successor.status()
    assert successor.read(start, 4096) == bytes(4096)
    assert successor.resume().text.startswith("W00")


def test_too_many_open_files_and_saved_registers(backend):
    session = Session(backend, "lldb")
    descriptors = session.usage().descriptors

    replies = send_all(session.client, [f"vFile:open:{b'/dev/null'.hex()},0,0"] * 5000)
    assert not replies[0].startswith("F-1") and replies[-1] == "F-1,18"  # EMFILE
    send_all(session.client, [f"QSaveRegisterState;thread:{session.thread};"] * 2000)
    session.assert_bounded()

    session.client.close()
    backend.connect(session.client.server).status()
    assert session.usage().descriptors <= descriptors


def test_a_client_cannot_use_rspds_own_descriptors(backend):
    session = Session(backend)

    for fd in range(20):
        for packet in (f"vFile:pread:{fd:x},10,0", f"vFile:pwrite:{fd:x},0,text", f"vFile:close:{fd:x}"):
            assert session.request(packet) == "F-1,9", packet  # EBADF

    session.assert_untouched()


def test_a_client_that_never_reads_cannot_grow_the_server(backend):
    session = Session(backend)
    request = frame("qXfer:features:read:target.xml:0,8000") * 1000

    session.client.socket.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        for _ in range(10_000):
            session.client.socket.sendall(request)
    session.assert_bounded()

    session.client.close()
    session.client.server.stderr.find("the client is gone")  # A tunnel that is full passes the close on late.
    session.client = backend.connect(session.client.server)
    session.client.status()
    session.assert_untouched()
