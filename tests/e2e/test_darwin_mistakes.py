"""rspd makes none of the mistakes that docs/development/model.md lists.

Each test leads rspd to where the mistake would be made, and checks that its consequence is absent. After every test
the model also reports any right, suspension, exception or debug register that was left over.
"""

import re

import pytest
from harness import SEEDS, is_error, pairs, scaled

pytestmark = pytest.mark.backends("mach")
model_only = pytest.mark.backends("model")
recent_model = pytest.mark.backends("model-arm64", "model-x86_64")  # armv7 ended with iOS 10

SIGTRAP, SIGKILL, SIGSEGV, SIGCHLD, SIGUSR1 = 5, 9, 11, 20, 30
EXC_BAD_ACCESS = 1
MH_EXECUTE, MH_DYLINKER = 2, 7
ALL_IMAGES = ("jGetLoadedDynamicLibrariesInfos", {"fetch_all_solibs": True})


def launched(backend, program, *args, **options):
    return backend.client(program, *args, dialect="lldb", **options)


def attached(backend, service):
    client = backend.connect(backend.attach(service), "lldb")
    return client, client.status().thread


def exit_status(client, packet="vCont;c"):
    stop = client.resume(packet)
    assert stop.kind == "W", stop
    return stop.number


def exception_of(stop):
    """(type, codes)"""
    return int(stop.fields["metype"], 16), [int(code, 16) for code in re.findall(r"medata:(\w+);", stop.text)]


def refusal(reply):
    assert is_error(reply), reply
    return bytes.fromhex(reply.partition(";")[2]).decode()


def write_register(client, thread, name, value):
    return client.request(f"P{client.registers[name]:x}={value.to_bytes(8, 'little').hex()};thread:{thread};")


def image_of_type(client, file_type):
    (image,) = (image for image in client.json(*ALL_IMAGES)["images"] if image["mach_header"]["filetype"] == file_type)
    return image


def holds(image, address):
    (text,) = (segment for segment in image["segments"] if segment["name"] == "__TEXT")
    return 0 <= address - image["load_address"] < text["vmsize"]


def stop_all_at_handle(service, client):
    client.breakpoint("handle")
    client.send("vCont;c")
    service.send("3")
    return client.wait()


def assert_still_serves(service):
    service.ask("4", "answer 16\n")
    assert service.finish() == 0


@pytest.mark.seeds
def test_the_first_stop_comes_before_the_program_has_run(backend):
    client = backend.connect(backend.launch("calls"), "lldb")

    thread = client.status().thread

    assert holds(image_of_type(client, MH_DYLINKER), client.pc(thread))
    assert client.json("jGetDyldProcessState")["process_state string"] == "dyld_process_state_not_started"


@pytest.mark.seeds
def test_the_task_is_held_exactly_while_it_is_stopped(backend):
    service = backend.service("churn")
    client, _ = attached(backend, service)
    births = client.address("births")

    assert len({client.read_int(births) for _ in range(50)}) == 1
    client.detach()

    service.ask("", "alive\n")
    assert service.finish() == 0


@pytest.mark.parametrize("stop", ["attach", "breakpoint", "interrupt"])
@pytest.mark.seeds
def test_detach_works_at_every_kind_of_stop(backend, stop):
    service = backend.service("service", 2)
    client, _ = attached(backend, service)
    if stop == "breakpoint":
        stop_all_at_handle(service, client)
    elif stop == "interrupt":
        client.send("vCont;c")
        client.interrupt()

    client.detach()

    assert_still_serves(service)


def test_a_signal_is_delivered_only_if_the_client_passes_it(backend):
    client, thread = launched(backend, "raiser")

    assert client.resume().number == SIGUSR1
    assert client.resume().number == SIGUSR1

    assert exit_status(client, f"vCont;C{SIGUSR1:02x}:{thread}") == 1


@pytest.mark.parametrize("fault", ["far", "overflow"])
def test_a_fault_that_is_passed_on_stops_once_and_then_kills(backend, fault):
    client, thread = backend.client("darwin", fault)

    assert client.resume().text.startswith(f"T{SIGSEGV:02x}")

    assert client.resume(f"vCont;C{SIGSEGV:02x}:{thread}").text.startswith(f"X{SIGSEGV:02x}")


