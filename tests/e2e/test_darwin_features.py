"""What only a Darwin target has: debugserver's packets, dispatch queues, and code that Apple's tools built."""

import re
import subprocess
import zlib

import pytest
from harness import TOOLS, is_error, tool, until

pytestmark = pytest.mark.backends("mach")

IMAGES = "jGetLoadedDynamicLibrariesInfos"
SIGUSR1, SIGUSR2 = 30, 31


def test_an_image_is_described_as_objdump_describes_its_file(backend):
    client, _ = backend.client("calls", dialect="lldb")
    listing = subprocess.check_output([tool("llvm-objdump"), "--macho", "-p", client.program], text=True)
    segment = r"segname (\w+)\s+vmaddr (\w+)\s+vmsize (\w+)\s+fileoff (\d+)\s+filesize (\d+)"

    image = client.json(IMAGES, {"fetch_all_solibs": True})["images"][0]

    assert image["pathname"] in (str(client.program), backend.machine.resolve(client.program))
    assert image["uuid"] == re.search(r"uuid (\S+)", listing)[1]
    assert image["min_version_os_name"] in ("macosx", "ios")
    assert [[s[key] for key in ("name", "vmaddr", "vmsize", "fileoff", "filesize")] for s in image["segments"]] == [
        [name, *(int(number, 0) for number in numbers)] for name, *numbers in re.findall(segment, listing)
    ]


def test_each_way_to_ask_for_images_gives_the_same(backend):
    client, _ = backend.client("calls", dialect="lldb")
    everything = client.json(IMAGES, {"fetch_all_solibs": True})["images"]
    addresses = [image["load_address"] for image in everything]
    infos = int(client.request("qShlibInfoAddr"), 16)
    array = {"image_count": client.read_int(infos + 4)}
    array["image_list_address"] = client.read_int(infos + 8, backend.pointer_size)

    client.ok(f"{IMAGES}:")
    assert client.json(IMAGES, {"solib_addresses": [*addresses, 0x1234]})["images"] == everything
    listed = client.json(IMAGES, array)["images"]
    assert len(listed) >= 2 and {image["uuid"] for image in listed} <= {image["uuid"] for image in everything}
    assert client.json(IMAGES, {"fetch_all_solibs": True, "report_load_commands": False})["images"] == [
        {key: image[key] for key in ("load_address", "mod_date", "pathname")} for image in everything
    ]
    assert client.json(IMAGES, {"fetch_all_solibs": True, "information-level": "address-only"})["images"] == [
        {"load_address": address} for address in addresses
    ]
    for bad in ('{"solib_addresses":["x"]}]', "{}]", '{"image_list_address":8,"image_count":4000000000}]'):
        assert is_error(client.request(f"{IMAGES}:{bad}"))


@pytest.mark.backends("model")
@pytest.mark.parametrize("dyld", ["move", "stay"])
def test_lldb_knows_each_image_once_whether_or_not_dyld_moves(backend, lldb, dyld):
    backend.env["XNU_DYLD"] = dyld
    lldb.launch("loader", backend.build("plugin", shared=True), until="plugin_entry")

    names = lldb.script("[module.file.basename for module in target.modules]")

    assert sorted(names) == ["dyld", "libSystem.B.dylib", "loader", "plugin.dylib"]
    assert lldb.resume().status == 17


@pytest.mark.heavy
@pytest.mark.seeds
def test_lldb_shows_a_threads_dispatch_queue(lldb):
    lldb.launch("darwin", "queue", until="on_queue")

    assert lldb.script("thread.GetQueueName()") == "org.example.work"
    assert "queue = 'org.example.work'" in lldb.command("thread list")


@pytest.mark.seeds
def test_extended_thread_information_names_the_pthread(backend):
    client, thread = backend.client("darwin", "signals", dialect="lldb")
    client.resume()
    client.write_memory(client.address("go_on"), b"\1")
    other = client.resume(f"vCont;C{SIGUSR1:02x}:{thread};c").thread
    client.breakpoint("ready")
    client.resume(f"vCont;C{SIGUSR2:02x}:{other}")

    info = client.json("jThreadExtendedInfo", {"thread": int(other.rpartition(".")[2], 16)})

    size = backend.pointer_size
    assert info["pthread_t"] == client.read_int(client.address("handlers") + SIGUSR2 * size, size)
    assert is_error(client.request('jThreadExtendedInfo:{"thread":1}]'))


@pytest.mark.seeds
def test_a_signal_that_one_thread_is_held_at_does_not_block_anothers(backend):
    """XNU allows a process one signal exception at a time."""
    client, main = backend.client("darwin", "signals", dialect="lldb")
    assert client.resume().number == SIGUSR1
    (other,) = set(client.threads()) - {main}
    client.write_memory(client.address("go_on"), b"\1")

    stop = client.resume(f"vCont;c:{other}")

    assert (stop.thread, stop.number) == (other, SIGUSR2)
    assert client.resume(f"vCont;C{SIGUSR1:02x}:{main};C{SIGUSR2:02x}:{other}").text.startswith("W00")


