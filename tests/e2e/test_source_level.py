"""A developer's everyday session, with each debugger on each backend."""

import pytest

optimised_or_not = pytest.mark.parametrize("opt", ["-O0", "-O2"])


@optimised_or_not
@pytest.mark.travels(full=True)
def test_breakpoints_backtrace_variables_and_exit_status(debugger, opt):
    debugger.launch("calls", opt=opt, until=None)
    by_name = debugger.break_at("inner")
    by_line = debugger.break_at(debugger.program.at("after inner"))

    stop = debugger.resume()
    assert (stop.reason, stop.number, stop.function) == ("breakpoint", by_name, "inner")
    assert debugger.backtrace() == ["inner", "outer", "main"]
    assert [debugger.value(name) for name in ("n", "seed", "origin.y")] == [6, 5, 4]

    stop = debugger.resume()
    assert (stop.number, stop.line) == (by_line, debugger.program.line("after inner"))
    assert debugger.value("doubled") == 17

    stop = debugger.resume()
    assert (stop.reason, stop.status) == ("exited", 42)
    debugger.server.stdout.expect("status 42\n")


@optimised_or_not
@pytest.mark.travels
def test_step_next_and_finish(debugger, opt):
    debugger.launch("calls", opt=opt, until="outer")

    entry = debugger.step()
    assert debugger.backtrace() == ["inner", "outer", "main"]
    stop = debugger.next()
    assert (stop.reason, stop.function) == ("step", "inner")
    assert stop.pc > entry.pc
    # An optimiser may put the instructions of a later line first.
    assert stop.line == entry.line + 1 if opt == "-O0" else stop.line != entry.line

    assert (debugger.finish().function, debugger.value("result")) == ("outer", 6)
    assert debugger.finish().function == "main"
    assert debugger.resume().status == 42


@optimised_or_not
@pytest.mark.travels
def test_calls_in_expressions_leave_the_program_as_it_was(debugger, opt):
    before = debugger.launch("calls", opt=opt, until="inner")

    assert debugger.value("add(40, 2)") == 42
    assert debugger.value("norm(&origin)") == 25
    assert debugger.value("scale(1.5, 4) * 10") == 60

    assert debugger.register("pc") == before.pc
    assert debugger.resume().status == 42


def test_next_steps_over_a_call(debugger):
    debugger.launch("calls", until="outer")

    assert debugger.next().line == debugger.program.line("after inner")
    assert debugger.value("doubled") == 17


def test_changing_a_variable_changes_the_result(debugger):
    debugger.launch("calls", until="inner")

    debugger.evaluate("n = 10")

    assert debugger.resume().status == 10 * 2 + 5 + 25


@optimised_or_not
@pytest.mark.seeds
@pytest.mark.travels
def test_a_breakpoint_that_several_threads_hit(debugger, opt):
    debugger.launch("threads", 4, 3, opt=opt, until="all_started")
    names = sorted(thread.name for thread in debugger.threads()[1:])
    assert names == [f"worker {index}" for index in range(4)]

    number = debugger.break_at("hit")
    debugger.break_at("done")
    while (stop := debugger.resume()).function == "hit":
        assert debugger.backtrace()[:2] == ["hit", "worker"]
        stopped = next(thread for thread in debugger.threads() if thread.number == stop.thread)
        assert stopped.name == f"worker {debugger.value('index')}"

    assert (stop.function, debugger.hits(number)) == ("done", 12)
    assert debugger.resume().status == 0


@optimised_or_not
def test_a_pending_breakpoint_in_a_library_loaded_later(backend, debugger, opt):
    debugger.launch("loader", backend.build("plugin", opt=opt, shared=True), opt=opt)

    debugger.break_at("plugin_entry")

    assert debugger.resume().function == "plugin_entry"
    assert debugger.backtrace() == ["plugin_entry", "main"]
    assert debugger.value("n") == 10
    assert debugger.resume().status == 17


@optimised_or_not
@pytest.mark.travels(full=True)
def test_a_bad_access_is_reported_with_its_address(backend, debugger, opt):
    debugger.launch("fault", opt=opt)

    stop = debugger.resume()

    assert debugger.backtrace() == ["fault", "main"]
    if debugger.name == "lldb":
        assert ("EXC_BAD_ACCESS" if backend.is_mach else "SIGSEGV") in stop.description
        assert "0x1234" in stop.description
    elif backend.is_mach:
        assert stop.signal in ("EXC_BAD_ACCESS", "SIGSEGV")
    else:
        assert stop.signal == "SIGSEGV"
        assert debugger.value("$_siginfo._sifields._sigfault.si_addr") == 0x1234


@pytest.mark.seeds
@pytest.mark.travels(full=True)
def test_interrupt_stops_every_thread_and_never_reaches_the_program(debugger):
    debugger.launch("service", 3)

    for n in (2, 3):
        debugger.go()
        debugger.server.send(str(n))
        debugger.server.stdout.expect(f"answer {n * n}\n")
        stop = debugger.interrupt()
        assert stop.signal == ("SIGINT" if debugger.name == "gdb" else "SIGSTOP")
        assert len(debugger.threads()) == 3
        assert debugger.value("last_request") == n

    debugger.server.close_input()
    assert debugger.resume().status == 0


@optimised_or_not
@pytest.mark.seeds
@pytest.mark.travels(full=True)
def test_attach_break_and_detach(debugger, opt):
    service = debugger.attach("service", 3, opt=opt)
    assert len(debugger.threads()) == 3

    debugger.break_at("handle")
    service.send("7")
    assert debugger.resume().function == "handle"
    assert debugger.value("n") == 7
    debugger.detach()

    service.stdout.expect("answer 49\n")
    service.ask("8", "answer 64\n")
    assert service.finish() == 0
    assert debugger.server.wait() == 0


def test_kill_ends_the_program_and_the_server(debugger):
    debugger.launch("calls")

    debugger.kill()

    assert debugger.server.wait() == 0
    assert "status" not in debugger.server.stdout.all()
