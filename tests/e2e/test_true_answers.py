"""Where a quick answer would be a wrong one, rspd gives the right one or an error."""

import re
import signal

import pytest
from harness import CommandError, frame
from harness.raw import is_error


@pytest.mark.backends("linux")
def test_a_closed_librarys_thread_local_value_is_not_shown_for_its_successor(backend, gdb):
    libraries = [backend.build("thread_local_library", shared=True, flags=[f"-DVALUE={n}"]) for n in (111, 222)]
    gdb.launch("replaced_library", *libraries, until="ready")

    with pytest.raises(CommandError, match="thread-local"):
        gdb.value("local_value")

    gdb.run_to("ready")
    assert gdb.value("local_value") == 222


@pytest.mark.heavy
def test_removing_a_breakpoint_or_watchpoint_twice_succeeds(backend):
    client, _ = backend.client("calls")
    for point in (f"0,{client.address('inner'):x},{client.trap_size}", f"2,{client.address('result'):x},4"):
        for verb in "ZZzz":
            client.ok(verb + point)

    assert client.resume().text.startswith("W2a")


@pytest.mark.heavy
def test_a_read_may_write_its_numbers_as_debugserver_documents(backend):
    client, _ = backend.client("calls", dialect="lldb")
    assert client.request(f"x{client.address('seed'):#x},0x4") == "\x05\0\0\0"


@pytest.mark.backends("native")
def test_a_pattern_is_found_at_the_end_of_a_gigabyte(gdb):
    gdb.launch("haystack", until="ready")
    found = gdb.command("find /w haystack, +0x40000000, 0x5eed1e55")

    assert f"{gdb.value('(unsigned long)needle'):#x}" in found and "1 pattern found" in found
    assert gdb.backtrace() == ["ready", "main"]


@pytest.mark.backends("native")
def test_a_long_search_can_be_interrupted(backend):
    client, _ = backend.client("haystack", until="ready")
    haystack = client.read_int(client.address("haystack"), backend.pointer_size)

    client.write(frame(f"qSearch:memory:{haystack:x};40000000;absent") + b"\x03")

    assert is_error(client.receive()) and client.status().kind == "T"


@pytest.mark.backends("linux")
@pytest.mark.travels(full=True)
def test_gdb_knows_each_threads_pthread_t(backend):
    client, _ = backend.client("handles", until="ready")
    size = backend.pointer_size
    known = [client.read(client.address("handles") + size * index, size).hex() for index in range(3)]

    assert re.findall(r'handle="(\w+)"', client.transfer("threads").decode()) == known


def test_an_interrupt_stops_in_the_program_that_was_attached_last(backend, gdb):
    """As gdbserver's does. gdb makes that inferior current, and the next command is for it."""
    services = [backend.service("service") for _ in range(2)]
    gdb.open(f"127.0.0.1:{backend.serve().port}", stopped=False)
    gdb.command("set schedule-multiple on")
    gdb.command("add-inferior")
    for inferior, service in zip((2, 1), services, strict=True):
        gdb.command(f"inferior {inferior}")
        gdb.run(f"attach {service.pid}")
    gdb.go()
    services[0].ask("2", "answer 4\n")

    gdb.interrupt()

    assert gdb.value("$_inferior") == 1


@pytest.mark.backends("linux")
def test_a_thread_that_was_only_halted_shows_sigstop_as_under_gdbserver(gdb):
    gdb.attach("service")

    assert gdb.value("$_siginfo.si_signo") == signal.SIGSTOP


@pytest.mark.backends("linux")
def test_gdb_warns_that_a_breakpoints_code_has_been_unmapped(gdb):
    gdb.launch("calls")
    gdb.command("set breakpoint always-inserted on")
    page = gdb.value("((long (*)(long, long, int, int, int, long))mmap)(0, 4096, 7, 0x22, -1, 0)")
    number = gdb.break_at(f"*{page}")
    gdb.value(f"((int (*)(long, long))munmap)({page}, 4096)")

    assert "Error removing breakpoint" in gdb.command(f"delete {number}")
    assert gdb.resume().status == 42
