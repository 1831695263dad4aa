"""Source lines and names in reports: at once with --source, and later with `rspd symbolicate`."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import tool
from harness.reports import calls, crash_report, symbolicate, symbols

pytestmark = pytest.mark.heavy
MARKERS = {"innermost": "fault", "middle": "in middle", "physical": "in physical", "main": "in main"}


def expected_calls(program):
    return [(function, program.line(marker)) for function, marker in MARKERS.items()]


def run(*command):
    return subprocess.check_output([tool(command[0]), *command[1:]], text=True)


def id_of(path):
    if path.read_bytes()[:4] == b"\x7fELF":
        return re.search(r"Build ID: (\w+)", run("llvm-readelf", "-n", path))[1]
    return re.search(r"UUID: (\S+)", run("llvm-dwarfdump", "-u", path))[1]


def stripped(backend, program):
    path = backend.folder / "device" / program.path.name
    path.parent.mkdir()
    run("llvm-strip", program, "-o", path)
    return path


def stored(backend, report):
    (path := backend.folder / "report.json").write_text(json.dumps(report))
    return path


def debug_file(backend, program):
    return Path(f"{program}.dSYM") if backend.is_mach else program.path


def tools_folder(backend, **tools):
    """A PATH with only these: a program's path, or a script's text."""
    (folder := backend.folder / "tools").mkdir()
    for name, what in tools.items():
        path = folder / name.replace("_", "-")
        if what.startswith("/"):
            path.symlink_to(what)
        else:
            path.write_text(f"#!/bin/sh\n{what}\n")
            path.chmod(0o755)
    return {"PATH": str(folder)}


@pytest.mark.needs("host")
def test_a_crash_has_its_lines_and_inlined_calls(backend):
    program = backend.build("inlined", opt="-O2")
    thread = crash_report(backend, program, options=["--source"])["threads"][0]
    assert calls(thread) == expected_calls(program)
    assert {call["file"] for call in thread["frames"][0]["source"]} == {str(program.source)}
    lines = backend.run("crash", "--source", "--", program)[1]
    assert re.search(rf"^#0 .* middle at \S+/{program.at('in middle')} \[inlined\]$", lines, re.MULTILINE)
    assert re.search(rf"^#1 .* main \+ \d+ \(inlined\) at \S+/{program.at('in main')} \[\w+\]$", lines, re.MULTILINE)


@pytest.mark.needs("host")
def test_a_live_process_has_its_lines(backend):
    program = backend.build("inlined", opt="-O2")
    service = backend.service(program, "wait")
    thread = json.loads(backend.start("backtrace", "--json", "--source", service.pid).stdout.expect(r".*\n")[0])[
        "threads"
    ][0]
    assert calls(thread)[-3:] == expected_calls(program)[1:]


def test_the_host_gives_a_stripped_program_its_names_and_lines(backend):
    program = backend.build("inlined", opt="-O2")
    report = crash_report(backend, stripped(backend, program))
    assert symbols(report["threads"][0])[0] is None
    path = stored(backend, report)
    for given in debug_file(backend, program), program.path.parent:
        result = symbolicate("--json", "--symbols", given, path)
        thread = json.loads(result.stdout)["threads"][0]
        assert (result.returncode, calls(thread), symbols(thread)[0]) == (0, expected_calls(program), "physical")


def test_a_file_from_another_build_is_refused_with_both_ids(backend):
    program, other = backend.build("inlined", opt="-O2"), backend.build("inlined", opt="-O1")
    path = stored(backend, crash_report(backend, stripped(backend, program)))
    renamed = other.copy(backend.folder / "renamed")
    for given in debug_file(backend, other), other.path.parent, debug_file(backend, renamed):
        result = symbolicate("--symbols", given, path)
        assert result.returncode == 1 and "inlined.c" not in result.stdout
        assert id_of(program.path) in result.stderr and id_of(other.path) in result.stderr


@pytest.mark.needs("host")
def test_without_a_symbolizer_the_plain_report_comes_with_the_remedy(backend):
    status, out, err = backend.run("crash", "--source", "--", backend.build("inlined"), env=tools_folder(backend))
    assert (status, " physical + " in out, "inlined.c" in out) == (139, True, False)
    assert "Install llvm-symbolizer" in err


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_addr2line_serves_in_its_place(backend):
    program = backend.build("inlined", opt="-O2")
    report = crash_report(
        backend, program, options=["--source"], env=tools_folder(backend, addr2line=tool("addr2line"))
    )
    assert calls(report["threads"][0]) == expected_calls(program)


@pytest.mark.backends("model")
def test_atos_serves_in_its_place(backend):
    """A stand-in, which answers in the form that atos(1) shows for -i."""
    atos = r'while read a; do printf "f(a (b)) (in x y) (/s/a (1).h:7)\ng (in x y) (/s/a.c:9)\n\n"; done'
    report = crash_report(backend, backend.build("inlined"), options=["--source"], env=tools_folder(backend, atos=atos))
    assert [frame["source"] for frame in report["threads"][0]["frames"][:2]] == 2 * [
        [{"function": "f(a (b))", "file": "/s/a (1).h", "line": 7}, {"function": "g", "file": "/s/a.c", "line": 9}]
    ]


@pytest.mark.needs("host")
def test_rust_and_swift_names_are_demangled(backend):
    """The Rust names are examples of its RFC 2603 and of its older scheme. Swift's tool is a stand-in."""
    swift = 'while read name; do [ "$name" = \'$s4main5greetyyF\' ] && echo "main.greet() -> ()"; done'
    env = tools_folder(backend, swift_demangle=swift, **{"c++filt": tool("c++filt")})
    thread = crash_report(backend, backend.build("foreign_names", compiler="clang"), env=env)["threads"][0]
    assert symbols(thread)[:3] == ["mycrate::foo::bar", "core::ptr::drop_in_place<u8>", "main.greet() -> ()"]
    assert thread["frames"][0]["mangled"] == "_RNvNtCs1234_7mycrate3foo3bar"


