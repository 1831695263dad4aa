"""What compilers make of tests/binaries/verify/shapes.c is followed in full, and gives no false finding."""

import pytest
from binaries.verify.checker import TRIPLES, link, report, run
from harness import ROOT

OPTIONS = ["-O0", "-O2", "-O2 -fno-omit-frame-pointer", "-Os -fomit-frame-pointer"]
GCC = {"x86_64-elf": "gcc", "arm64-elf": "aarch64-linux-gnu-gcc", "armv7-elf": "arm-linux-gnueabihf-gcc"}
EXTRAS = {
    "x86_64-elf": ["-O2 -fstack-clash-protection -fcf-protection"],
    "arm64-elf": ["-O2 -fstack-clash-protection -mbranch-protection=standard"],
    "armv7-elf": ["-O2 -marm", "-O0 -marm", "-O2 -mthumb", "-O2 -mthumb -g"],
    "arm64-macho": ["-Oz"],
    "arm64-pe": ["-Oz -mbranch-protection=pac-ret"],
}
BUILDS = [
    (target, compiler, options)
    for target in TRIPLES
    for compiler in ("clang", "gcc")
    for options in OPTIONS + EXTRAS.get(target, [])
    if compiler == "clang" or target in GCC
]


@pytest.mark.parametrize(("target", "compiler", "options"), BUILDS)
def test_compiled_code_is_clean(target, compiler, options, tmp_path):
    command = ["clang-19", f"--target={TRIPLES[target]}"] if compiler == "clang" else [GCC[target]]
    command += ["-fasynchronous-unwind-tables", "-funwind-tables", "-fno-stack-protector", *options.split()]
    if not target.endswith("pe"):
        command += ["-fPIC"]
    run(*command, "-c", ROOT / "tests/binaries/verify/shapes.c", "-o", tmp_path / "shapes.o")
    result = report(link(target, [tmp_path / "shapes.o"], tmp_path / "shapes.library"))

    assert result["functions"] >= 11
    assert result["findings"] == []
    assert [entry for entry in result["unchecked_functions"] if "OUTLINED_" not in entry["function"]] == []
