"""A hot `monitor record` is compiled into the program, which then finds its own stacks."""

import re

import pytest

pytestmark = pytest.mark.backends("native", "model-arm64", "model-x86_64")

GDB_SIGALRM = 14
DEPTH_MAX = 32


def recording(backend, *args, opt="-O2", expression="$arg1"):
    client, _ = backend.client(backend.build("routes", opt=opt, flags=["-fomit-frame-pointer"]), *args)
    client.ok(f"QPassSignals:{GDB_SIGALRM:x}")
    assert client.monitor(f"record made {expression}")[0] == "OK"
    return client


def found(client, value):
    """The number, the thread and the lines of each hit."""
    parts = re.split(r"^Hit (\d+), in thread (\d+):\n", client.monitor(f"record find {value}")[1], flags=re.M)[1:]
    return [
        (int(number), int(tid), re.findall(r"^#.*", stack, re.M))
        for number, tid, stack in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    ]


def functions(lines):
    names = [line.split()[2] for line in lines]
    return names[: names.index("worker") + 1] if "worker" in names else names


def route(round):
    """As the comment of routes.c has it."""
    between = [[], ["sized"], ["nest"] * (round % 50 + 1), ["nest", "nest", "sized"]][round % 4]
    return ["made", *between, "worker"][:DEPTH_MAX]


def counts(client):
    listing = client.monitor("record")[1]
    inside = re.search(r"recorded (\d+) of them itself", listing)
    assert inside, listing
    return int(re.search(r"\((\d+) hits", listing)[1]), int(inside[1])


@pytest.mark.travels
@pytest.mark.parametrize("opt", ["-O0", "-O2"])
def test_the_program_finds_the_stacks_that_rspd_does(backend, opt):
    rounds = 9000
    client = recording(backend, rounds, opt=opt)

    client.run_to("done")

    hits, inside = counts(client)
    assert (hits, inside > rounds - 150) == (rounds, True)
    for trapped in (0, 1, 2, 3, 26, 30, 46):  # the first hundred are not hot yet
        [(_, thread, walked)] = found(client, trapped)
        assert functions(walked) == route(trapped)
        for round in (trapped + 4100, trapped + 8900):
            assert found(client, round) == [(round + 1, thread, walked)]
    assert client.resume().text.startswith("W00")


@pytest.mark.seeds
@pytest.mark.travels
def test_each_hit_of_each_thread_is_kept_once_under_signals(backend):
    rounds, threads = 60_000 if backend.name == "linux" and backend.machine.offers("host") else 3000, 4
    client = recording(backend, rounds, threads, 1)

    client.run_to("done")

    alarms = client.read_int(client.address("alarms"))
    hits, inside = counts(client)
    assert (hits, inside > 0) == (rounds * threads + alarms, True)
    assert all(functions(lines)[:2] == ["made", "on_alarm"] for _, _, lines in found(client, -1))
    tids = set()
    for thread in range(threads):
        samples = [0, 501, 1002, 1503, 2046, rounds - 1]
        kept = [found(client, thread * 1_000_000 + round) for round in samples]
        assert [[functions(lines) for _, _, lines in each] for each in kept] == [[route(round)] for round in samples]
        assert kept == sorted(kept)
        [tid] = {each[0][1] for each in kept}
        tids.add(tid)
    assert len(tids) == threads
    assert client.resume().text.startswith("W00")


def test_a_bad_pointer_is_counted_and_never_reaches_the_program(backend):
    client = recording(backend, 600, expression="*(long *)($arg1 % 200 == 199 ? 0x5000 : $sp)")

    client.run_to("done")

    assert counts(client)[0] == 600
    assert "At 3 of them it could not be evaluated: cannot read 8 bytes at 0x5000" in client.monitor("record")[1]
    assert client.resume().text.startswith("W00")


@pytest.mark.heavy
def test_a_recording_says_why_it_traps(backend):
    client = recording(backend, 200, expression="$hits")

    client.run_to("done")

    assert re.search(r"Each hit traps: .*only rspd has", client.monitor("record")[1])
    assert [number for number, _, _ in found(client, 150)] == [150]


@pytest.mark.parametrize("ending", ["detach", "lost client"])
def test_a_recording_program_is_let_go_unharmed(backend, ending):
    service = backend.service(backend.build("hot", opt="-O2", flags=["-fomit-frame-pointer"]), "serve")
    client = backend.connect(backend.attach(service))
    client.status()
    client.monitor("record work $arg2")
    client.monitor("condition poll $hits == 2")
    client.resume()
    assert counts(client)[1] > 0
    client.send("vCont;c")

    if ending == "detach":
        client.interrupt()
        client.detach()
    else:
        client.close()
        backend.connect(client.server).detach()

    assert service.finish() == 0


def test_a_child_is_rid_of_the_recording(backend):
    client, _ = backend.client(backend.build("hot", opt="-O2", flags=["-fomit-frame-pointer"]), "fork")
    client.ok("QPassSignals:14")
    client.monitor("record work $arg2")

    assert client.resume().text.startswith("W00")
