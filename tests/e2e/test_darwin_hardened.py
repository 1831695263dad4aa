"""Apps with macOS 26's Enhanced Security, which kill a debugger that asks for exceptions in the usual form."""

import json

import pytest

pytestmark = [pytest.mark.backends("model-arm64"), pytest.mark.seeds]

TOKENS = pytest.mark.parametrize("withheld", ["", "tokens"], ids=["tokens", "no-tokens"])


def harden(backend, withheld="", traits="enhanced-security"):
    withheld = f"set-exception-port,thread-set-state,{withheld}"
    backend.env.update(XNU_KERNEL=12377, XNU_TARGET=traits, XNU_WITHHOLD=withheld)


def test_a_debugger_stops_and_steps_in_an_arm64e_app_and_leaves_it_unharmed(backend, debugger):
    harden(backend, "tokens", "enhanced-security,arm64e")
    service = debugger.attach("service", 3)
    number = debugger.break_at("handle")
    debugger.go()
    service.send("4")

    stop = debugger.wait()
    assert stop.function == "handle" and debugger.value("n") == 4
    debugger.delete(number)
    assert debugger.next().line == stop.line + 1
    debugger.detach()

    service.stdout.expect("answer 16\n")
    assert service.finish() == 0


def test_a_thread_that_is_new_to_rspd_is_found_by_its_id(backend):
    harden(backend, "tokens")
    client, first = backend.client("threads", 3)

    assert client.run_to("hit").thread != first
    assert client.resume().text.startswith("W00")


@TOKENS
@pytest.mark.parametrize("seed", range(4))
def test_a_forked_child_does_not_die_of_its_parents_breakpoint(backend, withheld, seed):
    harden(backend, withheld)
    backend.env["XNU_SEED"] = seed
    client, _ = backend.client("forker", "fork")
    client.ok("QPassSignals:14")  # SIGCHLD
    client.breakpoint("in_child")

    assert client.resume().text.startswith("W05")


@TOKENS
def test_an_exec_is_followed(backend, withheld):
    harden(backend, withheld)
    client, _ = backend.client("become", backend.build("calls"), dialect="lldb")

    assert client.resume().fields["reason"] == "exec"
    assert client.resume().text.startswith("W2a")


def test_a_new_image_that_is_out_of_reach_runs_on(backend):
    harden(backend)
    backend.env["XNU_EXEC"] = "restricted"
    client, _ = backend.client("become", backend.build("calls"), dialect="lldb")
    client.server.may_crash = True  # Nothing can take rspd's port out of that image, which the model counts as a fault.

    client.resume()

    client.server.stderr.find("cannot be debugged after its exec")
    client.server.report.expect("exited with status 42")


def test_a_backtrace_needs_no_private_entitlement(backend):
    harden(backend, traits="enhanced-security,arm64e")
    service = backend.service("service", 2)

    server = backend.start("backtrace", "--json", service.pid)

    threads = json.loads(server.stdout.expect(r"(?s)\{.*\}\n")[0])["threads"]
    assert len(threads) == 2 and "main" in [frame["symbol"] for frame in threads[0]["frames"]]
    service.ask("3", "answer 9\n")


@pytest.mark.parametrize(
    ("program", "traits", "cause"),
    [("service", ["one-exception-port"], "only-one-exception-port"), ("mach_handler", [], "could not give back")],
)
def test_what_cannot_be_done_safely_is_refused_with_the_cause(backend, program, traits, cause):
    harden(backend)
    service = backend.service(program, traits=traits)
    client = backend.connect(backend.serve(), "lldb")

    reply = client.request(f"vAttach;{service.pid:x}")

    assert cause in bytes.fromhex(reply.partition(";")[2]).decode()
    assert service.finish() == 0
