"""Programs that guard themselves with seccomp or by becoming undumpable, under an rspd with and without privileges."""

import os

import pytest
from harness import tool

pytestmark = [pytest.mark.backends("linux"), pytest.mark.needs("host")]


def without_privileges():
    return [tool("setpriv"), "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may suspend a seccomp filter")
def test_an_expression_does_not_offend_a_seccomp_filter(lldb):
    lldb.launch("linux_guarded", "seccomp", until="guarded")

    assert lldb.value("number + 1") == 42
    assert lldb.resume().status == 7


def test_memory_is_not_allocated_past_a_filter_that_cannot_be_suspended(backend):
    client, _ = backend.client(
        "linux_guarded", "seccomp", dialect="lldb", until="guarded", wrapper=without_privileges()
    )

    assert b"seccomp filter" in bytes.fromhex(client.request("_M1000,rw").partition(";")[2])
    assert client.resume().text.startswith("W07")


def test_an_undumpable_program_keeps_its_libraries_stacks_and_children(backend, gdb):
    gdb.connect(backend.launch("linux_guarded", "undumpable", wrapper=without_privileges()))
    gdb.break_at("guarded")
    gdb.resume()

    assert "libc.so" in gdb.command("info sharedlibrary")
    assert "__libc_start" in gdb.monitor("bt")
    assert gdb.resume().status == 7


def test_the_child_of_an_undumpable_program_is_rid_of_breakpoints(backend):
    client, _ = backend.client("linux_guarded", "undumpable", until="guarded", wrapper=without_privileges())
    client.step(client.threads()[0])
    client.breakpoint("guarded")
    client.ok("QPassSignals:14")

    assert client.resume().text.startswith("W07")
