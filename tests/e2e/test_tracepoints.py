"""gdb's tracepoints. GDB's own gdb.trace, in `make conformance`, has many more cases, but runs on Linux alone."""

import re
import signal

import pytest
from harness import CommandError
from harness.linking import start_server, tcp_link


def trace(gdb, location, *actions, kind="trace"):
    gdb.command(f"{kind} {location}")
    if actions:
        quoted = " ".join(f'"{action}"' for action in actions)
        gdb.mi(f"-break-commands {gdb.value('$tpnum')} {quoted}")


def run_trace(gdb, until="done"):
    gdb.command("tstart")
    gdb.run_to(until)
    status = gdb.mi("-trace-status")
    if status["running"] == "1":
        gdb.command("tstop")
    return status


def frames(gdb, *expressions):
    """The values in each frame."""
    found = []
    while gdb.mi(f"-trace-find frame-number {len(found)}")["found"] == "1":
        found.append(tuple(gdb.value(expression) for expression in expressions))
    gdb.command("tfind none")
    return found


@pytest.mark.travels
def test_frames_hold_what_was_collected_also_in_a_file(backend, gdb):
    gdb.launch("counter", 12)
    gdb.command("tvariable $sum = 100")
    trace(gdb, "tick if i % 4 == 1", "collect $regs, i, ticks", "teval $sum += i", "collect $sum")

    with gdb.wire() as wire:
        run_trace(gdb)

    expected = [(1, 1, 101), (5, 5, 106), (9, 9, 115)]
    assert len(wire.stop_replies) == 1
    assert frames(gdb, "i", "ticks", "$sum") == expected
    assert gdb.value("ticks") == 12
    gdb.command(f"tsave {backend.folder}/saved.tf")
    pcs = frames(gdb, "(long)$pc")
    gdb.command("disconnect")
    gdb.command(f"target tfile {backend.folder}/saved.tf")
    assert frames(gdb, "(long)$pc", "$sum") == [(pc, total) for (pc,), (*_, total) in zip(pcs, expected, strict=True)]


@pytest.mark.travels
def test_while_stepping_sees_the_steps_that_stepi_does(gdb):
    gdb.launch("counter", 3, until="tick")
    stepped = [gdb.value("(long)$pc"), *(gdb.stepi() and gdb.value("(long)$pc") for _ in range(8))]
    trace(gdb, "tick if i == 2", "while-stepping 8", "collect ticks", "end")

    run_trace(gdb)

    seen = frames(gdb, "(long)$pc")
    assert seen == [(pc,) for pc in stepped]
    assert gdb.resume().status == 0


@pytest.mark.heavy
def test_a_full_buffer_ends_the_run_or_drops_the_oldest(gdb):
    gdb.launch("counter", 60)
    trace(gdb, "tick", "collect ticks")
    frame_size = 2 + 4 + (1 + 8 + 2 + 4)  # gdb's manual, "Trace File Format"
    gdb.command(f"set trace-buffer-size {5 * frame_size + 3}")
    gdb.break_at("tick", "i == 20")
    gdb.command("tstart")
    gdb.resume()
    assert gdb.mi("-trace-status")["stop-reason"] == "overflow"
    assert frames(gdb, "ticks") == [(number,) for number in range(5)]

    gdb.command("set circular-trace-buffer on")
    status = run_trace(gdb)

    assert (status["frames"], status["frames-created"]) == ("5", "39")
    assert frames(gdb, "ticks") == [(number,) for number in range(55, 60)]


@pytest.mark.heavy
def test_a_run_says_why_it_ended_and_a_bad_pointer_is_unavailable(gdb):
    gdb.launch("hot", 1000)
    trace(gdb, "work if round >= 699", "collect *item->weight")
    gdb.command("passcount 3")
    passing = gdb.value("$tpnum")
    gdb.break_at("work", "round == 750")
    gdb.command("tstart")
    gdb.resume()
    assert gdb.mi("-trace-status")["stop-reason"] == "passcount"

    weights = [gdb.command(f"tfind {number}") and gdb.evaluate("*item->weight") for number in range(3)]
    assert weights == ["1", "<unavailable>", "1"]

    gdb.command("tfind none")
    trace(gdb, "work if 1 / (round - 900) > 1")
    gdb.delete(passing)
    assert "division by zero" in run_trace(gdb)["error-description"]
    assert gdb.resume().status == 0


