"""gdb, given no file and no settings, on Darwin processes whose images rspd shows it as ELF."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import TOOLS, Program, scaled, tool
from harness.manual import block

pytestmark = pytest.mark.backends("model")

MH_DYLIB_IN_CACHE = 0x80000000
NO_FRAME_POINTERS = ["-fomit-frame-pointer", "-fno-optimize-sibling-calls"]


def names(debugger):
    return [frame.function for frame in debugger.frames()]


def stacks_through(debugger, function, limit):
    """Steps through one call of the function, and gives the pcs of the stack, up to main, at each instruction."""
    debugger.run_to(debugger.address(function) & ~1)
    stacks = []
    while len(stacks) < limit:
        frames = debugger.frames()
        functions = [frame.function for frame in frames]
        assert "main" in functions, f"{debugger.name} lost the stack: {frames}"
        if function not in functions:
            break
        stacks.append([frame.pc for frame in frames[: functions.index("main") + 1]])
        debugger.stepi()
    debugger.kill()
    return stacks


def assert_true_stacks(stacks):
    """One instruction makes or leaves at most one frame, and a return lands where the stack said it would."""
    for before, after in zip(stacks, stacks[1:], strict=False):
        is_call = after[2:] == before[1:] and 0 < after[1] - before[0] <= 7
        assert after[1:] == before[1:] or after == before[1:] or is_call, f"{before} became {after}"


def test_bt_is_true_at_every_instruction_without_frame_pointers(gdb):
    gdb.launch("frame_shapes", opt="-O2", flags=NO_FRAME_POINTERS)

    stacks = stacks_through(gdb, "with_variable_frame", 1000)

    assert len(stacks) > 80 and max(map(len, stacks)) == 5
    assert_true_stacks(stacks)


def test_bt_matches_lldb_at_every_instruction_without_frame_pointers(gdb, lldb):
    """On arm64 lldb 19 believes __eh_frame even inside a prologue, so it needs tables that describe those."""
    stacks = []
    for debugger in (gdb, lldb):
        debugger.launch("frame_shapes", opt="-O2", flags=[*NO_FRAME_POINTERS, "-fasynchronous-unwind-tables"])
        stacks.append(stacks_through(debugger, "with_variable_frame", 1000))

    assert len(stacks[0]) > 80 and stacks[0] == stacks[1]


@pytest.mark.backends("model-arm64", "model-x86_64")
@pytest.mark.heavy
def test_bt_matches_lldb_at_every_instruction_in_a_zlib_that_apples_tools_built(backend, gdb, lldb):
    library = TOOLS / {"arm64": "osx-arm64", "x86_64": "osx-64"}[backend.cpu] / "lib/libz.1.3.1.dylib"
    if not library.exists():
        pytest.skip(f"{library} is missing: `make test` fetches it")
    stacks = []
    for debugger in (gdb, lldb):
        debugger.launch("deflater", flags=[library, f"-Wl,-rpath,{library.parent}"])
        stacks.append(stacks_through(debugger, "deflate", scaled(400, 1200)))

    assert len(stacks[0]) == scaled(400, 1200) and max(map(len, stacks[0])) > 3
    assert_true_stacks(stacks[0])
    # Memory that lldb allocates can move the library by some pages.
    gdbs, lldbs = ([[pc % 4096 for pc in stack] for stack in run] for run in stacks)
    assert gdbs == lldbs


@pytest.mark.parametrize("steps", [1, 8])
def test_finish_from_a_prologue_or_a_body_gives_the_registers_that_the_callers_frame_showed(backend, gdb, steps):
    registers = {"arm64": ["x19", "x20", "x29"], "armv7": ["r4", "r5", "r7"], "x86_64": ["rbx", "rbp", "r14"]}
    registers = [*registers[backend.cpu], "sp", "pc"]
    gdb.launch("frame_shapes", opt="-O2", flags=NO_FRAME_POINTERS)
    gdb.run_to(gdb.address("with_locals") & ~1)
    for _ in range(steps):
        gdb.run("nexti")
    gdb.command("frame 1")
    predicted = [gdb.register(name) for name in registers]
    gdb.command("frame 0")

    assert gdb.finish().function == "shrink_wrapped"
    assert [gdb.register(name) for name in registers] == predicted


def test_bt_leads_through_a_signal_handler_to_a_frameless_function(gdb):
    gdb.launch("signalled_leaf", opt="-O2")
    gdb.break_at("in_handler")
    fault = gdb.resume()
    while (stop := gdb.resume()).reason != "breakpoint":
        assert stop.reason == "signal"

    assert gdb.backtrace() == ["in_handler", "<signal handler called>", "frameless", "caller", "main"]
    assert gdb.frames()[2].pc == fault.pc
    assert gdb.resume().status == 9


def test_step_goes_through_a_stub_into_a_library(backend, gdb):
    library = backend.build("plugin", shared=True)
    source = backend.folder / "linked.c"
    source.write_text("int plugin_entry(int);\nint main(void)\n{\n    return plugin_entry(1);\n}\n")
    gdb.launch(source, flags=[library])

    assert gdb.step().function == "plugin_entry"
    assert gdb.finish().function == "main"


@pytest.mark.seeds
def test_images_that_exist_only_in_memory_have_names_and_frames(backend, gdb):
    program = backend.build("threads").copy(backend.folder / "gone")
    server = backend.launch(program, 1, 1)
    program.path.unlink()
    gdb.connect(server)

    gdb.run_to("pthread_create")
    assert gdb.backtrace() == ["pthread_create", "main"]
    assert gdb.run_to("hit").line is not None
    assert names(gdb)[:2] == ["hit", "worker"] and None not in names(gdb)
    assert "Backtrace stopped" not in gdb.command("bt")


def test_a_file_that_was_rebuilt_since_the_launch_is_not_believed(backend, gdb):
    program = backend.build("calls").copy(backend.folder / "rebuilt")
    server = backend.launch(program)
    program.path.unlink()
    shutil.rmtree(f"{program}.dSYM")
    backend.build("counter").copy(program.path)
    gdb.connect(server)

    assert gdb.run_to("inner").line is None
    assert gdb.backtrace() == ["inner", "outer", "main"]
    server.stderr.find("no source lines for .*rebuilt: the image has UUID .*, but its dSYM has")


@pytest.mark.backends("model-arm64")
def test_on_ios_a_dsym_too_large_for_the_jobs_memory_is_left_to_the_host(backend, gdb):
    program = backend.build("calls").copy(backend.folder / "large")
    with (Path(f"{program}.dSYM") / "Contents/Resources/DWARF/large").open("r+b") as dsym:
        segment_name = dsym.read().index(b"__DWARF".ljust(16, b"\0"))
        dsym.seek(segment_name + 24)  # past the name and vmaddr
        dsym.write((65 << 20).to_bytes(8, "little"))
        dsym.seek(8, os.SEEK_CUR)  # past fileoff
        dsym.write((65 << 20).to_bytes(8, "little"))
        dsym.truncate(66 << 20)

    stop = gdb.launch(program, until="inner", env={"XNU_OS": "ios"})

    assert (stop.function, stop.line) == ("inner", None)
    gdb.server.stderr.find("its dSYM is over 64 MiB, so run `rspd elf-view` on the host")


def test_the_running_slice_of_a_fat_file_is_shown(backend, gdb):
    thin = backend.build("calls")
    other_cpu = "x86_64" if backend.cpu == "arm64" else "arm64"
    other = type(backend)(f"model-{other_cpu}", backend.folder).build("counter")
    fat = backend.folder / "fat"
    subprocess.run([tool("llvm-lipo"), "-create", other, thin, "-output", fat], check=True)
    shutil.copytree(f"{thin}.dSYM", f"{fat}.dSYM")

    gdb.launch(Program(fat), until="inner")

    assert gdb.value("n") == 6


def test_a_view_made_on_the_host_supplies_the_dsym_that_the_device_lacks(backend, gdb):
    built = backend.build("calls", opt="-O2")
    program = backend.folder / "bare"
    shutil.copy(built, program)
    view = backend.folder / "calls.elf"
    subprocess.run([backend.rspd, "elf-view", "--dsym", f"{built}.dSYM", program, "--output", view], check=True)

    gdb.command(f"file {view}")
    gdb.launch(Program(program), until=built.at("after inner"))

    assert gdb.value("doubled") == 17
    assert "mismatch" not in gdb.console


@pytest.mark.heavy
def test_remote_get_copies_the_real_file_or_by_its_own_name_the_view(backend, gdb):
    gdb.launch("calls")

    gdb.command(f"remote get {gdb.program} {backend.folder}/real")
    gdb.command(f"remote get {gdb.program}.elf {backend.folder}/view")

    assert (backend.folder / "real").read_bytes() == gdb.program.path.read_bytes()
    assert (backend.folder / "view").read_bytes().startswith(b"\x7fELF")


def test_breakpoints_and_libraries_follow_an_exec(backend, gdb):
    loader = backend.build("loader")
    gdb.launch("become", loader, backend.build("plugin", shared=True), until=None)
    gdb.break_at("main")
    gdb.break_at("plugin_entry")

    assert [gdb.resume().function for _ in range(2)] == ["main", "main"]
    assert gdb.value("argc") == 2
    assert gdb.resume().function == "plugin_entry"
    assert gdb.backtrace() == ["plugin_entry", "main"]
    assert gdb.resume().status == 17


def cached_libraries(backend, count):
    """Copies of a library, marked as the shared cache marks its own."""
    image = bytearray(backend.build("relay", shared=True).path.read_bytes())
    image[24:28] = (int.from_bytes(image[24:28], "little") | MH_DYLIB_IN_CACHE).to_bytes(4, "little")
    paths = [backend.folder / f"system{number}.dylib" for number in range(count)]
    for path in paths:
        path.write_bytes(image)
    return paths


def listed(gdb):
    return {Path(path).name for path in re.findall(r"\S+/system\d+\.dylib", gdb.command("info sharedlibrary"))}


@pytest.mark.heavy
def test_of_hundreds_of_system_libraries_only_those_on_a_stack_or_asked_for_are_read(backend, gdb):
    libraries = cached_libraries(backend, scaled(200, 800))
    gdb.launch("many_libraries", *libraries, until="all_loaded")
    early = listed(gdb)
    assert len(early) <= 16 and libraries[-1].name not in early

    number = gdb.break_at("called_back")
    assert gdb.resume().function == "called_back"
    assert gdb.backtrace() == ["called_back", "relay", "main"]
    assert (gdb.hits(number), listed(gdb) - early) == (1, {libraries[-1].name})

    assert "system150.dylib" in gdb.monitor("libraries")
    for line in block("elf-view.md", "monitor libraries").typed:
        said = gdb.command(line.replace("Security", "system150").replace("SecItemCopyMatching", "relay"))
    assert f"({len(early) + 2} locations)" in said
    assert listed(gdb) - early == {libraries[-1].name, "system150.dylib"}
    assert len(gdb.wire().requests) < 1000
    assert gdb.resume().status == 7
