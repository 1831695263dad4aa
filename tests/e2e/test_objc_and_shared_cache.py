"""A stripped Objective-C app, above a shared cache that is laid out as dyld's builder does it."""

import json
import plistlib
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import ROOT, scaled
from harness.objc import objc_names, output_of
from harness.reports import crash_report, symbols

pytestmark = pytest.mark.backends("model-arm64", "model-x86_64")
KIT = "/System/Library/Frameworks/Kit.framework/Kit"
STACK = ["+[View draw:]", "+[Window show:]", "+[Delegate launch]", "main"]


@dataclass
class App:
    path: Path
    kit: Path
    env: dict


def library(backend, source, install_name, *flags):
    return backend.build(source, shared=True, flags=[f"-Wl,-install_name,{install_name}", *flags]).path


def stripped_app(backend, other_images=0):
    runtime = library(backend, "objc_runtime", "/usr/lib/libobjc.A.dylib")
    relative = ["-Wl,-objc_relative_method_lists"] * (backend.cpu == "arm64")  # lld 19 crashes at x86-64's
    kit = library(backend, "objc_kit", KIT, *relative, runtime)
    filler = library(backend, "relay", "/System/Library/Frameworks/Filler0000")
    path = backend.folder / "app"
    output_of("llvm-strip", "-x", backend.build("objc_app", flags=[runtime, kit]), "-o", path)
    return App(path, kit, {"XNU_OS": "ios", "XNU_CACHE": f"{filler}*{other_images};{runtime};{kit}"})


@pytest.mark.backends("model-arm64")
@pytest.mark.parametrize("kernel", [7195, 8019, 11417])
def test_a_crash_report_names_methods_however_the_cache_keeps_its_selectors(backend, kernel):
    app = stripped_app(backend)
    report = crash_report(backend, app.path, "crash", env=app.env | {"XNU_KERNEL": kernel})
    assert [name for name in symbols(report["threads"][0]) if name != "objc_msgSend"][:5] == ["drawn", *STACK]


def test_gdb_breaks_at_a_method_and_gets_every_name_from_memory(backend, gdb):
    app = stripped_app(backend)
    gdb.connect(backend.serve("--", app.path, env=app.env))
    gdb.command("tbreak +[Delegate launch]")
    assert gdb.resume().function == "+[Delegate launch]"
    gdb.run_to("drawn")
    assert [name for name in gdb.backtrace() if name != "objc_msgSend"] == ["drawn", *STACK]

    gdb.command(f"remote get {KIT}.elf {backend.folder / 'view'}")
    found, linked = (sorted(objc_names(path).items()) for path in (backend.folder / "view", app.kit))
    moved = found[0][0] - linked[0][0]
    assert found == [(address + moved, name) for address, name in linked]
    assert gdb.resume().status == 3


def test_classes_that_are_in_use_are_read_from_memory(backend):
    app = stripped_app(backend)
    client = backend.connect(backend.serve("--", app.path, "crash", env=app.env))
    client.status()
    app.path.unlink()
    client.resume()
    assert all(name in "".join(client.monitor("bt")) for name in STACK)


def assert_within_the_jobs_limit(server):
    limits = [plistlib.loads(path.read_bytes()).get("JetsamProperties") for path in (ROOT / "launchd").glob("*.plist")]
    megabytes = min(limit["JetsamMemoryLimit"] for limit in limits if limit)
    peak = int(server.report.find(r"peak-heap=(\d+)\n")[1])
    print(f"peak heap: {peak >> 10} KiB")
    assert peak < (megabytes << 20) // 4  # The limit covers code and stacks too, and an app has more of its own.


@pytest.mark.heavy
@pytest.mark.backends("model-arm64")
@pytest.mark.parametrize("system", ["ios", "macos"])
def test_a_report_on_a_thousand_images_fits_in_the_launchd_job(backend, system):
    app = stripped_app(backend, 1000)
    server = backend.start("crash", "--json", "--", app.path, "crash", env=app.env | {"XNU_OS": system})
    report = json.loads(server.stdout.all())
    assert len({image["uuid"] for image in report["images"]}) > 1000
    assert set(STACK) <= set(symbols(report["threads"][0]))
    assert_within_the_jobs_limit(server)


@pytest.mark.heavy
@pytest.mark.backends("model-arm64")
def test_a_first_breakpoint_among_a_thousand_images_fits_in_the_launchd_job(backend, debugger):
    app = stripped_app(backend, 1000)
    server = backend.serve("--", app.path, env=app.env)
    if debugger.name == "lldb":  # With no copy of the system's libraries, it would read 1.5 million names.
        debugger.command("settings set target.memory-module-load-level minimal")
    debugger.connect(server, app.path if debugger.name == "lldb" else None)
    assert debugger.run_to("drawn").function == "drawn"
    assert all(name in debugger.monitor("bt") for name in STACK)
    assert debugger.resume().status == 3
    server.wait()
    assert_within_the_jobs_limit(server)


@pytest.mark.backends("model-arm64")
def test_a_search_of_every_images_symbols_fits_in_the_launchd_job(backend):
    app = stripped_app(backend, scaled(100, 1000))
    client = backend.connect(backend.serve("--", app.path, "crash", env=app.env))
    client.status()
    client.resume()
    assert "neither a hex address nor a symbol" in "".join(client.monitor("condition in_no_image 1"))
    client.server.stop()
    assert_within_the_jobs_limit(client.server)
