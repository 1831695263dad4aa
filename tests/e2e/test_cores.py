"""Cores, as gdb and lldb read them, and the dirty pages that lldb makes its own from."""

import json
import os
import re
import resource
import subprocess

import pytest
from harness import tool
from harness.raw import pairs
from harness.reports import crash_report
from harness.settings import TIMEOUT

SHOWN = ["bt", "p doubled", "p order->quantity", "p changed_global"]


def fetched(backend, core):
    (copy := backend.folder / "fetched").write_bytes(backend.machine.read(core))
    return copy


def examine(client, program, core, commands):
    if client == "gdb":
        argv = [tool("gdb-multiarch"), "-nx", "-batch", program, core, *(f"-ex={command}" for command in commands)]
    else:
        argv = [
            tool("lldb"),
            "-x",
            "-b",
            program,
            "-c",
            core,
            *(word for command in commands for word in ("-o", command)),
        ]
    return subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT).stdout


def check_locals(text):
    assert (
        re.search(r" 42$", text, re.MULTILINE)
        and re.search(r" 21$", text, re.MULTILINE)
        and re.search(r" 77$", text, re.MULTILINE)
    ), text


@pytest.mark.travels(full=True)
def test_debuggers_show_the_locals_of_a_stripped_program_from_its_core(backend):
    program, core, stripped = backend.build("inlined"), backend.folder / "core", backend.folder / "inlined"
    subprocess.run([tool("llvm-strip"), program, "-o", stripped], check=True)
    report = crash_report(backend, stripped, options=["--core", core])
    assert report["core"] == str(core)
    core = fetched(backend, core)
    assert core.stat().st_size < 4 << 20
    for client in ["lldb"] if backend.is_mach else ["gdb", "lldb"]:
        text = examine(
            client,
            program,
            core,
            ["up 2", *SHOWN, "p order->item", "info threads" if client == "gdb" else "thread list"],
        )
        check_locals(text)
        assert '"widget"' in text
        assert program.at("fault") in text and program.at("in main") in text
        assert len(set(re.findall(r"^[* ]+(?:thread #)?(\d+)(?:: tid| +(?:Thread|LWP))", text, re.MULTILINE))) == 2
        assert backend.is_mach or "SIGSEGV" in text


@pytest.mark.heavy
@pytest.mark.needs("host")
def test_a_live_process_gives_a_private_core_and_goes_on(backend):
    program, core = backend.build("inlined"), backend.folder / "core"
    core.write_text("an older one")
    core.chmod(0o666)
    service = backend.service(program, "wait")
    report = json.loads(backend.start("backtrace", "--json", "--core", core, service.pid).stdout.expect(r".*\n")[0])
    assert core.stat().st_mode & 0o777 == 0o600
    text = examine("lldb", program, core, ["p changed_global", "thread list"])
    assert "(int) 77" in text
    assert [int(tid, 0) for tid in re.findall(r"tid = (\w+)", text)] == [thread["tid"] for thread in report["threads"]]
    assert service.finish() == 0


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_a_core_that_does_not_fit_leaves_an_error_the_report_and_no_file(backend):
    (full := backend.folder / "full").mkdir()
    script = f'mount -t tmpfs -o size=16k none {full} && "$@"; echo status $? files $(ls -A {full})'
    wrapper = ["unshare", "-rm", "sh", "-c", script, "sh"]
    _, out, err = backend.run("crash", "--core", full / "core", "--", backend.build("inlined"), wrapper=wrapper)
    assert "crashed with SIGSEGV" in out and out.endswith("status 139 files\n") and "No space left on device" in err

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    service = backend.service("inlined", "wait")
    status, out, err = backend.run("backtrace", "--core", full / "core", service.pid, preexec_fn=limit)
    assert (status, os.listdir(full), " main + " in out, "File too large" in err) == (1, [], True, True)
    assert service.finish() == 0


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_a_core_replaces_nothing_but_a_file_and_only_after_a_crash(backend):
    os.mkfifo(fifo := backend.folder / "fifo")
    status, _, err = backend.run("crash", "--core", fifo, "--", "true")
    assert (status, "not a regular file" in err) == (125, True)
    assert backend.run("crash", "--core", backend.folder / "core", "--", backend.build("crashes"), "recovers")[0] == 7
    assert os.listdir(backend.folder) == ["fifo"]


@pytest.mark.heavy
def test_a_region_lists_the_pages_that_were_written(backend):
    client, _ = backend.client("inlined", dialect="lldb")
    page = int(pairs(client.request("qHostInfo"))["vm-page-size"])
    start = int(client.request(f"_M{8 * page:x},rw"), 16)
    for index in 2, 5:
        client.write_memory(start + index * page + 9, b"x")
    listed = {int(word, 16) for word in pairs(client.request(f"qMemoryRegionInfo:{start:x}"))["dirty-pages"].split(",")}
    assert {address for address in listed if 0 <= address - start < 8 * page} == {start + 2 * page, start + 5 * page}


@pytest.mark.heavy
@pytest.mark.needs("host")
def test_lldb_saves_a_core(backend, lldb):
    """On Linux rspd makes it. For Darwin lldb makes its own, from the dirty pages."""
    lldb.launch("inlined", env={"TMPDIR": backend.folder})
    lldb.run_to(lldb.program.at("fault"))
    with lldb.wire() as wire:
        options = "--plugin-name=mach-o --style=modified-memory" if backend.is_mach else ""
        lldb.command(f"process save-core {options} {backend.folder / 'saved'}")
    assert backend.is_mach or any(packet.startswith(b"qSaveCore") for packet in wire.requests)
    check_locals(examine("lldb", lldb.program, backend.folder / "saved", ["up 2", *SHOWN]))
    lldb.server.stop()
    assert not list(backend.folder.glob(".rspd-core*"))
