"""What `make dist` gives, installed in folders of our own. A script stands in for launchctl."""

import hashlib
import os
import plistlib
import re
import shutil
import subprocess
import sys

import pytest
from harness import FULL, ROOT
from harness.manual import block
from macho_signature import XML_SLOT, output, verified_blobs

DIST = ROOT / "build/dist"
JOB = "Library/LaunchDaemons/org.rspd.daemon.plist"

packed = pytest.mark.skipif(not (DIST / "SHA256SUMS").exists(), reason="needs `make dist`")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="debugs with gdb")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def packed_file(pattern):
    (path,) = DIST.glob(pattern)
    return path


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def assert_serves_gdb(prefix, folder):
    shutil.copy(ROOT / "scripts/demo.c", folder)
    run("cc", "-g", "-o", "demo", "demo.c", cwd=folder)
    commands = [
        f"target remote | {prefix}/bin/rspd - ./demo",
        "break greatest_divisor",
        "continue",
        "finish",
        "continue",
    ]
    session = run("gdb", "-nx", "-batch", "-iex", "set sysroot /", "demo", *(f"-ex={c}" for c in commands), cwd=folder)
    assert "greatest_divisor (a=84, b=126)" in session
    assert "Value returned is $1 = 42" in session
    assert "exited normally" in session
    assert run(prefix / "bin/rspd-link", "--version").startswith("rspd-link")


def make(folder, *arguments):
    return run("make", "-C", folder, "CFLAGS=-O0", *arguments)


def follow(line, folder, env, root):
    """Types a line of the manual into sh. What it does with sudo goes below `root`."""
    script = f'sudo() {{ DESTDIR="{root}" "$@"; }}; {line}'
    return run("sh", "-c", script, cwd=folder, env=env)


class Machine:
    """A root folder, and a launchctl that records its calls and checks that a job's files are in place."""

    def __init__(self, folder):
        self.root = folder / "root"
        self.calls = folder / "calls"
        self.refusal = folder / "refuse"
        launchctl = folder / "bin/launchctl"
        self.root.mkdir()
        launchctl.parent.mkdir()
        self.calls.touch()
        launchctl.write_text(f"""#!{sys.executable}
import os, plistlib, sys
verb, path = sys.argv[1:]
print(verb, os.path.relpath(path, "{self.root}"), file=open("{self.calls}", "a"))
job = plistlib.load(open(path, "rb"))
named = [word for word in job["ProgramArguments"] if word.startswith("/")] + [os.path.dirname(job["StandardErrorPath"])]
assert verb == "unload" or all(os.path.exists("{self.root}" + name) for name in named)
sys.exit(os.path.exists("{self.refusal}"))
""")
        launchctl.chmod(0o755)
        self.env = os.environ | {"PATH": f"{launchctl.parent}:{os.environ['PATH']}:/usr/sbin:/sbin"}

    def take_calls(self):
        calls = self.calls.read_text().splitlines()
        self.calls.write_text("")
        return calls

    def dpkg(self, *arguments):
        database = self.root / "var/lib/dpkg"
        database.mkdir(parents=True, exist_ok=True)
        forces = "--force-architecture,depends,not-root,script-chrootless"
        return run("dpkg", f"--root={self.root}", "--log=/dev/null", forces, *arguments, env=self.env)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def assert_private_token(path, printed):
    token = path.read_text()
    assert re.fullmatch(r"[0-9a-f]{64}\n", token)
    assert path.stat().st_mode & 0o777 == 0o600
    assert token.strip() not in printed
    return token


@on_linux
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_clone_installs_and_serves_with_the_checkout_gone(tmp_path):
    clone, stage = tmp_path / "clone", tmp_path / "a stage"
    run("git", "clone", "--quiet", "--depth=1", ROOT.as_uri(), clone)
    shutil.rmtree(clone / ".git")  # which leaves what the source tarball holds
    env = os.environ | {"HOME": str(tmp_path), "MAKEFLAGS": "CFLAGS=-O0"}
    as_root, as_user = block("install.md", "make install").variants

    for line in as_root.lines:
        follow(line, clone, env, stage)
    assert {"bin/rspd", "bin/rspd-link", "share/man/man1/rspd.1"} <= set(files_under(stage / "usr/local"))
    make(clone, "uninstall", f"DESTDIR={stage}")
    assert files_under(stage) == []

    follow(as_user.lines[-1], clone, env, stage)
    shutil.rmtree(clone)
    assert_serves_gdb(tmp_path / ".local", tmp_path)


@packed
def test_the_source_tarball_is_the_tree(tmp_path):
    """The test of a clone builds the same files, so this one does only under RSPD_FULL=1."""
    run("tar", "-xf", packed_file("rspd-*[0-9].[0-9].tar.gz"), "-C", tmp_path)
    (source,) = tmp_path.iterdir()
    names = files_under(source)
    if (ROOT / ".git").exists():
        assert names == sorted(output("git", "-C", ROOT, "ls-files").splitlines())
    assert "Makefile" in names
    for name in names:
        assert (source / name).read_bytes() == (ROOT / name).read_bytes()
        assert os.access(source / name, os.X_OK) == os.access(ROOT / name, os.X_OK)

    if FULL:
        make(source, "install", f"PREFIX={tmp_path}/prefix")
        shutil.rmtree(source)
        assert_serves_gdb(tmp_path / "prefix", tmp_path)


