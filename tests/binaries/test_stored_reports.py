"""`rspd symbolicate` on the reports that the first release stored, and on files that are not reports."""

import json
from pathlib import Path

import pytest
from harness.reports import symbolicate

RELEASED = Path(__file__).parent / "released_reports"
SAMPLE = (RELEASED / "darwin-threads.json").read_text()


def without_source(report):
    for thread in report["threads"]:
        for frame in thread["frames"]:
            del frame["source"]
    return report


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.json")), ids=lambda path: path.stem)
def test_a_released_report_comes_back_whole(path):
    result = symbolicate("--json", path)
    report, stored = without_source(json.loads(result.stdout)), json.loads(path.read_text())
    assert (result.returncode, report) == (0, stored)
    assert symbolicate("--json", "-", input=result.stdout).stdout == result.stdout


def test_its_text_is_what_the_release_printed():
    assert symbolicate(RELEASED / "darwin-threads.json").stdout == (RELEASED / "darwin-threads.txt").read_text()


def test_a_report_that_was_saved_again_is_the_same(tmp_path):
    text = json.dumps(dict(reversed(json.loads(SAMPLE).items())), indent="\t").replace("/", "\\/")
    (tmp_path / "report").write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    assert symbolicate(tmp_path / "report").stdout == (RELEASED / "darwin-threads.txt").read_text()


def edited(old, new):
    assert old in SAMPLE
    return SAMPLE.replace(old, new, 1).encode()


BAD_FILES = {
    "it is empty": b" \n",
    "cut short": SAMPLE[: len(SAMPLE) // 2].encode(),
    "saved as UTF-16": SAMPLE.encode("utf-16"),
    "line 1 is not JSON": (RELEASED / "darwin-threads.txt").read_bytes(),
    "line 2 is not JSON": (SAMPLE + "and more\n").encode(),
    "broken at line 1": edited(',"threads"', '"threads"'),
    "nested at most": b'{"a":' * 100_000,
    '"threads" is missing': b'{"app_name": "Other", "pid": 3}',
    'threads[0]: frames[0]: "pc" is not a hex string': edited('"frames":[{"pc":"0x', '"frames":[{"pc":"'),
    '"pid" is given twice': edited('"pid"', '"pid":1,"pid"'),
    '"signal" is missing': edited('"signal":', '"sig":'),
    '"uuid" is not an id': edited('"uuid":"', '"uuid":"x'),
    "no image of the report is /other": edited('"module":"', '"module":"/other'),
    'no method is called "guess"': edited('"registers"}', '"guess"}'),
    '"name" is not a string': edited('"doomed"', '"a\\u0000b"'),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_anything_else_gets_a_clear_error(tmp_path, message):
    (tmp_path / "report").write_bytes(BAD_FILES[message])
    result = symbolicate(tmp_path / "report")
    assert (result.returncode, result.stdout, message in result.stderr) == (2, "", True), result.stderr


def test_its_text_stays_text_in_a_terminal():
    hostile = SAMPLE.replace("doomed", "\\u001b[2J").replace('"x0"', '"\\u0007"').replace("SIGSEGV", "\\r")
    text = symbolicate("-", input=hostile).stdout
    assert "\\x1b[2J" in text and text.replace("\n", "").isprintable()
