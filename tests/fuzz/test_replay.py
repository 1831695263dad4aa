"""Runs each fuzz target once over its seeds and over every input that ever made it fail. `make fuzzers` builds them."""

import os
import subprocess
import sys

import pytest
from harness import ROOT

from scripts.fuzz import LIMITS, covered_files, starting_inputs, target_names


@pytest.mark.skipif(sys.platform != "linux", reason="the fuzz targets are built on Linux")
@pytest.mark.parametrize("name", target_names())
def test_seeds_and_past_findings_pass(name, tmp_path):
    assert covered_files(name), f"tests/fuzz/{name}.c needs a `Covers:` comment that names its parser"
    command = [ROOT / "build/fuzz" / name, *LIMITS, "-runs=0", f"-artifact_prefix={tmp_path}/"]
    result = subprocess.run(
        [*command, *starting_inputs(name, tmp_path / "seeds")],
        cwd=ROOT,
        env=os.environ | {"LLVM_PROFILE_FILE": str(tmp_path / "profile")},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
