"""gdb's non-stop mode: one thread stops while the others run."""

import pytest

pytestmark = pytest.mark.seeds


def states(gdb):
    return sorted(thread["state"] for thread in gdb.mi("-thread-info")["threads"])


def attach_and_run(gdb, program, *args):
    gdb.command("set non-stop on")
    service = gdb.attach(program, *args)
    gdb.mi("-exec-continue --all")
    return service


def test_each_thread_stops_and_resumes_by_itself(gdb):
    service = attach_and_run(gdb, "service", 3)
    gdb.break_at("handle")
    service.send("4")

    stops = [gdb.wait() for _ in range(3)]
    assert sorted((stop.thread, stop.function) for stop in stops) == [(1, "handle"), (2, "handle"), (3, "handle")]
    gdb.mi("-exec-continue --thread 2")
    assert states(gdb) == ["running", "stopped", "stopped"]

    gdb.select(3)
    assert (gdb.next().thread, gdb.value("last_request")) == (3, 4)
    gdb.mi("-exec-continue --all")
    service.stdout.expect("answer 16\n")
    service.close_input()
    assert gdb.wait().status == 0


def test_memory_and_breakpoints_work_while_threads_run(gdb):
    service = attach_and_run(gdb, "service", 3)
    service.ask("5", "answer 25\n")
    assert gdb.value("last_request") == 5

    gdb.mi("-exec-interrupt --thread 2")
    assert gdb.wait().thread == 2
    assert states(gdb) == ["running", "running", "stopped"]

    gdb.break_at("handle")
    gdb.detach()
    service.ask("6", "answer 36\n")
    assert service.finish() == 0


def test_no_hit_is_lost(gdb):
    gdb.command("set non-stop on")
    gdb.launch("threads", 4, 20)
    number = gdb.break_at("hit", ignore=1000)

    gdb.run_to("done")

    assert gdb.hits(number) == 80
    assert gdb.resume().status == 0


@pytest.mark.backends("linux")
def test_a_gdb_that_has_no_file_attaches(backend, gdb):
    service = backend.service("service")
    gdb.command("set non-stop on")
    gdb.open(f"127.0.0.1:{backend.serve().port}", stopped=False)

    gdb.command(f"attach {service.pid}")

    assert gdb.wait().thread == 1 and gdb.backtrace()[-1] == "main"


def test_gdb_can_still_ask_once_it_has_fetched_the_last_exit(backend):
    """It fetches every stop that waits, and only then looks at the first."""
    client, _ = backend.client("calls")
    client.ok("QNonStop:1")
    client.ok("vCont;c")
    assert "W2a" in client.notification()

    client.ok("vStopped")

    assert b"<thread " not in client.transfer("threads")
    client.close()
    assert client.server.wait() == 0
