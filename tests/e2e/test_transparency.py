"""A program gives the same results alone and under rspd, with false conditions on seeded random instructions."""

import collections
import functools
import hashlib
import os
import random
import re
import signal
import socket
import subprocess
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import BUILD, SEEDS, TIMEOUT, Program, downloaded, scaled, tool
from harness.disassembly import first_instructions, instructions

FALSE = ";X3,220027"
SIGTRAP = 5
EVERY_SIGNAL_BUT_SIGTRAP = ";".join(f"{number:x}" for number in range(1, 32) if number != SIGTRAP)
Plan = collections.namedtuple("Plan", "seed patching")
CHECKS = ["timeouts", "signals", "jumps", "children", "exec", "daemon", "libraries", "generated"]
both_ways = pytest.mark.parametrize("patching", ["on", "off"], ids=["patched", "trapped"])
each_seed = pytest.mark.parametrize("seed", range(max(SEEDS, scaled(1, 25))))


def resume_until(client, is_wanted):
    """Runs the program as a debugger that shows no signal would, to its end or a stop that `is_wanted`."""
    stop = client.resume()
    while stop.kind == "T":
        if stop.number not in (0, SIGTRAP):
            stop = client.resume(f"vCont;C{stop.number:02x}:{stop.thread};c")
        elif is_wanted(stop):
            break
        else:
            stop = client.resume()
    return stop


def hits(client):
    return sum(map(int, re.findall(r"\((\d+) hits", client.monitor("condition list")[1])))


def c_library(backend, client):
    """(the host's copy, its slide), if the host has one that can be disassembled."""
    if backend.cpu == "armv7":
        return None  # Nothing says which of its code is Thumb.
    if backend.is_model:
        images = client.json("jGetLoadedDynamicLibrariesInfos", {"fetch_all_solibs": True})["images"]
        (address,) = (image["load_address"] for image in images if "libSystem" in image["pathname"])
        return BUILD / "xnu" / backend.cpu / "libSystem.B.dylib", address
    if backend.machine.sysroot == "/" and not backend.is_mach:
        listing = client.transfer("libraries-svr4").decode()
        path, slide = re.search(r'name="([^"]*/libc\.so[^"]*)"[^>]*l_addr="(\w+)"', listing).groups()
        return Path(path), int(slide, 16)
    return None


def symbol_table(path, *options):
    dynamic = ["--dynamic"] * Program(path).is_elf
    listing = subprocess.check_output([tool("llvm-nm"), *dynamic, *options, path], text=True)
    return {name: address for address, name in re.findall(r"^(\w*) +[TWUw] (\w+)", listing, re.MULTILINE)}


def places_in_called_functions(backend, client):
    if not (found := c_library(backend, client)):
        return []
    library, slide = found
    defined = symbol_table(library, "--defined-only")
    starts = [int(defined[name], 16) for name in symbol_table(client.program.path, "-u") if name in defined]
    return sorted({address + slide for start in starts for address in first_instructions(library, start, 30)})


