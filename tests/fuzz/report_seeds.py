"""The reports that the first release stored, and one with the members that came later."""

import json
import shutil
import sys
from pathlib import Path

from harness import ROOT

folder = Path(sys.argv[1])
for path in (ROOT / "tests/binaries/released_reports").glob("*.json"):
    shutil.copy(path, folder)
report = json.loads((folder / "darwin-threads.json").read_text())
report["threads"][0]["frames"][0]["source"] = 2 * [{"function": "f", "file": None, "line": 3}]
(folder / "later").write_text(json.dumps({**report, "core": "c", "first_signal_name": "SIGBUS", "groups": [[1]]}))
