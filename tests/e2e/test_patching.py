"""Hot conditions are compiled into the program, and nothing else changes."""

import re
import signal

import pytest
from harness import scaled

pytestmark = pytest.mark.backends("native", "model-arm64", "model-x86_64")

COMPILED = "the program judges hits itself"
GDB_SIGALRM = 14


def many(backend):
    """More hits than could trap within a test's time."""
    return 3_000_000 if backend.name == "linux" and backend.machine.offers("host") else 50_000


def hot(backend, opt="-O2"):
    """x86's `push %rbp` needs a trampoline far below the program, where Darwin has no room."""
    return backend.build("hot", opt=opt, flags=["-fomit-frame-pointer"])


def with_condition(backend, condition, *args, dialect="gdb", opt="-O2"):
    client, _ = backend.client(hot(backend, opt), *args, dialect=dialect)
    assert client.monitor(f"condition work {condition}")[0] == "OK"
    return client


def hits(client):
    return int(re.search(r"\((\d+) hits", client.monitor("condition")[1])[1])


@pytest.mark.travels
@pytest.mark.parametrize("opt", ["-O0", "-O2"])
def test_gdbs_hot_condition_stops_at_the_right_hits(backend, gdb, opt):
    count = many(backend)
    gdb.launch("hot", count, opt=opt)
    gdb.break_at("work", f"item->id % {count // 3} == 0")

    for third in (1, 2, 3):
        assert (gdb.resume().function, gdb.value("item->id")) == ("work", third * (count // 3))
        assert gdb.backtrace() == ["work", "worker", "main"]
        assert COMPILED in gdb.monitor("condition")
    assert gdb.resume().status == 0


@pytest.mark.seeds
@pytest.mark.travels
@pytest.mark.parametrize("condition", ["$arg2 < 0", "$hits == 0"])
def test_hits_are_counted_exactly_across_threads_and_signals(backend, condition):
    rounds = many(backend) // 4
    client = with_condition(backend, condition, rounds, 4, 1)
    client.ok(f"QPassSignals:{GDB_SIGALRM:x}")

    client.run_to("done")

    assert hits(client) == 4 * rounds
    assert COMPILED in client.monitor("condition")[1]
    client.monitor("condition clear")
    assert client.resume().text.startswith("W00")


@pytest.mark.seeds
def test_each_hit_of_several_threads_has_a_number_of_its_own(backend):
    client = with_condition(backend, "$hits % 5000 == 0", 10_000, 4)

    stops = 0
    while (stop := client.resume()).kind == "T":
        stops += 1

    assert (stop.text[:3], stops) == ("W00", 8)


@pytest.mark.travels
@pytest.mark.parametrize(
    ("condition", "round_number", "message"),
    [
        ("**(long **)($arg1 + 8) == 0", 700, "cannot read 8 bytes at 0x5000"),
        ("$arg2 > 700 && **(long **)($arg1 + 8) == 0", 800, "cannot read 8 bytes at 0"),
        ("1 / ($arg2 - 900) == 5", 900, "division by zero"),
    ],
)
def test_a_condition_that_fails_says_what_the_interpreter_would(backend, condition, round_number, message):
    client = with_condition(backend, condition, dialect="lldb")

    stop = client.resume()

    assert message in client.output + bytes.fromhex(stop.fields.get("description", "")).decode()
    assert client.pc(stop.thread) == client.address("work")
    assert hits(client) == round_number + 1 and COMPILED in client.monitor("condition")[1]
    client.monitor("condition clear")
    assert client.resume().text.startswith("W00")


@pytest.mark.seeds
def test_an_interrupt_never_shows_our_code(backend):
    service = backend.service(hot(backend), "serve")
    client = backend.connect(backend.attach(service))
    thread = client.status().thread
    code = client.read(client.address("work"), 32)
    client.monitor("condition work $hits == 500")
    client.resume()

    for _ in range(scaled(30, 1000)):
        client.send("vCont;c")
        client.interrupt()
        assert re.search(r"\bmain\b", client.monitor("bt")[1])
        assert re.search(r"^#0 .*\(.+\) \[registers\]", client.monitor("bt")[1], re.MULTILINE), "pc is in no module"
        assert client.read(client.address("work"), 32) == code
        client.step(thread)
    client.detach()

    assert service.finish() == 0


def serve_with_jump(backend):
    """A service that is running through a trampoline, whose condition will hold once its input ends."""
    service = backend.service(hot(backend), "serve")
    server = backend.attach(service)
    client = backend.connect(server)
    client.status()
    client.monitor("condition work $hits == 500 || $arg2 > 2000")
    client.resume()
    client.send("vCont;c")
    return service, client


def test_a_running_program_survives_a_lost_client(backend):
    service, client = serve_with_jump(backend)

    client.close()
    backend.connect(client.server).detach()

    assert service.finish() == 0


@pytest.mark.backends("native")
def test_a_running_program_survives_a_crash_of_rspd(backend):
    service, client = serve_with_jump(backend)
    client.server.may_crash = True

    client.server.signal(signal.SIGABRT)
    client.server.wait()

    assert service.finish() == 0


def test_a_child_is_rid_of_the_jump(backend):
    client = with_condition(backend, "$arg2 > 2000", "fork")
    client.ok("QPassSignals:14")

    assert client.resume().text.startswith("W00")


def test_steps_and_other_breakpoints_work_within_the_covered_instructions(gdb):
    gdb.launch("hot", opt="-O0")
    entry = gdb.address("work")
    gdb.monitor(f"condition {entry:#x} $hits % 300 == 0")
    gdb.resume()
    path = [gdb.stepi().pc for _ in range(3)]

    gdb.resume()
    gdb.break_at(path[0])
    stops = [gdb.resume().pc for _ in range(2)]

    assert sorted(set(path)) == path and entry < path[0] and path[-1] < entry + 32
    assert stops == [path[0], path[0]] and gdb.value("$pc") == path[0]


def test_a_watchpoint_brings_the_trap_back(backend):
    client = with_condition(backend, "$hits == 300 || *(long *)&divisor == 0")
    client.resume()

    client.ok(f"Z4,{client.address('divisor'):x},8")

    assert "each hit traps: a watchpoint" in client.monitor("condition")[1]
    assert client.resume().text.startswith("W00")


def test_patching_can_be_forbidden(backend):
    client = with_condition(backend, "$hits == 300")
    assert client.monitor("set patching off")[0] == "OK"

    client.resume()

    assert "each hit traps: patching is off" in client.monitor("condition")[1]


@pytest.mark.parametrize("order", ["breakpoint first", "condition first"])
def test_a_condition_on_a_function_applies_to_the_breakpoint_on_it(debugger, order):
    debugger.launch("counter")
    steps = [lambda: debugger.break_at("tick"), lambda: debugger.monitor("condition tick (int)$arg1 == 600")]
    for step in steps if order == "breakpoint first" else reversed(steps):
        step()

    assert (debugger.resume().reason, debugger.value("i")) == ("breakpoint", 600)
    debugger.monitor("condition clear tick")
    assert (debugger.resume().reason, debugger.value("i")) == ("breakpoint", 601)