def split(backend, program, place, *options):
    """A stripped copy, whose debug file is at `place` in its folder."""
    path = stripped(backend, program)
    (debug := path.parent / place).parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", *options, program, debug)
    run("objcopy", f"--add-gnu-debuglink={debug}", path)
    return path, debug


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
@pytest.mark.parametrize("place", ["a.debug", ".debug/a.debug"])
@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_debug_link_is_followed_if_its_file_is_the_right_one(backend, place, build_id):
    program = backend.build("inlined", opt="-O2", flags=[f"-Wl,--build-id={build_id}"])
    path, debug = split(backend, program, place, "--compress-debug-sections")
    thread = crash_report(backend, path, options=["--source"])["threads"][0]
    assert (calls(thread), symbols(thread)[0]) == (expected_calls(program), "physical")
    run("objcopy", "--only-keep-debug", backend.build("inlined", opt="-O1"), debug)
    _, out, err = backend.run("crash", "--source", "--", path)
    assert "physical" not in out and f"{debug} is from another build" in err


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_symbols_packed_into_the_program_are_used(backend):
    program = backend.build("inlined", opt="-O2")
    path, mini = stripped(backend, program), backend.folder / "mini"
    run("objcopy", "--only-keep-debug", program, mini)
    run("objcopy", "--strip-debug", mini)
    run("xz", mini)
    run("objcopy", f"--add-section=.gnu_debugdata={mini}.xz", path)
    assert symbols(crash_report(backend, path)["threads"][0])[:2] == ["physical", "main"]


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_an_unwind_table_is_taken_from_a_compressed_debug_file(backend):
    program = backend.build("inlined", opt="-O2", flags=["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"])
    path, _ = split(backend, program, "a.debug", "--compress-debug-sections")
    caller = crash_report(backend, path)["threads"][0]["frames"][1]
    assert (caller["symbol"], caller["method"]) == ("main", "dwarf")


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
@pytest.mark.parametrize("owner", ["container", "host"])
def test_a_process_in_a_container_gets_its_own_debug_files_or_the_hosts(backend, owner):
    """Each side has a /usr/lib/debug of its own, and the program's path exists only in the container."""
    program = backend.build("inlined", opt="-O2")
    path, name = stripped(backend, program), id_of(program.path)
    (debug := backend.folder / owner / ".build-id" / name[:2] / f"{name[2:]}.debug").parent.mkdir(parents=True)
    shutil.copy(program, debug)
    for side in "container", "host":
        (backend.folder / side).mkdir(exist_ok=True)
    mount = f"mount --bind {backend.folder}/%s /usr/lib/debug"
    inside = f"{mount % 'container'} && mount --bind {path.parent} /mnt && exec /mnt/{path.name}"
    outside = ["unshare", "-rm", "sh", "-c", f'{mount % "host"} && exec "$@"', "sh"]
    report = crash_report(backend, "unshare", "-m", "sh", "-c", inside, options=["--source"], wrapper=outside)
    assert calls(report["threads"][0]) == expected_calls(program)


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_no_name_reaches_a_shell_or_becomes_an_option(backend):
    program = backend.build("inlined", opt="-O2").copy(backend.folder / "--help;touch x;$(touch x)\n`touch x`")
    report = crash_report(backend, program)
    result = symbolicate("--json", "--symbols", backend.folder, stored(backend, report), cwd=backend.folder)
    assert calls(json.loads(result.stdout)["threads"][0]) == expected_calls(program)
    assert "x" not in os.listdir(backend.folder)


def test_a_backtrace_of_the_first_release_is_matched_by_its_symbols(backend):
    """It listed no images."""
    program, other = backend.build("inlined", opt="-O2"), backend.build("inlined", opt="-O0")
    service = backend.service(program.copy(backend.folder / "inlined"), "wait")
    report = json.loads(backend.start("backtrace", "--json", service.pid).stdout.expect(r".*\n")[0])
    path = stored(backend, {"pid": report["pid"], "threads": report["threads"]})
    result = symbolicate("--json", path)
    assert calls(json.loads(result.stdout)["threads"][0])[-3:] == expected_calls(program)[1:]
    assert "matched by its name and symbols alone" in result.stderr
    result = symbolicate("--symbols", other, path)
    assert result.returncode == 1 and f"{other} is from another build" in result.stderr