def test_ignored_exceptions_are_first_seen_as_signals(backend):
    client, _ = backend.client("fault", dialect="lldb")
    assert is_error(client.request("QSetIgnoredExceptions:EXC_BREAKPOINT"))
    assert is_error(client.request("QSetIgnoredExceptions:EXC_NONSENSE"))

    client.ok("QSetIgnoredExceptions:EXC_ARITHMETIC|EXC_BAD_ACCESS")

    stop = client.resume()
    assert (stop.number, stop.fields.get("metype", "5")) == (11, "5")


@pytest.mark.seeds
def test_a_child_that_outlives_rspd_has_none_of_its_breakpoints(backend):
    client, _ = backend.client("darwin", "child", dialect="lldb")
    client.breakpoint("in_child")
    client.run_to("ready")

    client.detach()
    client.until_closed()
    client.server.close_input()

    client.server.stdout.expect("the child lived\n")


@pytest.mark.seeds
@pytest.mark.parametrize("outcome", ["stayed stopped", "ran"])
def test_a_process_that_job_control_stopped_runs_only_if_the_client_continues_it(backend, outcome):
    service = backend.service("darwin", "stopped")
    client = backend.connect(backend.attach(service), "lldb")
    assert client.status().kind == "T"
    if outcome == "ran":
        client.run_to("ready")

    client.detach()

    assert (service.finish(), service.stdout.expect("it (.*)\n")[1]) == (0, outcome)


def test_a_stopped_process_that_is_continued_meanwhile_runs_after_the_detach(backend):
    service = backend.service("darwin", "stopped")
    client = backend.connect(backend.attach(service), "lldb")
    client.status()
    service.ask("", "continued 0\n")

    client.detach()

    assert (service.finish(), service.stdout.expect("it (.*)\n")[1]) == (0, "ran")


@pytest.mark.backends("model-arm64")
def test_a_process_under_rosetta_is_refused_and_left_alone(backend):
    service = backend.service("service", traits=["translated"])
    client = backend.connect(backend.serve(), "lldb")

    assert b"Rosetta".hex() in client.request(f"vAttach;{service.pid:x}")
    service.ask("3", "answer 9\n")


@pytest.mark.backends("model-arm64")
@pytest.mark.seeds
def test_without_developer_mode_steps_work_and_watchpoints_are_refused(backend):
    backend.env.update(XNU_OS="ios", XNU_WITHHOLD="developer-mode")
    client, thread = backend.client("threads", 2, dialect="lldb")
    client.server.stderr.find("Developer Mode is off")

    client.step(thread)

    assert client.pc(thread) == client.address("main") + 4
    assert is_error(client.request(f"Z2,{client.address('counts'):x},4"))
    assert client.run_to("hit").thread != thread
    assert client.resume().text.startswith("W00")


@pytest.mark.backends("model-arm64", "model-x86_64")
def test_lldb_in_a_zlib_that_apples_tools_built(backend, lldb):
    original = TOOLS / {"arm64": "osx-arm64", "x86_64": "osx-64"}[backend.cpu] / "lib/libz.1.3.1.dylib"
    if not original.exists():
        pytest.skip(f"{original} is missing: `make test` fetches it")
    lldb.launch("deflater", until="deflate", flags=[original, f"-Wl,-rpath,{original.parent}"])

    assert lldb.backtrace() == ["deflate", "compress2", "main"]
    assert lldb.finish().function == "compress2"
    assert lldb.register("x0" if backend.cpu == "arm64" else "rax") & 0xFFFFFFFF == 1, "Z_STREAM_END"
    assert lldb.resume().status == 0
    packed = bytes.fromhex(lldb.server.stdout.expect(r"([0-9a-f]+)\n")[1])
    assert zlib.decompress(packed) == bytes(ord("a") + i * i % 23 for i in range(4096))


@pytest.mark.backends("model-arm64", "model-x86_64", "darwin")
def test_the_exception_state_says_where_and_how_an_access_faulted(backend, debugger):
    debugger.launch("darwin", "far")

    debugger.resume()

    if backend.cpu == "arm64":
        data_abort_from_user_mode = 0x24
        assert (debugger.register("far"), debugger.register("esr") >> 26) == (0x7654321000, data_abort_from_user_mode)
    else:
        page_fault = 14
        assert (debugger.register("faultvaddr"), debugger.register("trapno")) == (0x7654321000, page_fault)


@pytest.mark.backends("model-arm64")
def test_waiting_for_a_name_seldom_asks_for_the_paths_of_old_processes(backend):
    backend.env["XNU_TRACE"] = 1
    service = backend.service("service", later=True)
    client = backend.connect(backend.serve(), "lldb")
    client.send("vAttachWait;" + b"service".hex())

    def calls(name):
        return client.server.stderr.text.count(f" {name}\n")

    until(lambda: calls("xnu_sysctl") > 4 * calls("proc_pidpath") + 100, "each listing asks about each process")
    service.start()

    assert client.wait().kind == "T"
