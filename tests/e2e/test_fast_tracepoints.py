"""A hot `ftrace` collects its frames inside the program."""

import pytest
from test_tracepoints import trace

pytestmark = pytest.mark.backends("native", "model-arm64", "model-x86_64")

COMPILED = "the program judges hits itself"
FLAGS = ["-fomit-frame-pointer"]


def ask(gdb, packet):
    """`maintenance packet` would print the reply a letter at a time."""
    reply = gdb.backend.folder / "reply"
    send = f"gdb.selected_inferior().connection.send_packet({packet!r})"
    gdb.command(f"python import pathlib; pathlib.Path({str(reply)!r}).write_bytes({send})")
    return reply.read_text()


def saved(gdb):
    """Each frame's tracepoint and memory: see "Trace File Format" in gdb's manual. `tsave` is slower."""
    data, registers_size = b"", len(ask(gdb, "g")) // 2
    while (piece := ask(gdb, f"qTBuffer:{len(data):x},80000")) != "l":
        data += bytes.fromhex(piece)
    found, at = [], 0
    while number := int.from_bytes(data[at : at + 2], "little"):
        end, at, memory = at + 6 + int.from_bytes(data[at + 2 : at + 6], "little"), at + 6, []
        while at < end:
            size = registers_size if data[at] == ord("R") else 10 + int.from_bytes(data[at + 9 : at + 11], "little")
            memory += [data[at + 11 : at + 1 + size]] * (data[at] == ord("M"))
            at += 1 + size
        found.append((number, memory))
    return found


@pytest.mark.travels
def test_two_tracepoints_keep_their_order_and_their_values(backend, gdb):
    rounds = 1500
    gdb.launch("hot", rounds, flags=FLAGS)
    gdb.command("set trace-buffer-size 20000000")
    trace(gdb, gdb.program.at("working"), "collect round, *item->weight", kind="ftrace")
    first = gdb.value("$tpnum")
    trace(gdb, f"{gdb.program.at('checking')} if round % 3 == 0", "collect *((char *)&round + 1)@2", kind="ftrace")
    gdb.command("tstart")

    gdb.run_to("done")

    assert gdb.monitor("condition").count(COMPILED) == 2
    gdb.command("tstop")
    kept = saved(gdb)
    expected = [(number, round) for round in range(rounds) for number in [first + 1] * (round % 3 == 0) + [first]]
    assert [number for number, _ in kept] == [number for number, _ in expected]
    for (number, round), (_, memory) in zip(expected, kept, strict=True):
        assert (round.to_bytes(8, "little") if number == first else (round >> 8).to_bytes(2, "little")) in memory
    for round, weight in [(699, "1"), (700, "<unavailable>"), (800, "<unavailable>"), (1499, "1")]:
        gdb.command(f"tfind {expected.index((first, round))}")
        assert (gdb.value("round"), gdb.evaluate("*item->weight")) == (round, weight)
    assert gdb.evaluate("$rbx" if backend.cpu == "x86_64" else "$x19") == "<unavailable>"
    gdb.command("tfind none")
    assert gdb.resume().status == 0


@pytest.mark.seeds
@pytest.mark.travels
def test_no_frame_is_lost_or_doubled_across_threads_and_signals(backend, gdb):
    rounds = 30_000 if backend.name == "linux" and backend.machine.offers("host") else 2000
    gdb.launch("hot", rounds, 3, 1, opt="-O2", flags=FLAGS)
    gdb.pass_signal("SIGALRM")
    gdb.command("set trace-buffer-size 100000000")
    trace(gdb, "work", "collect one" if rounds > 2000 else "collect item->id", kind="ftrace")
    gdb.command("tstart")

    gdb.run_to("done")

    assert COMPILED in gdb.monitor("condition")
    assert gdb.mi("-trace-status")["frames"] == str(3 * rounds)
    gdb.command("tstop")
    if rounds == 2000:
        ids = sorted(int.from_bytes(memory[-1], "little") for _, memory in saved(gdb))
        assert ids == [number for number in range(1, rounds + 1) for _ in range(3)]
    assert gdb.resume().status == 0


@pytest.mark.heavy
def test_a_pass_count_is_exact_and_a_second_run_starts_afresh(gdb):
    gdb.launch("counter", 3000)
    trace(gdb, "tick", "collect ticks", kind="ftrace")
    gdb.command("passcount 150")
    gdb.break_at("tick", "i == 2000")
    gdb.break_at("done")

    for first in (0, 2001):
        gdb.command("tstart")
        gdb.resume()

        assert gdb.mi("-trace-status")["stop-reason"] == "passcount"
        assert [memory for _, memory in saved(gdb)] == [[(first + n).to_bytes(4, "little")] for n in range(150)]
