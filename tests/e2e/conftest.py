"""Fixtures and marks of the end-to-end tests. docs/development/testing.md is the guide."""

import contextlib
import os
import tempfile
from collections import namedtuple
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Backend, Gdb, Lldb, scaled, settings  # noqa: E402
from harness.machines import HOST, NEEDS, guarding_the_host, machine_named  # noqa: E402

MARKS = [
    "backends(*names): run only on these: a backend's name, `native`, `model` or `mach`",
    "heavy: run on one CPU of the model only, unless RSPD_FULL=1 or RSPD_BACKENDS names the others",
    "needs(*things, client=None): leave it out where the machine lacks one of harness/machines/host.py's NEEDS",
    "travels(full=False): run on a private sshd and on ARM Linux guests too; with `full`, only under RSPD_FULL=1",
    "seeds: on the model, run under RSPD_SEEDS seeds of scheduling; a test with a `seed` parameter sees to that itself",
    "clients(*names): the debuggers of the `debugger` fixture, from gdb, lldb, gdb16, gdb18 and lldb21",
]

# armv7 comes twice, because it has two instruction sets.
OTHER_MACHINES = ["sshd", "qemu:arm64", *scaled([], ["qemu:armv7", "qemu:armv7-arm"])]
LEFT_OUT = pytest.StashKey()

Case = namedtuple("Case", "name seed machine", defaults=[None, HOST])


def pytest_configure(config):
    for mark in MARKS:
        config.addinivalue_line("markers", mark)
    config.stash[LEFT_OUT] = []


def _is_wanted(name, node):
    is_model = name.startswith("model-")
    aliases = {name, "model" if is_model else "native"} | ({"mach"} if name != "linux" else set())
    if is_model and name != "model-arm64" and node.get_closest_marker("heavy") and not settings.ON_EVERY_CPU:
        return False
    only = node.get_closest_marker("backends")
    return not only or bool(aliases & set(only.args))


def _travels(node):
    mark = node.get_closest_marker("travels")
    is_default_run = settings.MACHINE == "host" and "RSPD_BACKENDS" not in os.environ and not settings.HOST_IS_MAC
    return mark and is_default_run and not settings.WITH_PEERS and (settings.FULL or not mark.kwargs.get("full"))


def _backend_cases(node, takes_seed):
    machine = machine_named(settings.MACHINE)
    for name in settings.BACKENDS:
        if name in ("native", machine.os) and _is_wanted(machine.os, node):
            yield pytest.param(Case(machine.os, machine=machine), id=machine.os)
        elif not name.startswith("model-") or not _is_wanted(name, node):
            continue
        elif node.get_closest_marker("seeds") and not takes_seed:
            yield from (
                pytest.param(Case(name, seed), id=f"{name}-seed{seed}") for seed in range(1, settings.SEEDS + 1)
            )
        else:
            yield pytest.param(Case(name), id=name)
    for name in OTHER_MACHINES if _travels(node) and _is_wanted("linux", node) else []:
        # One worker takes all of a machine's tests, so that it is started once.
        yield pytest.param(Case("linux", machine=machine_named(name)), id=name, marks=pytest.mark.xdist_group(name))


def pytest_generate_tests(metafunc):
    node = metafunc.definition
    if "backend" in metafunc.fixturenames:
        cases = _backend_cases(node, takes_seed="seed" in metafunc.fixturenames)
        metafunc.parametrize("backend", list(cases) or [None], indirect=True)
    if "debugger" in metafunc.fixturenames:
        only = node.get_closest_marker("clients")
        metafunc.parametrize("debugger", only.args if only else ["gdb", "lldb"], indirect=True)


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _exists(item):
    """A test of a backend that this run lacks does not exist, rather than being skipped. gdb 18 is x86 Linux only."""
    if "backend" not in (parameters := _parameters(item)):
        return True
    case = parameters["backend"]
    if case and _travels(item) and not case.machine.is_host and parameters.get("opt") == "-O2" and not settings.FULL:
        return False  # An emulated machine is slow.
    return case is not None and (parameters.get("debugger") != "gdb18" or case.name == "linux")


def _unmet_need(item):
    parameters = _parameters(item)
    marks = [
        mark for mark in item.iter_markers("needs") if mark.kwargs.get("client") in (None, parameters.get("debugger"))
    ]
    needs = [need for mark in marks for need in mark.args]
    needs += ["x86_64"] * (parameters.get("debugger") == "gdb18")
    case = parameters.get("backend")
    needs = [need for need in needs if getattr(case, "name", None) != f"model-{need}"]
    return next((NEEDS[need] for need in needs if isinstance(case, Case) and not case.machine.offers(need)), None)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    items[:] = filter(_exists, items)
    left_out = list(filter(_unmet_need, items))
    items[:] = [item for item in items if not _unmet_need(item)]
    config.hook.pytest_deselected(items=left_out)
    config.stash[LEFT_OUT] = [f"left out {item.nodeid}: {_unmet_need(item)}" for item in left_out]
    if hasattr(config, "workeroutput"):
        config.workeroutput["left_out"] = config.stash[LEFT_OUT]


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    node.config.stash[LEFT_OUT] = getattr(node, "workeroutput", {}).get("left_out", [])


def pytest_terminal_summary(terminalreporter, config):
    for line in config.stash[LEFT_OUT]:
        terminalreporter.write_line(line)


def _backend_of(item):
    backend = getattr(item, "funcargs", {}).get("backend")
    return backend if isinstance(backend, Backend) else None


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item):
    """Runs after a test that passed, so that a crash or a leftover fails the test itself."""
    if backend := _backend_of(item):
        backend.check()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed and report.when == "call" and (backend := _backend_of(item)):
        report.sections.append(("transcripts", backend.transcript()))


@pytest.fixture
def backend(request, tmp_path_factory):
    name, seed, machine = request.param
    with contextlib.ExitStack() as cleanup:
        if machine.is_host:
            folder = tmp_path_factory.mktemp("e2e")
        else:
            folder = machine.put(Path(tempfile.mkdtemp(dir=machine.folder)))
            cleanup.callback(machine.remove, folder)
            cleanup.enter_context(guarding_the_host())
        yield cleanup.enter_context(contextlib.closing(Backend(name, folder, seed, machine)))


@pytest.fixture
def new_debugger(backend):
    """Makes a debugger by name, for tests that need a second one."""

    def make(name, **options):
        is_gdb = name.startswith("gdb")
        backend.peer = "gdbserver" if is_gdb else "lldb-server"
        return backend.own((Gdb if is_gdb else Lldb)(backend, name, **options))

    return make


@pytest.fixture
def debugger(request, new_debugger):
    return new_debugger(request.param)


@pytest.fixture
def gdb(new_debugger):
    return new_debugger("gdb")


@pytest.fixture
def lldb(new_debugger):
    return new_debugger("lldb")