@pytest.mark.seeds
def test_every_exception_gets_one_reply(backend):
    client, thread = launched(backend, "counter", 20)
    tick = client.breakpoint("tick")

    for expected in range(20):
        client.resume()
        assert (client.pc(thread), client.read_int(client.address("ticks"))) == (tick, expected)
        client.breakpoint(tick, insert=False)
        client.step(thread)
        client.breakpoint(tick)

    assert exit_status(client) == 0


def test_exception_codes_keep_all_their_bits(backend):
    client, _ = launched(backend, "darwin", "far")

    kind, codes = exception_of(client.resume())

    assert (kind, codes) == (EXC_BAD_ACCESS, [1, 0xF4321000 if backend.cpu == "armv7" else 0x7654321000])


@model_only
@pytest.mark.heavy
@pytest.mark.seeds
def test_rights_do_not_pile_up(backend):
    service = backend.service("churn")
    client, _ = attached(backend, service)

    for _ in range(scaled(300, 3000)):
        client.send("vCont;c")
        client.interrupt()
    client.detach()

    assert service.finish() == 0
    rights, peak = map(int, client.server.report.find(r"rights=(\d+) peak-rights=(\d+)").groups())
    assert rights == 0 and peak < 2 * 300, "three threads live throughout, and each is listed at every stop"


@pytest.mark.seeds
def test_simultaneous_and_late_hits_are_all_reported(backend):
    client, _ = backend.client("threads", 6, 5)
    hit = client.breakpoint("hit")

    hits = []
    while (stop := client.resume()).kind == "T":
        if "library" in stop.fields:
            continue
        assert client.pc(stop.thread) == hit
        hits.append(stop.thread)
        client.breakpoint(hit, insert=False)
        client.step(stop.thread)
        client.breakpoint(hit)

    assert (stop.kind, stop.number) == ("W", 0)
    assert sorted(map(hits.count, set(hits))) == [5] * 6


@pytest.mark.seeds
def test_a_childs_trap_is_not_the_parents_stop(backend):
    client, thread = launched(backend, "forker", "fork")
    client.breakpoint("in_child")
    client.ok(f"QPassSignals:{SIGCHLD:x}")

    assert client.run_to("in_parent").thread == thread
    assert exit_status(client) == 5


@pytest.mark.seeds
def test_an_exec_starts_afresh(backend):
    successor = backend.build("calls")
    client, thread = launched(backend, "become", successor)
    client.step(thread)
    client.breakpoint("main")

    stop = client.resume()

    assert stop.fields["reason"] == "exec" and client.threads() == [stop.thread]
    assert image_of_type(client, MH_EXECUTE)["pathname"] == str(successor)
    assert exit_status(client) == 42


@pytest.mark.seeds
def test_kill_does_not_wait_on_unanswered_exceptions(backend):
    service = backend.service("service", 5)
    client, _ = attached(backend, service)
    stop_all_at_handle(service, client)

    assert client.request("k").startswith(f"X{SIGKILL:02x}")
    assert service.wait() == -SIGKILL


def test_a_sigkill_from_elsewhere_is_an_exit_and_no_stop(backend):
    client, _ = launched(backend, "darwin", "sigkill")

    assert client.resume().text.startswith(f"X{SIGKILL:02x}")


@pytest.mark.seeds
@pytest.mark.parametrize("ending", ["detach", "sigterm"])
def test_nothing_is_left_in_the_process(backend, ending):
    service = backend.service("service", 5)
    client, _ = attached(backend, service)
    thread = stop_all_at_handle(service, client).thread
    client.breakpoint("handle", insert=False)
    client.step(thread)
    client.breakpoint("handle")
    client.ok(f"Z2,{client.address('last_request'):x},4")
    client.ok(f"Z1,{client.address('reply'):x},{client.trap_size}")

    if ending == "detach":
        client.detach()
    else:
        client.server.signal(15)

    assert_still_serves(service)


@pytest.mark.seeds
def test_the_exit_status_follows_signal_stops(backend):
    client, thread = launched(backend, "raiser")
    passing = f"vCont;C{SIGUSR1:02x}:{thread}"
    client.resume()
    client.resume(passing)

    assert exit_status(client, passing) == 2
    assert client.server.wait() == 0


def test_vector_state_and_signal_numbers_are_darwins(backend):
    client, thread = launched(backend, "raiser")
    name, size = {"arm64": ("v31", 16), "armv7": ("d15", 8), "x86_64": ("xmm15", 16)}[backend.cpu]
    value = bytes(range(1, size + 1))

    client.ok(f"P{client.registers[name]:x}={value.hex()};thread:{thread};")
    client.step(thread)

    assert client.register(name, thread) == int.from_bytes(value, "little")
    assert client.resume().number == SIGUSR1


