"""gdb's `info os`, beside what gdb itself reads on the same machine."""

import re
import socket

import pytest
from harness import tool

pytestmark = [pytest.mark.backends("linux"), pytest.mark.needs("host")]


def words_of(table):
    return [line.split() for line in table.splitlines()]


def test_each_table_has_the_columns_and_lasting_rows_of_native_gdb(backend, gdb):
    service = gdb.attach("service", 3)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        tables = {"processes": service.pid, "procgroups": service.pid, "files": service.pid, "threads": service.pid}
        tables |= {"sockets": port}
        script = (word for name in tables for word in ("-ex", f"info os {name}", "-ex", "echo ====\\n"))
        native = backend.spawn(tool("gdb"), "-nx", "-batch", *script).stdout.all().split("====\n")
        ours = [gdb.command(f"info os {name}") for name in tables]

    for key, theirs, table in zip(tables.values(), native, ours, strict=False):
        rows = [sorted(row for row in words_of(text) if str(key) in row[:3]) for text in (theirs, table)]
        assert rows[0] and rows[1] == rows[0]
        assert words_of(table)[0] == words_of(theirs)[0]
    assert len(re.findall(r"^\w+ +Listing of all", gdb.command("info os"), re.MULTILINE)) == 10
