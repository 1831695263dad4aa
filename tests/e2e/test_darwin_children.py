"""XNU cannot stop a child at birth, so one runs on with its parent's breakpoints until rspd has found it."""

import re

import pytest
from harness import SEEDS

pytestmark = [pytest.mark.backends("mach"), pytest.mark.seeds]


@pytest.mark.parametrize("seed", range(max(SEEDS, 3)))
@pytest.mark.parametrize("parent", ["exit", "twice", "exec"])
def test_a_daemon_outlives_its_parent_and_rspd(backend, parent, seed):
    backend.env["XNU_SEED"] = seed
    client, _ = backend.client("daemonizer", parent)
    client.breakpoint("serve")

    while (stop := client.resume()).kind == "T":
        assert "swbreak" not in stop.fields
    client.close()

    assert client.server.wait() == 0
    client.server.stdout.expect("served\n")


def test_the_user_is_told_that_a_child_was_let_go_and_how_to_catch_one(backend):
    client, _ = backend.client("forker", "fork")

    client.resume()

    assert re.search("child.*undebugged.*--waitfor", client.output)


@pytest.mark.parametrize("command", [["restartable"], ["hot", "fork"]], ids=["cause", "effect"])
def test_the_end_of_a_child_does_not_interrupt_its_parents_wait(backend, command):
    client, _ = backend.client(*command)
    client.ok("QPassSignals:14")  # SIGCHLD

    assert client.resume().text.startswith("W00")