@packed
def test_the_linux_package_installs_and_serves(machine, tmp_path):
    package = packed_file(f"rspd_*_{output('dpkg', '--print-architecture').strip()}.deb")
    depends = output("dpkg-deb", "--field", package, "Depends")
    assert all(library in depends for library in ("libuv1", "libusbmuxd"))

    machine.dpkg("--install", package)
    assert_serves_gdb(machine.root / "usr", tmp_path)
    assert (machine.root / "usr/share/man/man1/rspd.1.gz").exists()


ios_packages = pytest.mark.parametrize(
    ("architecture", "prefix"), [("iphoneos-arm", ""), ("iphoneos-arm64", "var/jb/")]
)


@packed
@ios_packages
def test_an_ios_package_loads_and_unloads_its_job(machine, architecture, prefix):
    package = packed_file(f"rspd_*_{architecture}.deb")
    token_path = machine.root / f"{prefix}etc/rspd/token"

    printed = machine.dpkg("--install", package)
    assert machine.take_calls()[-1] == f"load {prefix}{JOB}"
    token = assert_private_token(token_path, printed)
    assert f"cat /{prefix}etc/rspd/token" in printed and "rspd-link --token-file" in printed

    machine.dpkg("--install", package)
    calls = machine.take_calls()
    assert (calls[0], calls[-1]) == (f"unload {prefix}{JOB}", f"load {prefix}{JOB}")
    assert token_path.read_text() == token

    machine.dpkg("--remove", "rspd")
    assert machine.take_calls() == [f"unload {prefix}{JOB}"]
    machine.dpkg("--purge", "rspd")
    assert [name for name in files_under(machine.root) if not name.startswith("var/lib/dpkg/")] == []

    machine.dpkg("--install", package)
    assert token_path.read_text() != token


@packed
@ios_packages
def test_an_ios_package_holds_both_slices_signed_and_clean_scripts(tmp_path, architecture, prefix):
    package = packed_file(f"rspd_*_{architecture}.deb")
    tree = tmp_path / "tree"
    run("dpkg-deb", "--raw-extract", package, tree)
    assert all(name.startswith((prefix, "DEBIAN/")) for name in files_under(tree))
    assert all(" root/root " in line for line in output("dpkg-deb", "--contents", package).splitlines())
    run("shellcheck", *(tree / "DEBIAN" / script for script in ("postinst", "prerm", "postrm")))

    for cpu in ("arm64", "arm64e"):
        run("llvm-lipo-19", tree / f"{prefix}usr/bin/rspd", "-thin", cpu, "-output", tmp_path / cpu)
        entitlements = plistlib.loads(verified_blobs(tmp_path / cpu)[XML_SLOT])
        needed = ["task_for_pid-allow", "platform-application", "com.apple.private.cs.debugger"]
        needed += ["com.apple.private.set-exception-port", "com.apple.private.thread-set-state"]
        assert all(entitlements[key] is True for key in needed)
        assert "seatbelt-profiles" not in entitlements


@packed
@pytest.mark.parametrize("cpu", ["arm64", "x86_64"])
def test_a_macos_tarball_sets_up_and_removes_the_job(machine, tmp_path, cpu):
    run("tar", "-xf", packed_file(f"rspd-*-macos-{cpu}.tar.gz"), "-C", tmp_path)
    (unpacked,) = tmp_path.glob("rspd-*")
    service = unpacked / "bin/rspd-service"
    env = machine.env | {"DESTDIR": str(machine.root), "PATH": f"{service.parent}:{machine.env['PATH']}"}
    install, uninstall = block("install.md", "rspd-service install").lines
    run("shellcheck", service)

    printed = follow(install, tmp_path, env, machine.root)
    assert machine.take_calls()[-1] == f"load {JOB}"
    assert_private_token(machine.root / "etc/rspd/token", printed)
    assert "sudo cat /etc/rspd/token" in printed
    assert XML_SLOT in verified_blobs(machine.root / "Library/PrivilegedHelperTools/rspd")

    machine.refusal.touch()
    refused = subprocess.run([service, "install"], env=env, capture_output=True, text=True)
    assert refused.returncode == 1 and "launchd refused" in refused.stderr

    follow(uninstall, tmp_path, env, machine.root)
    assert machine.take_calls()[-1] == f"unload {JOB}"
    assert files_under(machine.root) == []


@packed
def test_the_formula_and_the_checksums_match_the_files():
    tarball = packed_file("rspd-*[0-9].[0-9].tar.gz")
    formula = (DIST / "rspd.rb").read_text()
    assert f'sha256 "{hashlib.sha256(tarball.read_bytes()).hexdigest()}"' in formula
    assert f'/{tarball.name}"' in formula
    assert len(run("sha256sum", "--check", "SHA256SUMS", cwd=DIST).splitlines()) == len(files_under(DIST)) - 1


@on_linux
@pytest.mark.parametrize("program", ["rspd", "rspd-link"])
def test_a_man_page_formats_cleanly_and_has_every_option_of_the_help(program):
    page = subprocess.run(
        ["groff", "-mdoc", "-ww", "-Tascii", "-P-cbou", "-rLL=500n", ROOT / f"docs/man/{program}.1"],
        capture_output=True,
        text=True,
    )
    assert (page.returncode, page.stderr) == (0, "")
    options = set(re.findall(r"--[a-z][a-z-]+", run(ROOT / "build" / program, "--help")))
    assert options and options <= set(re.findall(r"--[a-z][a-z-]+", page.stdout))
