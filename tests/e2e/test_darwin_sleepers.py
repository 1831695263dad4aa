"""Threads that sleep in a system call, which XNU neither wakes for a halt nor restarts after one."""

import pytest

pytestmark = [pytest.mark.backends("mach"), pytest.mark.seeds]

CALLS = ["read", "mach_msg", "condition", "kevent", "sigwait", "nanosleep", "short_sleeps"]


def assert_true_results(service):
    assert service.ask("", r"true results: (\d)\n")[1] == "2"


def interrupt_call_and_go_on(debugger, call):
    service = debugger.attach("sleepers", call)
    debugger.go()
    debugger.interrupt()

    for main_or_worker in (1, 2):
        debugger.select(main_or_worker)
        assert debugger.value("twice(21)") == 42
        assert "sleep_in_call" in debugger.backtrace()

    debugger.go()
    return service


@pytest.mark.heavy
@pytest.mark.parametrize("call", CALLS)
def test_a_function_called_after_an_interrupt_leaves_the_system_call_its_result(debugger, call):
    assert_true_results(interrupt_call_and_go_on(debugger, call))


@pytest.mark.backends("model-armv7")
def test_a_call_that_starts_at_the_threads_own_stack_pointer_leaves_it_too(lldb):
    """This CPU has no red zone for lldb to skip."""
    assert_true_results(interrupt_call_and_go_on(lldb, "short_sleeps"))


@pytest.mark.parametrize("call", CALLS)
def test_an_attach_and_a_detach_interrupt_no_system_call(backend, call):
    service = backend.service("sleepers", call)
    client = backend.connect(backend.attach(service))
    client.status()
    client.send("vCont;c")
    client.interrupt()

    client.detach()

    assert_true_results(service)
    assert service.finish() == 0


def test_a_result_that_comes_during_the_stop_outlasts_a_call(backend, gdb):
    service = gdb.attach("service")
    gdb.go()
    service.ask("2", "answer 4\n")
    gdb.interrupt()
    service.send("3")

    assert gdb.value("handle(7)") == 49

    gdb.detach()
    assert service.stdout.expect(r"answer (\d+)\n")[1] == "9"


def test_a_register_of_a_sleeping_thread_can_be_changed_for_good(backend):
    service = backend.service("sleepers", "read")
    client = backend.connect(backend.attach(service), "lldb")
    client.status()
    worker = client.threads()[1]
    name = {"arm64": "x9", "armv7": "r9", "x86_64": "r9"}[backend.cpu]  # which the stub of read does not use

    client.ok(f"P{client.registers[name]:x}={'5a' * backend.pointer_size};thread:{worker};")
    client.send("vCont;c")
    client.interrupt()

    assert client.register(name, worker) == int("5a" * backend.pointer_size, 16)
    client.detach()
    assert_true_results(service)
