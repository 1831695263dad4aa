"""`rspd elf-view`, judged by binutils, LLVM and gdb."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import FULL, ROOT, RSPD, downloaded

SOURCE = ROOT / "tests/programs/frame_shapes.c"
MACHINES = {"arm64": "AArch64", "x86_64": "X86-64", "armv7": "ARM"}

REAL_LIBRARIES = [
    *(f"{cpu}/lib/{name}.dylib" for cpu in ("osx-arm64", "osx-64") for name in ("libz.1", "libsqlite3.0", "libzstd.1")),
    *(f"watcher-darwin-{cpu}/package/watcher.node" for cpu in ("arm64", "x64")),
]
if FULL:
    REAL_LIBRARIES += [f"rollup-darwin-{cpu}/package/rollup.darwin-{cpu}.node" for cpu in ("arm64", "x64")]
    REAL_LIBRARIES += [
        f"tns-ios/package/framework/internal/NativeScript.framework/NativeScript:{cpu}" for cpu in ("armv7", "arm64")
    ]


def run(*command):
    """The output of a command that succeeds without a warning."""
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout[-2000:]
    return result.stdout


def build(folder, cpu, *flags, name="shapes"):
    program, object_file = folder / name, folder / f"{name}.o"
    if cpu == "armv7":
        target, platform = ["-target", "armv7-apple-ios9", "-mthumb"], ["ios", "9.0", "9.0"]
        linker = [downloaded("apple-tools/bin/arm64-apple-darwin20.0.0-ld"), "-static", "-w"]
    else:
        target, platform = ["-target", f"{cpu}-apple-macos11"], ["macos", "11.0", "11.0"]
        linker = ["ld64.lld-19"]
    run("clang-19", *target, "-g", "-fno-stack-protector", "-fno-stack-check", *flags, "-c", SOURCE, "-o", object_file)
    run(*linker, "-arch", cpu, "-platform_version", *platform, "-e", "_main", object_file, "-o", program)
    run("dsymutil-19", program)
    return program


def elf_view(*arguments):
    return subprocess.run([RSPD, "elf-view", *arguments], capture_output=True, text=True, timeout=300)


def view_of(macho, folder, *options):
    result = elf_view(*options, macho, "--output", folder / "view")
    assert result.returncode == 0, result.stderr
    return folder / "view"


def uuid_of(path):
    return run("llvm-dwarfdump-19", "--uuid", path).split()[1]


def symbols_of(path, *options):
    rows = (line.split(maxsplit=2) for line in run("llvm-nm-19", "--defined-only", *options, path).splitlines())
    return {(name, int(address, 16)) for address, _, name in rows}


def assert_has_the_symbols(view, macho, *options):
    wanted = {(name.removeprefix("_"), address) for name, address in symbols_of(macho, *options) if name[0] == "_"}
    wanted = {(name, address) for name, address in wanted if not name.startswith("_mh_")}
    assert wanted and wanted <= symbols_of(view)


def assert_readelf_accepts(view):
    listing = run("readelf", "--all", "--wide", "--debug-dump=frames", view)
    assert not re.search(r"<corrupt|DW_CFA_\?\?\?|Warning:", listing)
    return listing


def gdb(view, *commands):
    return run("gdb-multiarch", "-nx", "-batch", view, *(f"-ex={command}" for command in commands))


@pytest.mark.parametrize("flags", ["-O0", "-O2 -gdwarf-4", "-O2 -gdwarf-5"])
@pytest.mark.parametrize("cpu", MACHINES)
def test_other_tools_accept_a_view_and_find_the_program_in_it(tmp_path, cpu, flags):
    program = build(tmp_path, cpu, *flags.split())
    view = view_of(program, tmp_path)

    listing = assert_readelf_accepts(view)
    assert re.search(rf"Machine: .*{MACHINES[cpu]}\n", listing)
    assert f"Build ID: {uuid_of(program).replace('-', '').lower()}\n" in listing
    assert run("llvm-dwarfdump-19", "--verify", view).endswith("No errors.\n")
    assert_has_the_symbols(view, program)
    for source, section in ((program, "__TEXT,__text"), (view, ".text")):
        run("llvm-objcopy-19", f"--dump-section={section}={source}.code", source, tmp_path / "unused")
    assert Path(f"{view}.code").read_bytes() == Path(f"{program}.code").read_bytes()

    line = next(number for number, text in enumerate(SOURCE.read_text().splitlines(), 1) if "in leaf" in text)
    session = gdb(view, "print origin", "print greeting", f"info line {SOURCE.name}:{line}")
    assert '$1 = {x = 3, y = 4}\n$2 = "hello"\n' in session
    assert re.search(rf"Line {line} of .* starts at address 0x\w+ <leaf", session)


def test_gdb_tells_thumb_from_arm(tmp_path):
    for mode, sizes in (("-mthumb", {2, 4}), ("-marm", {4})):
        code = gdb(view_of(build(tmp_path, "armv7", "-O2", mode), tmp_path), "disassemble with_locals")
        offsets = [int(offset) for offset in re.findall(r"<\+(\d+)>:", code)]
        assert {after - before for before, after in zip(offsets, offsets[1:], strict=False)} == sizes
        assert "push" in code and "<leaf>" in code


@pytest.mark.parametrize("name", REAL_LIBRARIES)
def test_readelf_accepts_the_view_of_a_real_library_and_each_function_has_frame_information(tmp_path, name):
    path, _, cpu = name.partition(":")
    library, options = downloaded(path), [f"--arch={cpu}"] if cpu else []
    view = view_of(library, tmp_path, *options)

    listing = assert_readelf_accepts(view)
    assert_has_the_symbols(view, library, *options)
    starts = run("llvm-objdump-19", "--macho", "--function-starts", *options, library).split(":\n")[1].split()
    described = {int(start, 16) for start in re.findall(r" FDE cie=\w+ pc=(\w+)\.\.", listing)}
    labels = {address for name, address in symbols_of(library, *options) if name.startswith(".L")}
    assert starts and {int(start, 16) & ~(cpu == "armv7") for start in starts} - labels <= described


def test_a_stripped_program_gets_its_names_back_from_the_dsym(tmp_path):
    program = build(tmp_path, "arm64", "-O2")
    (address,) = (address for name, address in symbols_of(program) if name == "_leaf")
    run("llvm-strip-19", program)
    assert ("leaf", address) in symbols_of(view_of(program, tmp_path))

    shutil.rmtree(f"{program}.dSYM")
    result = elf_view(program, "-o", tmp_path / "view")
    assert result.returncode == 0 and "no source lines" in result.stderr
    assert (f"unnamed_{address - 0x100000000:x}", address) in symbols_of(tmp_path / "view")


def test_the_dsym_of_a_bundle_is_found_and_any_other_can_be_named(tmp_path):
    program = build(tmp_path, "arm64")
    inside = tmp_path / "My App.app/Contents/MacOS/renamed"
    inside.parent.mkdir(parents=True)
    program.rename(inside)
    bundle = Path(f"{program}.dSYM").rename(tmp_path / "My App.app.dSYM")
    assert "x = 3" in gdb(view_of(inside, tmp_path), "print origin")

    inside.rename(program)
    for dsym in (bundle, f"{bundle}/", bundle / "Contents/Resources/DWARF/shapes"):
        assert "x = 3" in gdb(view_of(program, tmp_path, "--dsym", dsym), "print origin")


def test_a_dsym_of_another_build_is_refused_naming_both(tmp_path):
    program, other = build(tmp_path, "arm64", "-O0"), build(tmp_path, "arm64", "-O2", name="other")

    result = elf_view("--dsym", f"{other}.dSYM", program, "--output", tmp_path / "view")
    assert result.returncode == 2 and not (tmp_path / "view").exists()
    assert uuid_of(program) in result.stderr and uuid_of(other) in result.stderr

    shutil.rmtree(f"{program}.dSYM")
    Path(f"{other}.dSYM").rename(f"{program}.dSYM")
    result = elf_view(program, "--output", tmp_path / "view")
    assert uuid_of(program) in result.stderr and uuid_of(other) in result.stderr
    assert ".debug_info" not in assert_readelf_accepts(tmp_path / "view")


def test_the_slice_of_a_fat_file_is_the_one_named_or_described_or_arm64(tmp_path):
    slices = {cpu: build(tmp_path, cpu, name=cpu) for cpu in ("x86_64", "arm64")}
    fat = tmp_path / "fat"
    run("llvm-lipo-19", "-create", *slices.values(), "-output", fat)

    choices = [([], "arm64"), (["--arch", "x86_64"], "x86_64"), (["--dsym", f"{slices['x86_64']}.dSYM"], "x86_64")]
    for options, cpu in choices:
        view = view_of(fat, tmp_path, *options)
        assert re.search(rf"Machine: .*{MACHINES[cpu]}\n", assert_readelf_accepts(view))
        assert_has_the_symbols(view, slices[cpu])

    parts = [f"{path}.dSYM/Contents/Resources/DWARF/{path.name}" for path in slices.values()]
    (tmp_path / "fat.dSYM/Contents/Resources/DWARF").mkdir(parents=True)
    run("llvm-lipo-19", "-create", *parts, "-output", tmp_path / "fat.dSYM/Contents/Resources/DWARF/fat")
    assert "x = 3" in gdb(view_of(fat, tmp_path, "--arch", "x86_64"), "print origin")
    assert "has no armv7 slice" in elf_view("--arch", "armv7", fat, "-o", tmp_path / "view").stderr


def test_bad_input_is_refused_with_its_cause_and_nothing_is_written(tmp_path):
    program = build(tmp_path, "arm64")
    original = program.read_bytes()
    (tmp_path / "short").write_bytes(original[:5000])
    output = ["--output", tmp_path / "view"]
    cases = [
        ([tmp_path / "absent", *output], "No such file"),
        ([RSPD, *output], "not a Mach-O"),
        ([tmp_path / "short", *output], "truncated"),
        ([f"{program}.o", *output], "not a linked program"),
        ([f"{program}.dSYM/Contents/Resources/DWARF/shapes", *output], "it is a dSYM"),
        (["--dsym", tmp_path, program, *output], "not a dSYM"),
        (["--dsym", program, program, *output], "not a dSYM"),
        (["--dsym", tmp_path / "absent", program, *output], "No such file"),
        (["--address-bits", "7", program, *output], "from 32 to 64"),
        ([program, "--output", program], "is an input"),
        ([program, "--output", tmp_path / "absent/view"], "cannot create"),
        ([program, "--output"], "--output needs a value"),
        ([program], "--output FILE"),
    ]
    for arguments, cause in cases:
        result = elf_view(*arguments)
        assert result.returncode == 2 and cause in result.stderr, (arguments, result.stderr)
        assert not (tmp_path / "view").exists()
    assert program.read_bytes() == original
