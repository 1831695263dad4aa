"""ELF views and ELF files through rspd-link."""

import pytest
from harness.linking import start_server, tcp_link
from harness.wire import unescape
from test_link_sessions import watched_link


def file_session(backend, through_link):
    """Opens the program over and over, among other files and resumes, and returns every reply."""
    plain = backend.folder / "plain"
    plain.write_text("no view")
    server = start_server(backend, "calls")
    client = backend.connect(tcp_link(backend, server) if through_link else server)
    thread = client.status().thread
    view, other = (f"vFile:open:{str(path).encode().hex()},0,0" for path in (server.program, plain))
    setfs = f"vFile:setfs:{thread[1:].partition('.')[0]}"
    reads = [f"vFile:pread:{handle},40,{offset}" for offset in (10, 0) for handle in range(1, 9)]
    packets = ["vFile:open:" + b"just probing".hex() + ",0,1c0", setfs, other, other, view, "vFile:close:1", view, view]
    packets += [view, view, *reads, "vFile:close:3", other, "vFile:close:5", "vFile:setfs:0", view, setfs, view, *reads]
    replies = [client.request(packet) for packet in packets]
    client.step(thread)
    return replies + [client.request(packet) for packet in [view, view, *reads]]


@pytest.mark.backends("mach")
@pytest.mark.heavy
def test_handles_and_bytes_are_those_of_a_direct_session(backend):
    assert file_session(backend, True) == file_session(backend, False)


@pytest.mark.backends("model-arm64")
def test_gdb_reaches_a_breakpoint_in_ten_round_trips(backend, gdb):
    link, wire = watched_link(backend, start_server(backend, "calls"))

    gdb.connect(link)
    gdb.run_to("main")

    crossings = [request for request in wire.requests if not request.startswith(b"qRspdLink")]
    assert len(crossings) <= 10, crossings


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_both_ends_of_a_large_elf_file_come_with_its_opening(backend):
    link, wire = watched_link(backend, start_server(backend, "calls"))
    client = backend.connect(link)
    contents = backend.rspd.read_bytes()
    handle = client.request(f"vFile:open:{str(backend.rspd).encode().hex()},0,0")[1:]

    with wire:
        for offset in (0, len(contents) - 3000, 64, len(contents) - 5000, len(contents) - 10, len(contents) + 1):
            reply = client.request(f"vFile:pread:{handle},400,{offset:x}")
            assert unescape(reply.partition(";")[2].encode("latin-1")) == contents[offset : offset + 0x400]

    assert not wire.requests