@pytest.mark.backends("model-arm64")
def test_an_arm64e_rspd_signs_what_it_writes_and_strips_what_it_reads(backend, lldb):
    backend.env.update(XNU_TARGET="arm64e", XNU_DEBUGGER="arm64e")
    lldb.launch("calls", until="inner")
    before = [lldb.register(name) for name in ("pc", "lr", "sp", "fp")]

    assert lldb.value("add(20, 22)") == 42

    assert [lldb.register(name) for name in ("pc", "lr", "sp", "fp")] == before
    assert max(before) < 1 << 47 and lldb.backtrace() == ["inner", "outer", "main"]
    assert lldb.resume().status == 42


@pytest.mark.backends("model-arm64")
def test_an_arm64_rspd_says_what_it_cannot_do_and_does_the_rest(backend):
    backend.env["XNU_TARGET"] = "arm64e"
    client, thread = launched(backend, "counter", 20)
    client.server.stderr.find("arm64e.*registers cannot be changed")

    assert "arm64e" in refusal(write_register(client, thread, "x0", 1))
    client.monitor(f"condition {client.address('tick'):#x} $x0 == 15")
    client.resume()
    assert client.read_int(client.address("ticks")) == 15
    client.step(thread)
    assert exit_status(client) == 0


@pytest.mark.seeds
def test_steps_and_slots_leave_each_other_alone(backend):
    client, thread = launched(backend, "watched")
    watched = client.address("shared")
    client.ok(f"Z2,{watched:x},4")
    client.ok(f"Z1,{client.address('write_source'):x},{client.trap_size}")
    for _ in range(3):
        client.step(thread)

    client.resume()
    assert client.pc(thread) == client.address("write_source")
    client.ok(f"z1,{client.address('write_source'):x},{client.trap_size}")
    client.step(thread)
    assert client.resume().fields["reason"] == "watchpoint"


def test_pc_is_on_the_breakpoint_and_a_step_is_no_old_watchpoint(backend):
    client, thread = launched(backend, "watched", until="write_second")
    assert client.pc(thread) == client.address("write_second")
    client.ok(f"Z2,{client.address('source'):x},4")
    assert client.resume().fields["reason"] == "watchpoint"
    client.ok(f"z2,{client.address('source'):x},4")
    client.step(thread)
    client.ok(f"Z2,{client.address('source'):x},4")

    assert client.step(thread).fields["reason"] == "trace"


@pytest.mark.seeds
def test_every_slot_that_is_granted_works_in_a_thread_that_the_kernel_makes(backend):
    client, main = launched(backend, "darwin", "queue")
    slots = int(pairs(client.request("qWatchpointSupportInfo:"))["num"])
    spare = int(client.request("_M1000,rw"), 16)
    for index in range(slots - 1):
        client.ok(f"Z2,{spare + 16 * index:x},4")
    client.ok(f"Z2,{client.address('shared'):x},4")

    assert is_error(client.request(f"Z2,{spare + 0x800:x},4"))
    stop = client.resume()
    assert stop.fields["reason"] == "watchpoint" and stop.thread != main


@pytest.mark.seeds
def test_code_is_patched_under_running_threads(backend):
    service = backend.service("churn")
    client = backend.connect(backend.attach(service))
    client.status()
    client.ok("QNonStop:1")
    client.ok("vCont;c")

    for _ in range(20):  # main is over with, but shares its page with what the threads run
        client.breakpoint("main")
        client.breakpoint("main", insert=False)

    service.ask("", "alive\n")
    assert not client.notifications
    client.detach()
    assert service.finish() == 0


def test_a_breakpoint_takes_effect_in_code_that_has_run(backend):
    client, thread = launched(backend, "counter", 3, until="tick")
    client.step(thread)

    client.run_to("tick")

    assert client.read_int(client.address("ticks")) == 1
    assert exit_status(client) == 0


def test_code_may_be_patched_as_soon_as_the_attach_is_answered(backend):
    service = backend.service("service")
    client = backend.connect(backend.serve(), "lldb")
    client.program = service.program
    thread = client.resume(f"vAttach;{service.pid:x}").thread

    assert stop_all_at_handle(service, client).number == SIGTRAP

    assert client.pc(thread) == client.address("handle")
    client.detach()
    assert_still_serves(service)


