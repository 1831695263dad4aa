"""Registers and memory, as the debuggers show them and as the program then finds them."""

import re
import struct

import pytest
from harness import CommandError, is_error, pairs

FIRST_ARGUMENT = {"x86_64": "rdi", "arm64": "x0", "armv7": "r0"}
TEXTS = [b"E01", b"OK", b"b", b"}", b"#", b"$", b"*", b"E.x", b"*****", b"+-\x03"]


@pytest.mark.travels(full=True)
def test_breaking_by_address_stepping_and_writing_a_register(backend, debugger):
    debugger.launch("calls")
    inner = debugger.address("inner") & ~(backend.cpu == "armv7")
    code = debugger.read(inner, 8)

    debugger.break_at(inner)
    assert debugger.resume().pc == inner == debugger.register("pc")
    assert debugger.read(inner, 8) == code
    assert debugger.register(FIRST_ARGUMENT[backend.cpu]) == 6
    debugger.set_register(FIRST_ARGUMENT[backend.cpu], 20)

    assert inner < debugger.stepi().pc <= inner + 4
    assert debugger.resume().status == 20 * 2 + 5 + 25


@pytest.mark.backends("native", "model-arm64", "model-x86_64")
def test_vector_registers_keep_what_is_written_across_a_step(backend, debugger):
    debugger.launch("calls", until="inner")
    name = "xmm7" if backend.cpu == "x86_64" else "v7"
    data = bytes(range(1, 17))
    low, high = struct.unpack("<QQ", data)

    if debugger.name == "gdb":
        lanes = f"${name}.v2_int64" if backend.cpu == "x86_64" else f"${name}.d.u"
        debugger.evaluate(f"{lanes} = {{{low}, {high}}}")
        debugger.stepi()
        assert [debugger.value(f"{lanes}[{lane}]") for lane in (0, 1)] == [low, high]
    else:
        listed = " ".join(f"{byte:#04x}" for byte in data)
        debugger.command(f"register write {name} '{{{listed}}}'")
        debugger.stepi()
        assert listed in debugger.command(f"register read {name}")


def test_bytes_that_look_like_protocol_are_read_and_written_exactly(debugger):
    debugger.launch("bytes", until="filled")
    if debugger.name == "lldb":
        debugger.command("settings set target.process.disable-memory-cache true")
    texts, every_byte = debugger.address("texts"), debugger.address("every_byte")

    assert [debugger.read(texts + 8 * index, len(text)) for index, text in enumerate(TEXTS)] == TEXTS
    assert debugger.read(every_byte, 256) == bytes(range(256))
    pattern = bytearray(1 << 20)
    pattern[::251] = bytes(index % 256 for index in range(len(pattern[::251])))
    assert debugger.read(debugger.address("large"), 1 << 20) == pattern

    written = b"}#$*" + bytes(range(255, 3, -1))
    debugger.write(every_byte, written)
    assert debugger.read(every_byte, 256) == written
    assert debugger.resume().status == 7


def test_unmapped_memory_is_an_error_and_the_session_goes_on(debugger):
    debugger.launch("calls")

    with pytest.raises(CommandError):
        debugger.read(0x1230, 8)
    with pytest.raises(CommandError):
        debugger.write(0x1230, b"x")

    assert debugger.resume().status == 42


def test_breakpoints_are_hidden_from_reads_and_survive_writes(backend):
    client, _ = backend.client("calls")
    inner = client.address("inner")
    code = client.read(inner - 4, 16)

    client.breakpoint("inner")
    assert client.read(inner - 4, 16) == code
    client.write_memory(inner - 4, code)

    assert client.pc(client.resume().thread) == inner
    client.breakpoint("inner", insert=False)
    assert client.resume().text.startswith("W2a")


def test_memory_regions_tell_code_data_and_gaps_apart(backend):
    client, thread = backend.client("calls", dialect="lldb")
    stack = client.register("rsp" if backend.cpu == "x86_64" else "sp", thread)
    client.breakpoint("inner")

    for address, permissions in [(client.address("inner"), "rx"), (client.address("seed"), "rw"), (stack, "rw")]:
        region = pairs(client.request(f"qMemoryRegionInfo:{address:x}"))
        assert 0 <= address - int(region["start"], 16) < int(region["size"], 16)
        assert region["permissions"] == permissions
    assert not pairs(client.request("qMemoryRegionInfo:1234")).get("permissions")


def test_allocated_memory_is_usable_until_it_is_freed(backend):
    client, _ = backend.client("calls", dialect="lldb")

    address = int(client.request("_M4000,rw"), 16)
    client.write_memory(address + 0x3FFC, b"last")
    assert client.read(address + 0x3FFC, 4) == b"last"
    client.ok(f"_m{address:x}")

    assert is_error(client.request(f"m{address:x},4"))
    assert client.resume().text.startswith("W2a")


def test_gdb_searches_and_checks_memory_on_the_device(gdb):
    gdb.launch("bytes", until="filled")
    every_byte = gdb.address("every_byte")

    with gdb.wire() as wire:
        found = gdb.command(f"find /b {every_byte:#x}, +256, 0x23, 0x24, 0x25")

    assert re.findall(r"^0x[0-9a-f]+", found, re.MULTILINE) == [hex(every_byte + 0x23)]
    assert any(request.startswith(b"qSearch:memory") for request in wire.requests)


def test_the_crc_of_memory_is_crc32_mpeg2(backend):
    client, _ = backend.client("bytes")
    address = client.address("every_byte")
    client.write_memory(address, b"123456789")

    assert int(client.request(f"qCRC:{address:x},9").removeprefix("C"), 16) == 0x0376E6E7  # the catalogue's check value


@pytest.mark.backends("linux")
@pytest.mark.travels(full=True)
def test_each_thread_has_its_own_thread_local_variable(gdb):
    gdb.launch("threads", 3, until="all_started")

    values = {}
    for thread in gdb.threads()[1:]:
        gdb.select(thread.number)
        values[thread.name] = gdb.value("mine")

    assert values == {"worker 0": 100, "worker 1": 101, "worker 2": 102}
