"""An exec that its SIGTRAP does not announce, because the signal is blocked or the kernel has reset our ports."""

import pytest

pytestmark = [pytest.mark.backends("model"), pytest.mark.heavy]

MH_EXECUTE = 2
WITHOUT_ROOT = {"XNU_WITHHOLD": "root"}


def about_to_exec(backend, *args):
    client, _ = backend.client("become", *args, dialect="lldb")
    return client


def executable(client):
    images = client.json("jGetLoadedDynamicLibrariesInfos", {"fetch_all_solibs": True})["images"]
    (path,) = (image["pathname"] for image in images if image["mach_header"]["filetype"] == MH_EXECUTE)
    return path


@pytest.mark.seeds
@pytest.mark.parametrize(
    "policy",
    [{}, {"XNU_EXEC": "resets-ports", **WITHOUT_ROOT}, {"XNU_EXEC": "restricted"}],
    ids=["ports-kept", "ports-reset", "task-port-refused"],
)
def test_an_exec_with_every_signal_blocked_is_followed(backend, policy):
    backend.env.update(policy)
    successor = backend.build("service")
    client = about_to_exec(backend, "--masked", successor)

    stop = client.resume()

    assert stop.fields["reason"] == "exec" and client.threads() == [stop.thread]
    assert executable(client) == str(successor)
    client.send("vCont;c")
    client.server.send("3")
    client.server.stdout.expect("answer 9\n")
    assert client.interrupt().thread == stop.thread
    client.server.close_input()
    assert client.resume().text.startswith("W00")


@pytest.mark.backends("model-arm64", "model-x86_64")
@pytest.mark.parametrize("trait", ["restricted", "hardened,one-exception-port"])
def test_an_image_that_is_out_of_reach_is_let_go(backend, trait):
    backend.env.update(XNU_EXEC=f"resets-ports,{trait}", XNU_WITHHOLD="root,set-exception-port")
    client = about_to_exec(backend, "--masked", backend.build("service"))

    assert client.resume().kind == "W"

    client.server.stderr.find("cannot be debugged after its exec")
    client.server.send("3")
    client.server.stdout.expect("answer 9\n")


def test_a_death_by_the_trap_of_an_exec_is_explained(backend):
    backend.env.update(XNU_EXEC="resets-ports,restricted", **WITHOUT_ROOT)
    client = about_to_exec(backend, backend.build("calls"))

    assert client.resume().text.startswith("X05")

    client.server.stderr.find("exec.*run rspd as root")


def test_root_keeps_its_ports_across_an_exec_that_resets_them(backend):
    backend.env["XNU_EXEC"] = "resets-ports"
    client = about_to_exec(backend, backend.build("calls"))

    assert client.resume().fields["reason"] == "exec"
    assert client.resume().text.startswith("W2a")
