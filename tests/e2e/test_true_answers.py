"""Where a quick answer would be a wrong one, rspd gives the right one or an error."""

import pytest
from harness import CommandError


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
