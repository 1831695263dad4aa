"""What `make darwin` gives, and the property lists that go with it."""

import plistlib
import re

import pytest
from harness import ROOT
from macho_signature import DER_SLOT, XML_SLOT, der_entitlements, output, verified_blobs

DARWIN = ROOT / "build/darwin"

built = pytest.mark.skipif(not (DARWIN / "ios-universal/rspd").exists(), reason="needs `make darwin`")


def launchd_file(name):
    return plistlib.loads((ROOT / "launchd" / name).read_bytes())


def libraries(path):
    return set(re.findall(r"^\t(\S+)", output("llvm-objdump-19", "--macho", "--dylibs-used", path), re.MULTILINE))


@built
@pytest.mark.parametrize(
    ("name", "header", "platform"),
    [
        ("macos-arm64", r"ARM64 +ALL +0x00 +EXECUTE", "macos"),
        ("macos-x86_64", r"X86_64 +ALL +\S+ +EXECUTE", "macos"),
        ("ios-arm64", r"ARM64 +ALL +0x00 +EXECUTE", "ios"),
        ("ios-arm64e", r"ARM64 +E +(LIB64|PAC00) +EXECUTE", "ios"),  # two names for the ABI's version bit
    ],
)
def test_each_slice_is_signed_with_its_entitlements_and_needs_only_the_system(name, header, platform):
    program = DARWIN / name / "rspd"
    commands = output("llvm-objdump-19", "--macho", "--private-headers", program)
    assert re.search(header + ".* PIE", commands)
    assert re.search(rf"platform {platform}\n", commands)
    assert libraries(program) <= {"/usr/lib/libSystem.B.dylib", "/usr/lib/libz.1.dylib"}

    blobs = verified_blobs(program)
    entitlements = launchd_file(f"{platform}.entitlements")
    assert plistlib.loads(blobs[XML_SLOT]) == entitlements
    if platform == "ios":
        assert der_entitlements(blobs[DER_SLOT]) == entitlements


@built
def test_the_arm64e_slice_signs_return_addresses_and_function_pointers():
    code = output("llvm-objdump-19", "-d", "--disassemble-symbols=_control_pump,_uv_run", DARWIN / "ios-arm64e/rspd")
    assert "pacibsp" in code and "blraaz" in code
    assert not re.search(r"\tblr\t", code)


@built
@pytest.mark.parametrize("name", ["macos-arm64", "macos-x86_64"])
def test_the_link_for_macos_is_signed_without_entitlements(name):
    program = DARWIN / name / "rspd-link"
    assert XML_SLOT not in verified_blobs(program)
    assert "@rpath/libusbmuxd-2.0.dylib" in libraries(program)


def test_plain_make_on_a_mac_links_the_mach_backend_and_signs_it(tmp_path):
    plan = output("make", "--dry-run", "HOST_OS=Darwin", f"BUILD={tmp_path}", cwd=ROOT)
    assert "server/target/mach/" in plan and "server/target/linux/" not in plan
    assert re.search(rf"^codesign .*--entitlements launchd/macos.entitlements {tmp_path}/rspd$", plan, re.MULTILINE)


def test_macos_entitlements_have_nothing_that_gets_a_self_signed_binary_killed():
    entitlements = launchd_file("macos.entitlements")
    assert entitlements["com.apple.security.cs.debugger"] is True
    assert not [key for key in entitlements if key.startswith("com.apple.private.")]


@pytest.mark.parametrize("name", ["macos", "ios-rootful", "ios-rootless"])
def test_every_job_listens_on_loopback_and_demands_the_token(name):
    job = launchd_file(f"{name}.plist")
    arguments = job["ProgramArguments"]
    options = dict(zip(arguments[1::2], arguments[2::2], strict=True))

    assert options.keys() == {"--launchd", "--token-file"}
    assert list(job["Sockets"]) == [options["--launchd"]]
    assert job["Sockets"][options["--launchd"]]["SockNodeName"] == "127.0.0.1"
    assert "inetdCompatibility" not in job
    assert ("JetsamProperties" in job) == name.startswith("ios")
    for path in (arguments[0], options["--token-file"], job["StandardErrorPath"]):
        assert path.startswith("/var/jb/") == (name == "ios-rootless")
