"""Programs that do what a debug server does not expect."""

import signal

import pytest
from harness import scaled


@pytest.mark.seeds
def test_the_main_thread_ends_first(debugger):
    debugger.launch("oddities", "main-leaves")

    assert debugger.run_to("reached").thread == 2
    assert debugger.value("traps + 1") == 1
    assert debugger.resume().status == 6


@pytest.mark.seeds
def test_one_thread_exits_the_process_while_others_hit_a_breakpoint(backend):
    client, _ = backend.client("oddities", "exit-among-hits")
    client.breakpoint("reached", options=";X3,220027")

    assert client.resume().text.startswith("W06")


def test_a_breakpoint_in_a_library_that_is_unloaded_and_loaded_again(backend, debugger):
    debugger.launch("oddities", "reload", backend.build("plugin", shared=True))
    debugger.break_at("plugin_entry")

    assert [(debugger.resume().function, debugger.value("n")) for _ in range(3)] == [
        ("plugin_entry", n) for n in range(3)
    ]
    assert debugger.resume().status == 7 + 8 + 9


def test_a_trap_that_is_compiled_in(backend, lldb):
    lldb.launch("oddities", "debugtrap", compiler="clang")

    assert lldb.resume().function == "main"
    if backend.cpu == "armv7":  # Its bkpt leaves pc in place, and it is the user who moves it on.
        lldb.set_register("pc", lldb.register("pc") + 2)
    assert lldb.resume().status == 6


def test_the_programs_own_sigtrap_can_be_passed_to_it(gdb):
    gdb.launch("oddities", "own-sigtrap")

    assert gdb.resume().signal == "SIGTRAP"
    assert gdb.run("signal SIGTRAP").status == 1


@pytest.mark.heavy
def test_a_program_that_stops_itself_can_be_continued(debugger):
    debugger.launch("oddities", "stop-self")
    debugger.break_at("reached")

    stops = [debugger.resume()]
    while stops[-1].signal == "SIGSTOP" and len(stops) < 4:
        stops.append(debugger.resume())

    assert (stops[0].signal, stops[-1].function) == ("SIGSTOP", "reached")


def test_a_program_that_kills_itself(backend):
    client, _ = backend.client("oddities", "kill-self")

    assert client.resume().text.startswith("X09")


@pytest.mark.heavy
def test_all_of_a_flood_of_output_reaches_lldb_in_order(backend, lldb):
    lldb.connect(backend.serve(), backend.build("oddities"), stopped=False)

    assert lldb.run("process launch -- flood").status == 6
    # XNU's terminal repeats a carriage return if its queue fills between that and the newline (ttyoutput).
    output = lldb.output("line 19999 of many").replace("\r\r\n", "\r\n")
    assert output.splitlines() == [f"line {i} of many" for i in range(20000)]


@pytest.mark.backends("native")
def test_the_program_is_killed_from_outside_while_it_is_stopped(backend, debugger):
    service = debugger.attach("service", 3)

    backend.machine.kill(service.pid, signal.SIGKILL)

    if not backend.is_mach:  # XNU holds even this signal until the resume.
        assert service.wait() == -signal.SIGKILL
    with debugger.wire() as wire:
        assert debugger.resume().reason in ("killed", "exited")
    assert service.wait() == -signal.SIGKILL
    assert wire.stop_replies[-1].startswith(b"X09")
    assert debugger.server.wait() == 0


@pytest.mark.backends("native")
def test_a_process_that_was_stopped_by_job_control_stays_so_after_a_detach(backend, debugger):
    service = backend.service("service", 3)
    backend.machine.kill(service.pid, signal.SIGSTOP)
    backend.machine.await_state(service.pid, "T")
    debugger.connect(backend.attach(service))
    assert len(debugger.threads()) == 3

    debugger.detach()
    debugger.server.wait()

    service.send("3")
    assert backend.machine.state(service.pid) in "TR"  # running only on its way back to the stop
    assert "answer" not in service.stdout.text
    backend.machine.kill(service.pid, signal.SIGCONT)
    service.stdout.expect("answer 9\n")


@pytest.mark.heavy
def test_a_launched_program_runs_on_after_a_detach(debugger):
    debugger.launch("calls", until="inner")
    debugger.break_at("main")

    debugger.detach()

    debugger.server.stdout.expect("status 42\n")


@pytest.mark.heavy
@pytest.mark.seeds
def test_very_many_threads(debugger):
    count = scaled(60, 1000)
    debugger.launch("threads", count, until="all_started")

    assert len({thread.name for thread in debugger.threads()[1:]}) == count
    assert debugger.resume().status == 0


@pytest.mark.heavy
def test_a_call_that_faults_is_unwound(debugger):
    before = debugger.launch("calls", until="inner")
    if debugger.name == "gdb":
        debugger.command("set unwindonsignal on")

    with pytest.raises(AssertionError, match="signal|interrupted"):
        debugger.value("norm((struct point *)8)")

    assert debugger.register("pc") == before.pc
    assert debugger.resume().status == 42


def test_a_call_while_the_program_is_blocked_in_a_system_call(debugger):
    service = debugger.attach("service")

    assert debugger.value("handle(9)") == 81

    debugger.go()
    service.ask("4", "answer 16\n")
    service.close_input()
    assert debugger.wait().status == 0
