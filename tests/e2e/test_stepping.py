"""Steps that take more than the hardware's single step."""

import pytest

SIGTRAP = 5


def function_at(client, pc):
    starts = {client.address(name): name for name in ("inner", "outer", "main")}
    return starts[max(start for start in starts if start <= pc)]


def step_out_by_instructions(debugger, function):
    for _ in range(40):
        if debugger.stepi().function != function:
            return
    pytest.fail(f"40 steps did not get through {function}")


@pytest.mark.travels(full=True)
def test_next_over_a_line_that_loops(debugger):
    debugger.launch("stepping", until="long_line")

    assert debugger.next().line == debugger.program.line("after loop")
    assert debugger.value("total") == 4950


@pytest.mark.travels(full=True)
def test_a_range_is_stepped_on_the_device(backend):
    client, thread = backend.client("stepping", until="long_line")
    start, end = client.address("long_line"), client.address("exclusive")

    stop = client.resume(f"vCont;r{start:x},{end:x}:{thread}")

    assert not start <= client.pc(stop.thread) < end
    assert client.read_int(client.address("total")) == 4951


@pytest.mark.travels(full=True)
def test_stepping_through_exclusive_accesses_and_conditional_instructions(debugger):
    debugger.launch("stepping", opt="-O2", until="exclusive")
    step_out_by_instructions(debugger, "exclusive")

    for _ in range(2):
        debugger.run_to(debugger.address("choose") & ~1)
        step_out_by_instructions(debugger, "choose")

    assert debugger.resume().status == 0


@pytest.mark.parametrize("opt", ["-O0", "-O2"])
@pytest.mark.travels
def test_a_swallowed_hit_on_every_instruction_changes_nothing(backend, opt):
    """A first run finds the instructions; in the second the server must get past a breakpoint on each."""
    program = backend.build("calls", opt=opt)
    client, thread = backend.client(program, until="outer")
    offsets = set()
    while function_at(client, pc := client.pc(thread)) != "main":
        offsets.add(pc - client.address("inner"))
        client.step(thread)
    assert len(offsets) > 10

    client, _ = backend.client(program)
    always_false = ";X3,220027"  # const8 0, end
    for offset in offsets:
        client.breakpoint(client.address("inner") + offset, options=always_false)

    assert client.resume().text.startswith("W2a")


@pytest.mark.seeds
def test_a_swallowed_hit_on_a_system_call_that_waits_for_another_thread(backend):
    rounds = 10
    client, _ = backend.client("handoff", rounds)
    call = client.breakpoint("blocking_call")
    assert client.monitor(f"condition {call:#x} $hits == {2 * rounds + 1}")[0] == "OK"

    assert client.pc(client.resume().thread) == call
    client.monitor("condition clear")
    client.breakpoint(call, insert=False)
    assert client.resume().text.startswith("W00")


@pytest.mark.seeds
@pytest.mark.parametrize("then", ["continue", "detach"])
def test_a_step_with_a_signal_stops_on_the_way_into_its_handler(backend, then):
    client, thread = backend.client("raiser")
    stop = client.resume()
    client.ok(f"QPassSignals:{stop.number:x}")

    assert client.resume(f"vCont;S{stop.number:02x}:{thread}").number == SIGTRAP

    assert client.read_int(client.address("handled")) == 0
    client.run_to("on_signal")
    if then == "continue":
        assert client.resume().text.startswith("W02")
    else:
        client.detach()
        client.server.stdout.expect("handled 2\n")


@pytest.mark.backends("native", "model-x86_64")
@pytest.mark.parametrize("breakpoints", [False, True], ids=["plain", "from-breakpoints"])
def test_steps_over_saving_the_flags_leave_no_trap_behind(backend, breakpoints):
    """Each run takes one more step into the function, so one of them continues between pushf and popf."""
    for steps in range(1, 7):
        client, thread = backend.client("stepping", until="save_flags")
        for _ in range(steps):
            if breakpoints:
                client.monitor(f"condition {client.pc(thread):#x} 0")
            client.step(thread)

        assert client.resume().text.startswith("W00"), steps