@pytest.mark.heavy
def test_what_cannot_be_traced_is_refused_in_words(gdb):
    gdb.launch("counter")
    trace(gdb, "*8")
    with pytest.raises(CommandError, match=r"tracepoint \d: .*0x8"):
        gdb.command("tstart")
    with pytest.raises(CommandError, match="at most 268435456 bytes"):
        gdb.command("set trace-buffer-size 1000000000")
    assert gdb.resume().status == 0


@pytest.mark.seeds
@pytest.mark.travels
@pytest.mark.backends("native", "model-arm64", "model-x86_64")
def test_false_conditions_are_judged_in_the_program_and_no_hit_is_lost(gdb):
    gdb.launch("hot", 6000, 3, 1, opt="-O2", flags=["-fomit-frame-pointer"])
    gdb.pass_signal("SIGALRM")
    trace(gdb, "work if round % 1000 == 999", "collect round", kind="ftrace")
    gdb.command("tstart")

    gdb.run_to("done")

    assert "the program judges hits itself" in gdb.monitor("condition")
    gdb.command("tstop")
    assert sorted(frames(gdb, "round")) == [(round,) for round in range(999, 6000, 1000) for _ in range(3)]
    assert gdb.resume().status == 0


@pytest.mark.parametrize("leaving", ["detach", "crash"])
def test_a_trace_goes_on_without_a_client(gdb, new_debugger, leaving):
    service = gdb.attach("service", 1, options=["--linger", "1"])
    gdb.command("set disconnected-tracing on")
    trace(gdb, "handle", "collect last_request")
    gdb.command("tstart")
    if leaving == "crash":
        gdb.go()
        gdb.relay.await_request(rb"vCont;c")
    getattr(gdb, leaving)()
    gdb.server.stderr.expect("the trace goes on")
    for request in (2, 3, 4):
        service.send(str(request))
        service.stdout.expect(f"answer {request * request}\n")

    successor = new_debugger("gdb")
    successor.connect(gdb.server, gdb.program)

    assert "Trace is running" in successor.command("tstatus")
    assert re.search(r"in handle .*already hit 3 times.*collect last_request", successor.command("info trace"), re.S)
    successor.command("tstop")
    assert frames(successor, "last_request")[1:] == [(2,), (3,)]
    successor.detach()
    assert service.finish() == 0


@pytest.mark.heavy
def test_the_links_cache_keeps_frames_and_the_program_apart(backend, gdb):
    server = start_server(backend, "counter", 4)
    gdb.connect(tcp_link(backend, server), server.program)
    gdb.run_to("main")
    trace(gdb, "tick", "collect $regs, i, ticks")
    run_trace(gdb)

    for _ in range(2):
        assert (gdb.value("ticks"), gdb.backtrace()) == (4, ["done", "main"])
        assert frames(gdb, "i", "ticks") == [(number, number) for number in range(4)]


@pytest.mark.heavy
def test_bad_trace_packets_are_refused_and_huge_ones_bounded(backend):
    client, _ = backend.client("counter", 5)
    place = f"1:{client.address('tick') & ~1:x}"
    client.ok(f"QTDP:{place}:E:0:0")
    refused = f"""QTDP: QTDP:0:10:E:0:0 QTDP:8000:10:E:0:0 QTDP:{place}:Q:0:0 QTDP:{place}:E:0:0:X5,22
        QTDP:{place}:E:0:0:S QTDP:-9:10:R1 QTDP:-{place}:L QTDP:-{place}:M1ffff,0,1 QTDP:-{place}:M-1,0
        QTDP:-{place}:X3,21ffff QTDPsrc:{place}:x:0:1:61 QTDV:ffff:0:0:61 QTDV:2:0:0:{"61" * 2000} QTEnable:7:0
        QTBuffer:size:zz QTBuffer:circular:2 QTNotes:user:6 QTFrame:range:1 QTFrame:zz qTV: qTBuffer:0
        qXfer:traceframe-info:read::0,100"""
    assert [packet for packet in refused.split() if not client.request(packet).startswith("E")] == []

    # All of memory from the stack up, again and again.
    sp = next(number for number, name in enumerate(client.registers) if name in ("sp", "rsp", "esp"))
    client.ok(f"QTDP:-{place}:" + f"M{sp:x},0,ffffffffffffffff" * 50)
    client.ok("QTBuffer:size:1000")
    client.ok("QTStart")
    client.run_to("done")

    assert client.request("qTStatus").startswith("T0;tfull:0;")
    assert client.request("QTFrame:0") == "F-1"
    assert client.resume().text.startswith("W00")