def test_reads_and_regions_stop_at_a_hole(backend):
    client, _ = launched(backend, "darwin", "hole", until="ready")
    edge = client.read_int(client.address("edge"), backend.pointer_size)

    assert client.request(f"m{edge - 5000:x},2000") == "5a" * 5000
    assert is_error(client.request(f"m{edge:x},1")) and is_error(client.request(f"M{edge:x},1:00"))
    hole = pairs(client.request(f"qMemoryRegionInfo:{edge:x}"))
    assert (int(hole["start"], 16), int(hole["size"], 16), hole.get("permissions", "")) == (edge, 16384, "")


@recent_model
def test_dyld_is_followed_into_the_shared_cache(backend):
    client = backend.connect(backend.launch("calls"), "lldb")
    client.status()
    first_dyld, first_list = image_of_type(client, MH_DYLINKER), client.request("qShlibInfoAddr")
    assert len(client.json(*ALL_IMAGES)["images"]) == 2

    client.run_to("main")

    assert client.request("qShlibInfoAddr") != first_list
    cache = client.json("jGetSharedCacheInfo", {})
    assert first_dyld["load_address"] < cache["shared_cache_base_address"]
    assert image_of_type(client, MH_DYLINKER)["load_address"] >= cache["shared_cache_base_address"]


@pytest.mark.seeds
def test_an_attach_finds_the_images_though_dyld_keeps_changing_them(backend):
    plugin = backend.build("plugin", shared=True)
    service = backend.service("reloader", plugin)
    client = backend.connect(backend.serve(), "lldb")

    for _ in range(3):
        assert client.resume(f"vAttach;{service.pid:x}").kind == "T"
        assert image_of_type(client, MH_EXECUTE)["pathname"] == str(service.program)
        client.detach()

    assert service.finish() == 0


@recent_model
@pytest.mark.parametrize(
    ("trait", "withheld", "cause"),
    [
        ("hardened one-exception-port", "set-exception-port", "set-exception-port"),
        ("deny-attach", "", "PT_DENY_ATTACH"),
    ],
)
def test_an_attach_that_would_kill_rspd_is_refused(backend, trait, withheld, cause):
    backend.env["XNU_WITHHOLD"] = withheld
    service = backend.service("service", traits=[trait])
    client = backend.connect(backend.serve(), "lldb")

    assert cause in refusal(client.request(f"vAttach;{service.pid:x}"))
    assert_still_serves(service)


@recent_model
@pytest.mark.seeds
def test_a_hardened_process_is_changed_only_where_that_is_safe(backend):
    backend.env["XNU_WITHHOLD"] = "thread-set-state"
    service = backend.service("service", 2, traits=["hardened"])
    client, stopped = attached(backend, service)
    (sleeping,) = set(client.threads()) - {stopped}
    name = {"arm64": "x19", "armv7": "r4", "x86_64": "rbx"}[backend.cpu]
    register = client.registers[name]
    value = client.request(f"p{register:x};thread:{sleeping};")

    reply = client.request(f"P{register:x}={'5a' * (len(value) // 2)};thread:{sleeping};")

    assert "thread-set-state" in refusal(reply)
    thread = stop_all_at_handle(service, client).thread
    client.breakpoint("handle", insert=False)
    client.step(thread)
    assert client.pc(thread) != client.address("handle")
    client.detach()
    assert_still_serves(service)


@pytest.mark.parametrize("seed", range(1, max(SEEDS, 8) + 1))
@pytest.mark.seeds
def test_a_thread_that_appears_during_a_stop_stays_stopped_while_another_steps(backend, seed):
    backend.env["XNU_SEED"] = seed
    client, main = launched(backend, "darwin", "queue", until="ready")
    before = client.read_int(client.address("finished"))
    # Nothing can hold a thread that is born while the task runs, so the kernel gets time to add it now. The model's
    # time passes with each call.
    for _ in range(40):
        client.request("qMemoryRegionInfo:0")

    goal = client.breakpoint("counted")
    stop = client.resume(f"vCont;r1,{goal + (1 << 20):x}:{main}")

    assert (stop.thread, client.pc(main)) == (main, goal)
    assert all(client.pc(thread) for thread in client.threads())
    assert client.read_int(client.address("finished")) == before
    client.breakpoint("counted", insert=False)
    assert exit_status(client) == 0
