"""Each arrival at an instruction is judged once, whatever comes between the judging and the instruction."""

import re

import pytest
from harness import scaled

pytestmark = pytest.mark.seeds
GDB_SIGBUS, GDB_SIGSEGV, GDB_SIGUSR1 = 0x0A, 0x0B, 0x1E


def instructions_of(client, function):
    """Steps through its first call."""
    start = client.address(function)
    end = min(address for address in map(client.address, client.program.symbols) if address > start)
    thread, found = client.run_to(function).thread, []
    while start <= (pc := client.pc(thread)) < end:
        found.append(pc)
        client.step(thread)
    return found


def set_false_condition(client, address):
    is_thumb = client.trap_size == 2
    assert client.monitor(f"condition {address | is_thumb:#x} 0")[0] == "OK"


def count_hits(backend, mode, rounds):
    """The hits of each instruction of `probe` and of `take`."""
    client, _ = backend.client("interrupted", mode, rounds)
    functions = [instructions_of(client, "probe"), instructions_of(client, "take")]
    client.run_to("begin")
    for address in sum(functions, []):
        set_false_condition(client, address)
    client.ok(f"QPassSignals:{GDB_SIGBUS:x};{GDB_SIGSEGV:x};{GDB_SIGUSR1:x}")

    client.run_to("done")

    listed = re.findall(r"0x(\w+): 0 \((\d+) hits", client.monitor("condition")[1])
    hits = {int(address, 16): int(count) for address, count in listed}
    assert client.resume().text.startswith("W00")
    return [[hits[address] for address in function] for function in functions]


def test_a_fault_whose_handler_jumps_away_hides_no_later_hit(backend):
    probe, _ = count_hits(backend, "jump", 10)

    before_the_fault = probe.index(0)
    assert before_the_fault > 0
    assert probe == [10] * before_the_fault + [0] * (len(probe) - before_the_fault)


@pytest.mark.parametrize(("mode", "rounds"), [("repair", 10), ("storm", scaled(40, 5000))])
def test_a_handler_that_returns_to_a_hit_does_not_repeat_it(backend, mode, rounds):
    probe, _ = count_hits(backend, mode, rounds)

    assert set(probe) == {rounds}


@pytest.mark.parametrize(("mode", "callers"), [("restart", 1), ("together", 2)])
def test_a_system_call_that_starts_again_is_one_hit(backend, mode, callers):
    probe, take = count_hits(backend, mode, 10)

    assert (set(probe), set(take)) == ({10}, {10 * callers})


@pytest.mark.backends("linux", "model-x86_64")
def test_a_read_watchpoint_sees_each_load_and_no_store(backend):
    client, _ = backend.client("reads_and_writes")
    client.ok(f"Z3,{client.address('value'):x},4")

    seen = []
    while client.resume().kind == "T":
        seen.append(client.read_int(client.address("value")))

    assert seen == list(range(1, 11))


@pytest.mark.backends("linux", "model-arm64", "model-x86_64")
def test_a_false_condition_on_a_trap_of_the_programs_own_skips_it(backend):
    program = backend.build("oddities", compiler="clang")
    first, _ = backend.client(program, "debugtrap", dialect="lldb")
    past_the_trap = first.pc(first.resume().thread) - first.address("main")
    client, _ = backend.client(program, "debugtrap")

    client.breakpoint(client.address("main") + past_the_trap - client.trap_size, options=";X3,220027")

    assert client.resume().text.startswith("W06")
