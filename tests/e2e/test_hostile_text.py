"""Names that come from the program stay text in XML, JSON, packets, logs and terminals."""

import json
import os
import re
import xml.etree.ElementTree as ElementTree

import pytest

pytestmark = pytest.mark.heavy

PRINTABLE = ['<a b="c">&\'', "};$#*:\\,é"]
CONTROLS = os.fsdecode(b"\x1b[2J\r\n\x07\xc2\x9b\xff")
FOR_TERMINALS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@pytest.mark.parametrize("name", PRINTABLE, ids=["markup", "protocol"])
def test_a_thread_name_reaches_the_user_intact(debugger, name):
    debugger.launch("named", name, until="done")

    assert [thread.name for thread in debugger.threads()] == [name]
    assert debugger.resume().status == 0


def test_control_bytes_in_a_thread_name(backend):
    log = backend.folder / "log"
    client, _ = backend.client("named", CONTROLS, until="done", options=["--log", log, "--log-packets"])

    assert len(ElementTree.fromstring(client.transfer("threads"))) == 1
    assert len(client.json("jThreadsInfo")) == 1
    assert not FOR_TERMINALS.search(client.monitor("bt all")[1])
    client.server.stop()
    assert not FOR_TERMINALS.search(backend.machine.read(log).decode() + client.server.stderr.text)


def test_a_library_with_markup_in_its_path(backend, debugger):
    folder = backend.folder / '<a b="c">&};$#* é'
    folder.mkdir()
    plugin = backend.build("plugin", shared=True)
    debugger.launch("loader", plugin.copy(folder / plugin.path.name))

    assert debugger.run_to("plugin_entry").function == "plugin_entry"
    assert debugger.resume().status == 17


def test_control_bytes_in_a_programs_path(backend):
    program = backend.build("fault").copy(backend.folder / CONTROLS)

    _, as_text, complaints = backend.run("crash", "--", program)
    assert "main" in as_text + complaints and not FOR_TERMINALS.search(as_text + complaints)

    report = backend.folder / "report.json"
    backend.run("crash", "--json", "--output", report, "--", program)
    assert any("\x1b[2J" in image["path"] for image in json.loads(backend.machine.read(report))["images"])

    status, _, complaints = backend.run("127.0.0.1:0", f"{program}-absent")
    assert status != 0 and not FOR_TERMINALS.search(complaints)
