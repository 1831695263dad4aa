"""The names that rspd finds in stripped Objective-C, beside those of the linker and of llvm-objdump."""

import json
import re
import subprocess

import pytest
from harness import ROOT, RSPD, downloaded
from harness.objc import objc_names, output_of
from harness.reports import symbolicate

NATIVE_SCRIPT = "tns-ios/package/framework/internal/NativeScript.framework/NativeScript"


def names_in_view(folder, binary):
    output_of("llvm-strip", "-x", binary, "-o", folder / "stripped")
    assert not objc_names(folder / "stripped")
    subprocess.run([RSPD, "elf-view", folder / "stripped", "-o", folder / "view"], check=True)
    return objc_names(folder / "view")


def link_kit(folder, cpu, *flags):
    kit = folder / "kit"
    source = ROOT / "tests/programs/objc_kit.m"
    subprocess.run([ROOT / "tests/xnu/cc", cpu, "-shared", *flags, source, "-o", kit], check=True)
    return kit


@pytest.mark.parametrize(
    ("cpu", "linking"),
    [
        ("arm64", "-no_fixup_chains"),
        ("arm64", "-fixup_chains,-objc_relative_method_lists,-objc_stubs_small"),
        ("x86_64", "-fixup_chains"),
        ("x86_64", "-no_fixup_chains"),
        ("armv7", "-no_objc_category_merging"),
    ],
)
def test_each_method_and_stub_gets_the_name_that_the_linker_gave_it(tmp_path, cpu, linking):
    kit = link_kit(tmp_path, cpu, f"-Wl,{linking}")
    expected = objc_names(kit)
    assert {"+[Root(Kit) shared]", "-[View(Colours) tint]", "-[Window setWidth:]"} <= set(expected.values())
    assert ("objc_msgSend$hide" in expected.values()) == (cpu != "armv7")
    assert names_in_view(tmp_path, kit) == expected


SYSTEM = "--- !tapi-tbd\ntbd-version: 4\ntargets: [arm64e-ios]\ninstall-name: /usr/lib/libSystem.B.dylib\n...\n"


@pytest.mark.parametrize("chains", ["-no_fixup_chains", "-fixup_chains"])
def test_signed_pointers_are_followed(tmp_path, chains):
    """Only Apple's linker knows arm64e, and this one makes no message stubs."""
    (tmp_path / "system.tbd").write_text(SYSTEM)
    source, kit = ROOT / "tests/programs/objc_kit.m", tmp_path / "kit"
    output_of("clang", "--target=arm64e-apple-ios15", "-U__LP64__", "-c", source, "-o", f"{kit}.o")
    linker = [
        downloaded("apple-tools/bin/arm64-apple-darwin20.0.0-ld"),
        "-arch",
        "arm64e",
        "-dylib",
        "-Z",
        "-w",
        chains,
    ]
    options = ["-platform_version", "ios", "15.0", "15.0", "-undefined", "dynamic_lookup", "-no_objc_category_merging"]
    subprocess.run([*linker, *options, tmp_path / "system.tbd", f"{kit}.o", "-o", kit], check=True)
    assert "+[Root(Kit) shared]" in objc_names(kit).values()
    assert names_in_view(tmp_path, kit) == objc_names(kit)


def listed_by_objdump(binary):
    """{address: (class, selector)}. It shows an implementation's address only if that has no symbol."""
    found, owner = {}, None
    listing = output_of("llvm-objdump", "--macho", "--objc-meta-data", binary)
    for name, selector, code in re.findall(
        r"^ {21}name \w+ (\S+)$|^\t\t {6}name \w+ (\S+)\n.*\n\t\t {7}imp (0x\w+)", listing, re.MULTILINE
    ):
        owner = name or owner
        if code and int(code, 16):  # a protocol's methods have none
            found[int(code, 16) & ~1] = (owner, selector)
    return found


def names_by_symbolicate(library, cpu, addresses):
    """From a report with a thread at each address."""
    image = {"path": str(library), "address": "0x0", "uuid": output_of("llvm-dwarfdump", "-u", library).split()[1]}
    frame = {"sp": "0x0", "symbol": None, "module": str(library), "method": "registers"}
    threads = [
        {"tid": address, "name": "", "end": "", "frames": [frame | {"pc": hex(address), "offset": address}]}
        for address in addresses
    ]
    report = json.dumps({"pid": 1, "arch": cpu, "threads": threads, "images": [image]})
    result = symbolicate("--json", "-", input=report)
    assert result.returncode == 0, result.stderr
    return {thread["tid"]: thread["frames"][0]["symbol"] for thread in json.loads(result.stdout)["threads"]}


@pytest.mark.parametrize("cpu", ["arm64", "armv7"])
def test_a_shipped_ios_framework_has_the_methods_that_llvm_objdump_lists(tmp_path, cpu):
    output_of("llvm-lipo", downloaded(NATIVE_SCRIPT), "-thin", cpu, "-output", tmp_path / "thin")
    output_of("llvm-strip", "-x", tmp_path / "thin", "-o", tmp_path / "stripped")
    expected = listed_by_objdump(tmp_path / "stripped")
    assert len(expected) > 50
    found = names_by_symbolicate(tmp_path / "stripped", cpu, expected)
    assert {address: tuple(name[2:-1].split()) for address, name in found.items()} == expected
    linked = objc_names(tmp_path / "thin")  # The linker has merged its categories into their classes.
    assert found == {address: re.sub(r"\(\w+\)", "", name) for address, name in linked.items() if name[-1] == "]"}


@pytest.mark.parametrize("command", [["elf-view", "-o", "/dev/null"], ["check-unwind"]])
def test_an_encrypted_file_is_refused(tmp_path, command):
    kit = link_kit(tmp_path, "arm64", "-Wl,-encryptable")
    image = bytearray(kit.read_bytes())
    image[image.index(bytes.fromhex("2c00000018000000")) + 16] = 1  # LC_ENCRYPTION_INFO_64's cryptid
    kit.write_bytes(image)
    result = subprocess.run([RSPD, *command, kit], capture_output=True, text=True)
    assert result.returncode == 2 and "encrypted" in result.stderr
