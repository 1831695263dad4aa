import subprocess

import pytest
from harness import ROOT, TOOLS

HERE = ROOT / "tests/xnu"


@pytest.fixture(scope="session")
def guest(tmp_path_factory):
    """Builds one of programs/ for the model, once for each set of flags."""
    folder = tmp_path_factory.mktemp("guests")
    built = {}

    def build(name, cpu, *flags):
        key = (name, cpu, flags)
        if cpu == "armv7" and not (TOOLS / "apple-tools").exists():
            pytest.skip("armv7 needs Apple's linker, which `make test` fetches")
        if key not in built:
            output = folder / f"{name}-{len(built)}"
            subprocess.run([HERE / "cc", cpu, "-o", output, HERE / f"programs/{name}.c", *flags], check=True)
            built[key] = output
        return built[key]

    return build