@pytest.mark.backends("linux")
def test_a_child_is_not_traced_and_not_harmed(gdb):
    gdb.launch("hot", "fork")
    gdb.command("set circular-trace-buffer on")
    trace(gdb, "work if round % 500 == 499", "collect round")
    gdb.command("tstart")

    gdb.run_to("_exit")

    gdb.command("tstop")
    assert frames(gdb, "round") == [(499,), (999,)] * 2
    assert gdb.resume().status == 0


@pytest.mark.heavy
def test_a_breakpoint_and_steps_share_an_address_with_a_tracepoint(gdb):
    gdb.launch("counter", 6)
    trace(gdb, "tick", "collect ticks")
    gdb.command("tstart")
    number = gdb.break_at("tick", "i == 1 || i == 2")
    gdb.resume()
    gdb.resume()
    gdb.delete(number)
    gdb.finish()
    while gdb.step().function != "tick":
        pass
    gdb.stepi()

    gdb.run_to("done")

    gdb.command("tstop")
    assert frames(gdb, "ticks") == [(number,) for number in range(6)]


@pytest.mark.travels
def test_each_hit_is_followed_by_its_steps_and_the_program_goes_on(backend):
    client, _ = backend.client("counter", 3)
    place = f"1:{client.address('tick') & ~1:x}"
    for packet in (f"QTDP:{place}:E:4:0-", f"QTDP:-{place}:SM-1,{client.address('ticks'):x},4", "QTStart"):
        client.ok(packet)

    client.run_to("done")

    assert "tframes:f;" in client.request("qTStatus")
    assert [client.request(f"QTFrame:pc:{place[2:]}") for _ in range(4)] == ["F0T1", "F5T1", "FaT1", "F-1"]
    client.ok("QTFrame:ffffffff")
    assert client.resume().text.startswith("W00")


@pytest.mark.backends("linux")
@pytest.mark.needs("x86_64")
@pytest.mark.parametrize("steps", [2, 3, 6], ids=["to its start", "into it", "through it"])
def test_steps_do_not_keep_a_restartable_sequence_from_ending(backend, steps):
    client, _ = backend.client("linux_sequence", options=["--multi"])
    client.ok(f"QTDP:1:{client.address('announcing'):x}:E:{steps}:0")
    client.ok("QTStart")

    assert client.resume().number == 100

    assert f"tframes:{100 * (1 + steps):x};" in client.request("qTStatus")


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["0:0:F5", "20:0"], ids=["fast", "stepping"])
@pytest.mark.parametrize("ending", ["detach", "lost client", "SIGTERM"])
def test_a_program_is_let_go_unharmed_in_the_middle_of_a_trace(backend, kind, ending):
    service = backend.service(backend.build("hot", opt="-O2", flags=["-fomit-frame-pointer"]), "serve")
    client = backend.connect(backend.attach(service))
    client.status()
    place = f"1:{client.address('work') & ~1:x}"
    collect = f"QTDP:-{place}:M-1,{client.address('one'):x},4"
    for packet in ("QTBuffer:circular:1", f"QTDP:{place}:E:{kind}-", collect, "QTStart"):
        client.ok(packet)
    assert client.monitor("condition poll $hits == 2" if "F" in kind else "condition work $hits == 5")[0] == "OK"
    client.resume()
    assert client.monitor("condition clear")[0] == "OK"
    assert int(re.match(r"T1;.*tcreated:(\w+)", client.request("qTStatus"))[1], 16) > 100
    client.send("vCont;c")

    if ending == "detach":
        client.interrupt()
        client.detach()
    elif ending == "lost client":
        client.close()
        backend.connect(client.server).detach()
    else:
        client.server.signal(signal.SIGTERM)

    assert service.finish() == 0
