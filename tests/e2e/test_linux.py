"""What the Linux backend must get right about ptrace."""

import signal
import subprocess
import time

import pytest
from harness import TIMEOUT, tool

pytestmark = pytest.mark.backends("linux")

GDB_SIGSTOP, GDB_SIGCONT, GDB_SIGUSR1 = 17, 19, 30


def halt_once(client):
    client.send("vCont;c")
    assert client.interrupt().kind == "T"


@pytest.mark.travels
def test_blocking_calls_survive_attach_halts_and_detach(backend):
    service = backend.service("linux_blocked")
    client = backend.connect(backend.attach(service))
    client.status()

    for _ in range(20):
        halt_once(client)
    client.detach()

    assert service.finish() == 0, service.stdout.text


@pytest.mark.travels(full=True)
def test_blocking_calls_survive_a_call_in_each_thread(debugger):
    service = debugger.attach("linux_blocked")

    for thread in debugger.threads():
        debugger.select(thread.number)
        assert debugger.value("twice(21)") == 42
    debugger.detach()

    assert service.finish() == 0, service.stdout.text


def test_blocking_calls_survive_signals_that_the_program_ignores(backend):
    service = backend.service("linux_blocked")
    client = backend.connect(backend.attach(service))
    client.status()

    for thread in client.threads():
        tid = int(thread.rpartition(".")[2], 16)
        client.send("vCont;c")
        for task in backend.machine.listdir(f"/proc/{service.pid}/task"):
            backend.machine.await_state(task, "S")
        backend.machine.kill(tid, signal.SIGWINCH)  # the kernel prefers the thread that is named
        assert client.wait().kind == "T"
    client.detach()

    assert service.finish() == 0, service.stdout.text


@pytest.mark.travels(full=True)
def test_a_restarted_call_still_fails_for_a_signal_with_a_handler(backend):
    service = backend.service("linux_oddities", "woken")
    client = backend.connect(backend.attach(service))
    client.status()
    for _ in range(3):
        halt_once(client)

    assert client.resume(f"vCont;C{GDB_SIGUSR1:02x}").text.startswith("W09")


@pytest.mark.travels(full=True)
def test_a_timed_wait_ends_however_often_it_is_halted(backend):
    service = backend.service("linux_blocked")
    client = backend.connect(backend.attach(service))
    client.status()
    service.send("wait")

    deadline = time.monotonic() + TIMEOUT
    while "timed out" not in service.stdout.text:
        assert time.monotonic() < deadline and " gave " not in service.stdout.text
        halt_once(client)
    client.detach()

    assert service.finish() == 0


@pytest.mark.travels(full=True)
def test_attaching_after_the_first_thread_has_exited(backend):
    service = backend.service("linux_oddities", "leaderless")
    client = backend.connect(backend.attach(service))
    client.status()

    assert len(client.threads()) == 1
    service.send("")
    client.run_to("visit")
    service.close_input()
    assert client.resume().text.startswith("W07")
    assert service.wait() == 7


@pytest.mark.travels(full=True)
def test_a_clone_that_shares_memory_is_debugged_as_a_thread(debugger):
    debugger.launch("linux_oddities", "clone")
    debugger.break_at("visit")

    stops = [debugger.resume() for _ in range(2)]

    assert [(stop.function, stop.thread) for stop in stops] == [("visit", 2), ("visit", 1)]
    assert debugger.resume().status == 2


@pytest.mark.travels(full=True)
def test_a_withheld_signal_keeps_its_contents_when_it_is_given_later(backend):
    client, thread = backend.client("linux_oddities", "queued")
    assert client.resume().text.startswith(f"T{GDB_SIGUSR1:02x}")

    client.step(thread)

    assert client.resume(f"vCont;C{GDB_SIGUSR1:02x}").text.startswith("W2a")


@pytest.mark.travels(full=True)
def test_allocating_memory_leaves_a_signal_in_hand(backend):
    client, _ = backend.client("linux_oddities", "queued", dialect="lldb")
    stop = client.resume()

    address = int(client.request("_M1000,rw"), 16)
    client.write_memory(address, b"mine")

    assert client.resume(f"vCont;C{stop.text[1:3]}:{stop.thread}").text.startswith("W2a")


def test_a_program_that_stops_itself_runs_on_when_continued(gdb):
    gdb.launch("linux_oddities", "stop")

    assert gdb.resume().signal == "SIGSTOP"
    assert gdb.resume().status == 5


def test_job_control_holds_a_program_whose_stop_signal_is_passed(backend):
    service = backend.service("service")
    client = backend.connect(backend.attach(service))
    client.status()
    client.ok(f"QPassSignals:{GDB_SIGSTOP:x};{GDB_SIGCONT:x}")
    client.breakpoint("reply")
    client.send("vCont;c")
    backend.machine.await_state(service.pid, "S")

    backend.machine.kill(service.pid, signal.SIGSTOP)
    backend.machine.await_state(service.pid, "Tt")
    service.send("6")
    assert client.interrupt().text.startswith("T02")  # not the breakpoint

    backend.machine.kill(service.pid, signal.SIGCONT)
    assert client.resume().text.startswith("T05")


def test_a_stopped_process_can_be_run_and_is_stopped_again_after_a_detach(backend):
    service = backend.service("service", 3)
    backend.machine.kill(service.pid, signal.SIGSTOP)
    backend.machine.await_state(service.pid, "T")
    client = backend.connect(backend.attach(service))
    client.status()

    service.send("6")
    client.run_to("reply")
    client.detach()

    backend.machine.await_state(service.pid, "T")
    backend.machine.kill(service.pid, signal.SIGCONT)
    service.stdout.expect("answer 36")
    assert service.finish() == 0


@pytest.mark.needs("x86_64")
def test_the_widest_vector_registers_reach_the_kernel(gdb):
    gdb.launch("calls")
    flags = gdb.backend.machine.read("/proc/cpuinfo").decode().split()
    lanes = ["$xmm3.v2_int64[1]"] * ("sse2" in flags) + ["$ymm9.v4_int64[3]"] * ("avx" in flags)
    lanes += ["$zmm2.v8_int64[6]", "$zmm30.v8_int64[0]", "$zmm30.v8_int64[7]", "$k5"] * ("avx512f" in flags)

    for number, lane in enumerate(lanes, 1001):
        gdb.command(f"set var {lane} = {number}")
    gdb.stepi()

    assert [gdb.value(lane) for lane in lanes] == list(range(1001, 1001 + len(lanes)))


@pytest.mark.needs("x86_64")
def test_an_x32_program_is_refused_with_the_remedy(backend):
    program = backend.folder / "tiny32"
    command = [tool("cc"), "-mx32", "-nostdlib", "-static", "-x", "assembler", "-", "-o", program]
    subprocess.run(command, input=".globl _start\n_start: movl $1, %eax\nint $0x80\n", text=True, check=True)

    status, _, errors = backend.run("127.0.0.1:0", program)

    assert status != 0
    assert "32-bit program" in errors or "Exec format error" in errors  # the kernel itself may lack them


def test_naming_a_thread_points_to_its_process(backend):
    service = backend.service("service", 2)
    (tid,) = set(backend.machine.listdir(f"/proc/{service.pid}/task")) - {str(service.pid)}

    status, _, errors = backend.run("127.0.0.1:0", "--attach", tid)

    assert status != 0 and f"thread of process {service.pid}" in errors