def choose_places(backend, client, rng):
    """A quarter of the instructions of the program and of the starts of what it calls."""
    places = [address + client.slide for address in instructions(client.program.path)]
    places += places_in_called_functions(backend, client)
    return rng.sample(places, len(places) // 4)


def plant_false_conditions(client, rng, places):
    """Of both kinds. Returns what counts the hits."""
    is_thumb = client.trap_size == 2
    for place in places:
        if rng.random() < 0.5:
            client.breakpoint(place, options=FALSE)
        else:
            assert client.monitor(f"condition {place | is_thumb:#x} $hits == 0")[0] == "OK"
    return lambda: hits(client)


def plant_tracepoints(client, rng, places):
    """Plain, fast and stepping ones, which collect from the stack, and as many recordings as there may be."""
    sp = next(number for number, name in enumerate(client.registers) if name in ("sp", "rsp"))
    for packet in ("QTinit", "QTBuffer:circular:1"):
        client.ok(packet)
    for number, place in enumerate(places, 1):
        kind, step = rng.choice([("0:0", ""), ("0:0:F5", ""), ("0:0:F5", ""), ("3:0", "S")])
        client.ok(f"QTDP:{number:x}:{place:x}:E:{kind}-")
        client.ok(f"QTDP:-{number:x}:{place:x}:{step}M{sp:x},0,{rng.choice([8, 100]):x}")
    client.ok("QTStart")
    for place in rng.sample(places, 16):
        assert client.monitor(f"record {place:#x} $sp")[0] == "OK"
    return lambda: int(re.match(r"T1;.*tcreated:(\w+)", client.request("qTStatus"))[1], 16)


def assert_transparent(backend, seed, check, patching, plant=plant_false_conditions):
    rng = random.Random(f"{check} {seed} {patching}")
    backend.env["XNU_SEED"] = seed
    program = backend.build("self_checks", opt=rng.choice(["-O0", "-O2"]), flags=["-fno-jump-tables"])
    arguments = [program, check, backend.build("plugin", shared=True)]
    alone = backend.execute(*[BUILD / "xnu-run"] * backend.is_model, *arguments, env=backend.env)
    assert alone.wait() == 0 and alone.stdout.all()

    client = backend.connect(backend.launch(*arguments), features="exec-events+")
    client.status()
    assert client.monitor(f"set patching {patching}")[0] == "OK"
    if rng.random() < 0.5:
        client.ok(f"QPassSignals:{EVERY_SIGNAL_BUT_SIGTRAP}")
    for is_last_image in [False] * (check == "exec") + [True]:
        client.run_to("main")
        done = client.breakpoint("done")
        count_hits = plant(client, rng, [place for place in choose_places(backend, client, rng) if place != done])
        stop = resume_until(client, lambda stop: "library" not in stop.fields)
        assert client.pc(stop.thread) == done if is_last_image else "exec" in stop.fields, stop
        del client.slide

    assert count_hits() > 5
    client.breakpoint(done, insert=False)
    assert resume_until(client, lambda stop: False).text.startswith("W00")
    client.close()
    assert client.server.stdout.all() == alone.stdout.all()


@each_seed
@both_ways
@pytest.mark.seeds
@pytest.mark.heavy
@pytest.mark.parametrize("check", CHECKS)
def test_a_program_that_checks_itself(backend, check, seed, patching):
    assert_transparent(backend, seed, check, patching)


@each_seed
@pytest.mark.seeds
@pytest.mark.heavy
@pytest.mark.backends("native", "model-arm64", "model-x86_64")
@pytest.mark.parametrize("check", CHECKS)
def test_a_program_that_checks_itself_while_it_is_traced(backend, check, seed):
    assert_transparent(backend, seed, check, "on", plant_tracepoints)


@each_seed
@both_ways
@pytest.mark.backends("linux")
@pytest.mark.needs("x86_64")
def test_restartable_sequences(backend, seed, patching):
    assert_transparent(backend, seed, "rseq", patching)


@each_seed
@pytest.mark.backends("linux")
@pytest.mark.needs("x86_64")
def test_restartable_sequences_that_are_traced(backend, seed):
    assert_transparent(backend, seed, "rseq", "on", plant_tracepoints)


class Observer:
    """Keeps conditions on random instructions of a large program, until that ends. Each is false for a number of hits
    and is then cleared, or else one in a hot loop would take all day."""

    PLACES, HITS = 800, 150  # enough for a condition to be compiled into the program

    def __init__(self, backend, server, plan):
        self._client = client = backend.connect(server)
        client.status()
        self.cleared = 0
        assert client.monitor(f"set patching {plan.patching}")[0] == "OK"
        for address in random.Random(str(plan)).sample(instructions(server.program.path), self.PLACES):
            assert client.monitor(f"condition {address + client.slide:#x} $hits >= {self.HITS}")[0] == "OK"
        client.socket.settimeout(None)
        self._ending = ThreadPoolExecutor(1).submit(resume_until, client, self._clear)

    def _clear(self, stop):
        self.cleared += self._client.monitor(f"condition clear {self._client.pc(stop.thread):#x}")[0] == "OK"
        return False

    def assert_clean_exit(self):
        assert self._ending.result(TIMEOUT).text.startswith("W00")


def start(backend, plan, program, *arguments):
    """(the process whose output is the program's, its Observer). With no Plan, it runs alone."""
    if plan is None:
        return backend.execute(program, *arguments, cwd=backend.folder), None
    server = backend.launch(Program(Path(program)), *arguments, cwd=backend.folder)
    return server, Observer(backend, server, plan)


def finish(process, observer, others_cleared=0):
    if observer:
        observer.assert_clean_exit()
        assert observer.cleared + others_cleared > 0, "no instruction was hit often"
    assert process.wait() == 0


def output_of(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=TIMEOUT, check=True).stdout


def redis_results(backend, plan):
    # Debian's redis-server is a link to this file, in a package that would also start a service.
    program, place = backend.folder / f"redis-server-{bool(plan)}", backend.folder / f"socket-{bool(plan)}"
    program.symlink_to(tool("redis-check-rdb"))
    options = ["--port", 0, "--unixsocket", place, "--enable-debug-command", "yes", "--dbfilename", f"{bool(plan)}.rdb"]
    server, observer = start(backend, plan, program, *options)
    server.stdout.expect("ready to accept connections")
    ask = [tool("redis-cli"), "-s", place]

    output_of(
        tool("redis-benchmark"), "-s", place, "-c", 8, "-n", scaled(1000, 20_000), "-t", "incr,lpush,sadd,hset,zadd"
    )
    output_of(*ask, "bgsave")  # in a forked child
    server.stdout.expect("Background saving terminated with success")
    results = [output_of(*ask, *command) for command in (["get", "counter:__rand_int__"], ["llen", "mylist"])]
    digest = output_of(*ask, "debug", "digest")
    output_of(*ask, "debug", "reload", "nosave")
    assert output_of(*ask, "debug", "digest") == digest
    output_of(*ask, "shutdown", "nosave")
    finish(server, observer)
    return results, output_of(tool("redis-check-rdb"), backend.folder / f"{bool(plan)}.rdb").splitlines()[-4:]


NGINX_CONFIGURATION = """
daemon off; worker_processes 2; pid {folder}/pid; error_log stderr notice; {user}
events {{ accept_mutex off; }}
http {{
    access_log off; gzip on; gzip_types *;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen unix:{folder}/socket;
        location /file {{ alias {program}; }}
        location /echo {{ return 200 "$arg_n $request_method $uri"; }}
        location /proxied {{ proxy_pass http://unix:{folder}/socket:/echo; }}
    }}
}}
"""


def fetch(path, target):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(TIMEOUT)
        connection.connect(str(path))
        connection.sendall(f"GET {target} HTTP/1.0\r\n\r\n".encode())
        with connection.makefile("rb") as stream:
            head, _, body = stream.read().partition(b"\r\n\r\n")
    return head.partition(b"\r\n")[0], hashlib.sha256(body).digest()


def nginx_results(backend, plan):
    """The master forks its workers with conditions in place. Each of them then gets an rspd of its own."""
    program, folder = downloaded("nginx/usr/sbin/nginx"), backend.folder / str(bool(plan))
    folder.mkdir()
    user = "user root;" * (os.getuid() == 0)
    (folder / "conf").write_text(NGINX_CONFIGURATION.format(folder=folder, program=program, user=user))
    master, observer = start(backend, plan, program, "-e", "stderr", "-p", folder, "-c", folder / "conf")
    targets = [f"/{place}?n={n}" for n in range(scaled(40, 400)) for place in ("echo", "proxied", "absent")] + ["/file"]
    results, watchers = [], []

    for next_order in (signal.SIGHUP, signal.SIGQUIT):  # new workers, then a graceful end
        workers = [int(master.stderr.expect(r"start worker process (\d+)\n")[1]) for _ in range(2)]
        for worker in workers if observer else []:
            server = backend.attach(types.SimpleNamespace(pid=worker, program=Program(program)))
            watchers.append(Observer(backend, server, plan))
        with ThreadPoolExecutor(4) as clients:
            results += clients.map(functools.partial(fetch, folder / "socket"), targets)
        backend.machine.kill(int((folder / "pid").read_text()), next_order)
        for worker in workers:
            master.stderr.find(f"worker process {worker} exited with code 0")
    for watcher in watchers:
        watcher.assert_clean_exit()
    finish(master, observer, sum(watcher.cleared for watcher in watchers))
    return results


PYTHON_TESTS = ["test_wait4", "test_thread", "test_binascii"]
PYTHON_TESTS += scaled([], ["test_threadsignals", "test_struct", "test_fork1", "test_mmap", "test_select", "test_re"])


def python_results(backend, plan):
    modules = [f"test.{name}" for name in PYTHON_TESTS]
    python, observer = start(backend, plan, "/usr/bin/python3", "-IB", "-m", "unittest", "-v", *modules)
    python.stderr.expect(r"^Ran \d+ tests", timeout=2 * TIMEOUT)
    finish(python, observer)
    return re.findall(r"^(test\w+).* \.\.\. (\w+)", python.stderr.all(), re.MULTILINE)


@each_seed
@both_ways
@pytest.mark.backends("linux")
@pytest.mark.needs("host", "x86_64")
@pytest.mark.parametrize("results", [redis_results, nginx_results, python_results], ids=["redis", "nginx", "python"])
def test_a_real_program(backend, results, seed, patching):
    alone = results(backend, None)

    assert alone and results(backend, Plan(seed, patching)) == alone
