"""The editor configurations of docs/ides.md, read from that page and used as they stand."""

import json
import shlex

import pytest
from harness import Dap, tool
from harness.linking import tcp_link
from harness.manual import block

pytestmark = pytest.mark.heavy


def fill_in(backend, recipe, program, server):
    text = recipe.text.replace("remote-linux", backend.platform)
    text = text.replace("1234", str(server.port))
    for path in ("${workspaceFolder}/app", "/path/on/device/app"):
        text = text.replace(path, str(program))
    return text


def serve_platform(backend):
    """lldb connects for each session to the port that rspd names, which only a link makes right on every machine."""
    return tcp_link(backend, backend.start("--working-dir", backend.folder, "127.0.0.1:0").listening())


def start_session(dap, configuration, program, marker):
    """What an editor sends, up to the first hit of a breakpoint on a line."""
    dap.request("initialize", adapterID=configuration["type"], linesStartAt1=True, pathFormat="path")
    start = dap.send(configuration["request"], configuration)
    dap.event("initialized")
    set_breakpoints(dap, program, [program.line(marker)])
    dap.request("configurationDone")
    dap.response(start)


def set_breakpoints(dap, program, lines):
    dap.request("setBreakpoints", source={"path": str(program.source)}, breakpoints=[{"line": line} for line in lines])


def await_breakpoint(dap):
    while (stop := dap.event("stopped"))["reason"] != "breakpoint":
        if stop.get("description") in ("signal SIGSTOP", "trace"):  # the first stop on Linux, and on Darwin
            continue  # lldb-dap 21 shows the stop that it connected at, and resumes by itself
        assert stop["reason"] in ("attach", "entry"), stop
        dap.request("continue", threadId=stop["threadId"])
    return stop["threadId"]


def inspect_step_and_pause(dap, service, announces_running):
    """The program is `service 2`, and has been asked for the square of 6."""
    program = service.program
    thread = await_breakpoint(dap)
    assert len(dap.request("threads")["threads"]) == 2

    frames = dap.request("stackTrace", threadId=thread)["stackFrames"]
    assert (frames[0]["name"], frames[0]["line"]) == ("reply", program.line("answer"))
    assert frames[1]["name"] == "main"
    variables = {
        variable["name"]: variable["value"]
        for scope in dap.request("scopes", frameId=frames[0]["id"])["scopes"]
        if scope["name"] in ("Locals", "Arguments")
        for variable in dap.request("variables", variablesReference=scope["variablesReference"])["variables"]
    }
    assert variables["answer"] == "36"

    set_breakpoints(dap, program, [])
    dap.request("next", threadId=thread)
    assert dap.event("stopped")["reason"] == "step"
    assert dap.request("stackTrace", threadId=thread)["stackFrames"][0]["line"] != program.line("answer")

    dap.forget_events("continued")
    dap.request("continue", threadId=thread)
    if announces_running:  # lldb-dap drops a pause that comes before it has noticed
        dap.event("continued")
    service.stdout.expect("answer 36\n")
    dap.request("pause", threadId=thread)
    dap.event("stopped")
    assert len(dap.request("threads")["threads"]) == 2


def adapter(backend, name):
    backend.peer = "gdbserver" if name == "gdb" else "lldb-server"
    argv = [tool("gdb18"), "-nx", "-i=dap"] if name == "gdb" else [tool(name)]
    return backend.own(Dap(argv))


def attach_session(backend, name, recipe):
    dap = adapter(backend, name)
    service = backend.service("service", 2)
    server = backend.attach(service) if 'connect",' in recipe.text else serve_platform(backend)
    configuration = json.loads(fill_in(backend, recipe, service.program, server))
    if "pid" in configuration:
        configuration["pid"] = service.pid

    start_session(dap, configuration, service.program, "answer")
    service.send("6")
    inspect_step_and_pause(dap, service, announces_running=name != "gdb")
    dap.request("disconnect", terminateDebuggee=False)

    service.ask("7", "answer 49\n")
    assert service.finish() == 0


@pytest.mark.parametrize("name", ["lldb-dap", "lldb-dap21"])
@pytest.mark.seeds
def test_lldb_dap_connects(backend, name):
    attach_session(backend, name, block("ides.md", "lldb: connect"))


@pytest.mark.parametrize("name", ["lldb-dap", "lldb-dap21"])
@pytest.mark.backends("native")
def test_lldb_dap_attaches(backend, name):
    attach_session(backend, name, block("ides.md", "lldb: attach"))


def test_codelldbs_commands(backend, lldb):
    program = backend.build("calls")
    configuration = json.loads(fill_in(backend, block("ides.md", "CodeLLDB: launch"), program, serve_platform(backend)))

    for command in [*configuration["initCommands"], f"target create {configuration['program']}"]:
        lldb.command(command)

    assert lldb.run("process launch").status == 42


@pytest.mark.backends("linux")
@pytest.mark.needs("x86_64")
def test_gdbs_dap_attaches(backend):
    attach_session(backend, "gdb", block("ides.md", "gdb: connect"))


@pytest.mark.parametrize("name", ["lldb-dap", "lldb-dap21"])
def test_lldb_dap_launches(backend, name):
    program = backend.build("calls")
    dap = adapter(backend, name)
    configuration = json.loads(fill_in(backend, block("ides.md", "lldb: launch"), program, serve_platform(backend)))

    run_to_a_line_and_exit(dap, configuration, program)

    while "status 42" not in dap.event("output")["output"]:
        pass


@pytest.mark.backends("linux")
@pytest.mark.needs("x86_64")
def test_gdbs_dap_launches(backend):
    program = backend.build("calls")
    server = backend.serve()
    command = fill_in(backend, block("ides.md", "gdb -i=dap"), program, server)
    dap = backend.own(Dap([tool("gdb18"), "-nx", *shlex.split(command)[1:]]))

    run_to_a_line_and_exit(dap, json.loads(fill_in(backend, block("ides.md", "gdb: launch"), program, server)), program)

    server.stdout.expect("status 42\n")


def run_to_a_line_and_exit(dap, configuration, program):
    start_session(dap, configuration, program, "after inner")
    thread = await_breakpoint(dap)
    assert dap.request("stackTrace", threadId=thread)["stackFrames"][0]["line"] == program.line("after inner")
    dap.request("continue", threadId=thread)
    assert dap.event("exited")["exitCode"] == 42


@pytest.mark.parametrize(
    "script", [block("ides.md", "MI: connect"), block("ides.md", "MI: launch")], ids=["connect", "launch"]
)
def test_gdbs_machine_interface(backend, gdb, script):
    program = backend.build("calls")
    server = backend.launch(program) if "MI: connect" in script.text else backend.serve()

    for command in fill_in(backend, script, program, server).splitlines()[1:]:
        gdb.mi(command)

    while gdb.wait().function != "main":
        pass
    assert gdb.step().function == "outer"
    assert gdb.mi("-stack-list-variables --all-values")["variables"][0] == {"name": "n", "arg": "1", "value": "5"}
    assert gdb.resume().status == 42
