"""Programs give the same results on the model as elsewhere."""

import os
import random
import subprocess
import zlib

import pytest
from harness import BUILD, ROOT, TOOLS

HERE = ROOT / "tests/xnu"
SEEDS = range(int(os.environ.get("RSPD_SEEDS", "3")))


def run(*argv, **env):
    result = subprocess.run([BUILD / "xnu-run", *argv], env=env, capture_output=True, text=True, timeout=120)
    return result.returncode, result.stdout, result.stderr


@pytest.fixture(scope="module")
def on_the_host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    subprocess.run(["cc", "-pthread", HERE / "programs/posix.c", "-o", folder / "posix"], check=True)
    subprocess.run(["cc", "-shared", "-fPIC", HERE / "programs/plugin.c", "-o", folder / "plugin"], check=True)
    result = subprocess.run([folder / "posix", folder / "plugin"], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 42
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize(
    "build",
    [
        "arm64 -O0",
        "arm64 -O2 -Wl,-fixup_chains",
        "x86_64 -O0 -Wl,-fixup_chains",
        "x86_64 -O2",
        "armv7 -O2",
        "armv7 -O2 -marm",
    ],
)
def test_a_posix_program_behaves_as_on_the_host(guest, on_the_host, build):
    program, plugin = guest("posix", *build.split()), guest("plugin", *build.split(), "-shared")
    for seed in SEEDS:
        assert run(program, plugin, XNU_SEED=str(seed)) == on_the_host, f"seed {seed}"


@pytest.mark.parametrize("fixups", ["-fixup_chains", "-no_fixup_chains"])
@pytest.mark.parametrize("cpu", ["arm64", "x86_64"])
def test_a_program_without_libraries_runs_at_a_slide(guest, cpu, fixups):
    program = guest("bare", cpu, "-O1", "-nostdlib", f"-Wl,-e,_main,{fixups}")
    assert run(program, "arg", A="b") == (42, "two\nargA=b", "")


@pytest.mark.parametrize("cpu", ["arm64", "x86_64"])
def test_a_fat_file_runs_the_machines_slice(guest, cpu, tmp_path):
    other = "arm64" if cpu == "x86_64" else "x86_64"
    slices = [guest("bare", cpu, "-O1", "-nostdlib", "-Wl,-e,_main,-fixup_chains"), guest("puppet", other, "-O1")]
    subprocess.run(["llvm-lipo-19", "-create", *slices, "-output", tmp_path / "fat"], check=True)
    assert run(tmp_path / "fat", "arg", XNU_CPU=cpu)[:2] == (42, "two\nargXNU")


@pytest.mark.parametrize(("cpu", "package"), [("arm64", "osx-arm64"), ("x86_64", "osx-64")])
def test_a_zlib_built_elsewhere_compresses_as_pythons_does(guest, cpu, package):
    folder = TOOLS / package / "lib"
    if not folder.exists():
        pytest.skip(f"needs {package}, which `make test` fetches")
    program = guest("deflate", cpu, "-O1", folder / "libz.1.3.1.dylib", f"-Wl,-rpath,{folder}")
    packed = zlib.compress(bytes(ord("a") + i * i // 97 % 23 for i in range(50000)))
    assert run(program) == (0, f"{len(packed)} {zlib.crc32(packed)} 1\n", "")


def test_a_missing_library_is_named(guest, tmp_path):
    plugin = guest("plugin", "arm64", "-shared", "-DGONE")
    program = guest("puppet", "arm64", plugin)
    plugin.unlink()
    assert run(program) == (128 + 6, "", f"dyld: Library not loaded: {plugin}: no such file\n")


def test_a_damaged_program_is_refused(guest, tmp_path):
    whole = guest("bare", "arm64", "-O1", "-nostdlib", "-Wl,-e,_main,-fixup_chains").read_bytes()
    damaged = tmp_path / "damaged"
    for size in [0, 3, 20, 40, *random.Random(1).sample(range(41, 0x8000), 8)]:
        damaged.write_bytes(whole[:size])
        damaged.chmod(0o755)
        status, _, message = run(damaged)
        assert status == 127, size
        assert message.split(": ")[-1] in (
            "Exec format error\n",
            "Malformed Mach-o file\n",
            "Bad CPU type in executable\n",
        )
