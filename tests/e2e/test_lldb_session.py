"""What a user of lldb-server takes for granted. RSPD_PEERS=1 checks the expectations against lldb-server."""

import errno
import re

import pytest
from harness import Relay, frame, tool
from harness.raw import is_error, pairs

both_lldbs = pytest.mark.clients("lldb", "lldb21")


@both_lldbs
@pytest.mark.backends("linux")
def test_thread_local_variables_can_be_printed(debugger):
    debugger.launch("thread_locals", until="ready")
    assert debugger.value("own") == 1234
    assert debugger.value("*((int *(*)(void))__errno_location)()") == errno.EINVAL


@pytest.mark.parametrize("before", [16, 400, 2000])
@pytest.mark.heavy
def test_a_large_read_of_the_stack_shows_a_write(lldb, before):
    lldb.launch("thread_locals", until="ready")
    numbers = lldb.value("(unsigned long)numbers")
    lldb.command("thread list")
    assert lldb.read(numbers - before, before + 1600)[before] == 0x42

    lldb.write(numbers, b"\x17")

    assert lldb.read(numbers - before, before + 1600)[before] == 0x17
    assert lldb.read(numbers, 1) == b"\x17"


@both_lldbs
@pytest.mark.backends("linux", "model-x86_64")
@pytest.mark.needs("host")
def test_x86_registers_have_their_parts_and_names_when_lldb_has_no_file(backend, debugger):
    server = backend.attach(backend.service("service"))
    server.program = None
    debugger.connect(server)
    debugger.set_register("r9", 0x1122334455667788)
    rbx = debugger.register("rbx")
    debugger.set_register("rbx", 0x0102030405060708)

    parts = {name: debugger.register(name) for name in ("r9d", "r9w", "r9l", "ebx", "bx", "bl", "bh")}

    assert list(parts.values()) == [0x55667788, 0x7788, 0x88, 0x05060708, 0x0708, 0x08, 0x07]
    assert debugger.register("rflags") == debugger.register("eflags") == debugger.register("flags") != 0
    debugger.set_register("rbx", rbx)


@pytest.mark.heavy
@pytest.mark.parametrize("has_file", [True, False])
def test_a_batch_of_commands_goes_on_after_an_attach(backend, has_file):
    service = backend.service("service")
    server = backend.serve()
    create = f"script target = lldb.debugger.CreateTarget('{service.program if has_file else ''}')"
    connect = f"script target.ConnectRemote(lldb.debugger.GetListener(), 'connect://127.0.0.1:{server.port}', "
    connect += "'gdb-remote', lldb.SBError())"
    # ConnectRemote returns before lldb has heard of it, and until then an attach would kill the connection.
    settle = "script exec('while target.process.state != lldb.eStateConnected: pass')"
    commands = [create, connect, settle, f"process attach -p {service.pid}", "process status"]
    commands += ["script print(6 * 7)", "detach"]

    lldb = backend.spawn(tool("lldb"), "-x", "-b", *(word for command in commands for word in ("-o", command)))

    assert re.search(rf"process status\nProcess {service.pid} stopped.*\n42\n", lldb.stdout.all(), re.DOTALL)


@pytest.mark.backends("linux")
@pytest.mark.needs("host")
def test_a_program_that_ld_so_was_told_to_run_hits_its_breakpoints(backend, lldb):
    program = backend.build("calls")
    loader = re.search(r"/\S+/ld-linux\S+", backend.spawn("ldd", program).stdout.all())[0]
    lldb.connect(backend.serve("--", loader, program), loader)

    assert lldb.run_to("inner").function == "inner"
    assert lldb.backtrace() == ["inner", "outer", "main"]


def test_qregisterinfo_gives_the_layout_of_the_registers(backend):
    client, thread = backend.client("calls", dialect="lldb")
    everything = client.request(f"g;thread:{thread};")
    described = []
    while not is_error(reply := client.request(f"qRegisterInfo{len(described):x}")):
        described.append(pairs(reply))

    assert {fields["name"]: number for number, fields in enumerate(described)} == client.registers
    assert {"pc", "sp", "fp", "flags"} <= {fields.get("generic") for fields in described}
    for number, fields in enumerate(described):
        start = 2 * int(fields["offset"])
        if "container-regs" not in fields:
            value = everything[start : start + int(fields["bitsize"]) // 4]
            assert client.request(f"p{number:x};thread:{thread};") == value


@pytest.mark.heavy
def test_a_signal_that_the_user_sends_to_a_running_program_is_reported(backend, lldb):
    lldb.attach("service")
    lldb.command("process handle SIGUSR1 --stop true --pass false")
    lldb.go()
    lldb.relay.await_request(rb"c$|vCont;c")

    assert lldb.run("process signal SIGUSR1").signal == "SIGUSR1"


@pytest.mark.backends("native")
def test_the_first_packet_without_acknowledgements_needs_no_checksum(backend):
    client = backend.connect(backend.serve(), None)
    client.ok("QStartNoAckMode")
    client.acks = False

    client.write(b"$qEcho:1#00")

    assert client.receive() == "qEcho:1"


class WithoutXml(Relay):
    """LLVM's builds for Windows have no XML parser. An lldb that is offered no description does as they do."""

    def rewrite(self, data):
        offer = re.search(rb"\$(PacketSize[^#]*)#..", data)
        return (
            data.replace(offer[0], frame(offer[1].replace(b";qXfer:features:read+", b"").decode())) if offer else data
        )


@pytest.mark.backends("native", "model-arm64")
def test_an_lldb_without_xml_unwinds_and_calls(backend, lldb):
    server = backend.launch("calls")
    server.port = backend.own(WithoutXml(server.port)).port
    lldb.connect(server)

    lldb.run_to("inner")

    assert b"qRegisterInfo0" in lldb.wire().requests
    assert lldb.backtrace() == ["inner", "outer", "main"]
    assert lldb.value("add(20, 3)") == 23


@pytest.mark.backends("linux")
@pytest.mark.parametrize(("features", "is_lldb"), [("", True), (":multiprocess+;qRelocInsn+", False)])
def test_in_lldb_servers_place_a_client_is_lldb_unless_it_is_gdb(backend, features, is_lldb):
    server = backend.start("gdbserver", "127.0.0.1:0", backend.build("calls"), "--once").listening()
    client = backend.connect(server, None)

    assert client.request("?").startswith("T13"), "SIGSTOP has Linux's number"
    offered = client.request("qSupported" + features)

    assert ("native-signals+" in offered, "QCatchSyscalls+" in offered) == (is_lldb, not is_lldb)
    assert ("reason:signal;" in client.request("?")) == is_lldb
    client.close()
    assert server.wait() == 0, "the option after the program was not taken"
