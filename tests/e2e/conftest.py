"""Fixtures and marks of the end-to-end tests. docs/testing.md is the guide."""

import pytest

pytest.register_assert_rewrite("harness")

from harness import Backend, Gdb, Lldb, settings  # noqa: E402

MARKS = [
    "backends(*names): run only on these: a backend's name, `native`, `model` or `mach`",
    "heavy: run on one CPU of the model only, unless RSPD_FULL=1 or RSPD_BACKENDS names the others",
    "needs(*things): leave it out where the machine lacks one of these; harness/machine.py lists them",
    "seeds: on the model, run under RSPD_SEEDS seeds of scheduling; a test with a `seed` parameter sees to that itself",
    "clients(*names): the debuggers of the `debugger` fixture, from gdb, lldb, gdb18 and lldb21",
]


def pytest_configure(config):
    for mark in MARKS:
        config.addinivalue_line("markers", mark)


def _is_wanted(name, node):
    is_model = name.startswith("model-")
    aliases = {name, "model" if is_model else "native"} | ({"mach"} if name != "linux" else set())
    if is_model and name != "model-arm64" and node.get_closest_marker("heavy") and not settings.ON_EVERY_CPU:
        return False
    only = node.get_closest_marker("backends")
    return not only or bool(aliases & set(only.args))


def _backend_cases(node, takes_seed):
    for name in settings.BACKENDS:
        if not _is_wanted(name, node):
            continue
        if name.startswith("model-") and node.get_closest_marker("seeds") and not takes_seed:
            yield from (pytest.param((name, seed), id=f"{name}-seed{seed}") for seed in range(1, settings.SEEDS + 1))
        else:
            yield pytest.param((name, None), id=name)


def pytest_generate_tests(metafunc):
    node = metafunc.definition
    if "backend" in metafunc.fixturenames:
        cases = _backend_cases(node, takes_seed="seed" in metafunc.fixturenames)
        metafunc.parametrize("backend", list(cases) or [None], indirect=True)
    if "debugger" in metafunc.fixturenames:
        only = node.get_closest_marker("clients")
        metafunc.parametrize("debugger", only.args if only else ["gdb", "lldb"], indirect=True)


def _applies(item):
    """A test of a backend that this run lacks does not exist, rather than being skipped. gdb 18 is x86 Linux only."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if "backend" not in parameters:
        return True
    case = parameters["backend"]
    return case is not None and (parameters.get("debugger") != "gdb18" or case[0] == "linux")


def pytest_collection_modifyitems(items):
    items[:] = filter(_applies, items)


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
    name, seed = request.param
    backend = Backend(name, tmp_path_factory.mktemp("e2e"), seed)
    yield backend
    backend.close()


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
