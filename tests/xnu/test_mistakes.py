"""Each case of mistakes/ makes a debugger's mistake on purpose, or probes a race, and checks what the kernel does.

recorded/ has what real kernels printed, and the model must print the same when it is set to that release. With
RSPD_MACHINE naming a Darwin machine, the cases run there instead, and RSPD_RECORD=1 writes down what they print.
"""

import os
import re
import signal
import subprocess
from dataclasses import dataclass, field

import pytest
from harness import BUILD, ROOT, programs, settings
from harness.machines import machine_named
from harness.process import Process

HERE = ROOT / "tests/xnu"
FILES = {
    case: path
    for path in sorted(HERE.glob("mistakes/*.c"))
    for case in re.findall(r"^CASE\((\w+)\)", path.read_text(), re.M)
}
SEEDS = range(int(os.environ.get("RSPD_SEEDS", "2")))
MACHINE = machine_named(settings.MACHINE)
FAULT = 86
XNU_OF_DARWIN = {20: 7195, 21: 8019, 24: 11417, 25: 12377}


@dataclass
class Setup:
    """What a case needs of the model, and what the model says of it afterwards."""

    status: int = 0
    says: tuple = ()
    env: dict = field(default_factory=dict)
    is_race: bool = False


HARDENED = {"XNU_TARGET": "hardened"}
RACE = Setup(is_race=True)
SETUPS = {
    "attach_uses_up": Setup(FAULT, ("resumed the task of pid 501, which was not suspended",)),
    "detach_uses_up": Setup(FAULT, ("left with task suspend count 1",), {"XNU_DRAIN": "0"}),
    "without_a_reply": Setup(FAULT, ("an exception was never answered",)),
    "a_malformed_reply": Setup(FAULT, ("a reply to an exception has id 2405",)),
    "leaked_rights": Setup(FAULT, ("1 reference(s) to a thread", "leaked a thread list", "result of mach_vm_read")),
    "a_name_released_twice": Setup(FAULT, ("released a right that it does not hold",)),
    "waiting_for_the_exit": Setup(FAULT, ("deadlock: nothing can end this wait in waitpid",)),
    "task_debug_state": Setup(FAULT, ("left with a task debug state", "left with the debugger's exception port")),
    "exiting_without_a_detach": Setup(FAULT, ("pid 501 is still traced, so the kernel kills it",)),
    "stops_and_exec_are_not_exits": Setup(FAULT, ("pid 501 was not reaped",)),
    "an_arm64_debugger": Setup(env={"XNU_TARGET": "arm64e"}),
    "an_unsigned_pc": Setup(env={"XNU_TARGET": "arm64e", "XNU_DEBUGGER": "arm64e"}),
    "dropping_the_flags": Setup(env={"XNU_DEBUGGER": "arm64e"}),
    "a_hardened_target_guards_its_exception": Setup(
        -signal.SIGKILL, ("EXC_GUARD",), HARDENED | {"XNU_WITHHOLD": "set-exception-port"}
    ),
    "a_hardened_target_guards_its_registers": Setup(
        -signal.SIGKILL, ("allowed during an exception", "EXC_GUARD"), HARDENED | {"XNU_WITHHOLD": "thread-set-state"}
    ),
    "a_process_that_denies_attach": Setup(-signal.SIGSEGV),
    "a_clean_detach": Setup(says=("pid 501 exited with status 7",), env={"XNU_DRAIN": "60"}),
    "without_developer_mode": Setup(env={"XNU_WITHHOLD": "developer-mode"}),
    "an_exception_can_come_after": RACE,
    "a_thread_appears": RACE,
    "several_signal_exceptions": RACE,
    "a_thread_that_is_just_parking": RACE,
    "a_core_may_keep": Setup(says=("a step stood still: yes",), is_race=True),
    "a_step_may_hide": Setup(says=("is a hit: yes",)),
    "a_queue_that_watches": Setup(says=("readable when empty: no",)),
}


def setup_of(case):
    return next((setup for prefix, setup in SETUPS.items() if case.startswith(prefix)), Setup())


def cpu_of(case):
    return "armv7" if case.startswith("armv7") else "x86_64" if FILES[case].stem == "x86_64" else "arm64"


def runs_on_real(cpu, path):
    return path.stem not in {"model_only", "arm64", "x86_64"} - {cpu}


def transcript(status, output):
    return output + (f"the debugger was killed by signal {-status}\n" if status < 0 else "")


def read_record(path):
    """A case's name stands at the margin, and what it printed is indented below."""
    blocks = re.findall(r"^(\w+)\n((?: .*\n)*)", path.read_text(), re.M)
    return {case: re.sub(r"(?m)^ +", "", lines) for case, lines in blocks}


RECORDS = {path.stem: read_record(path) for path in sorted(HERE.glob("recorded/*.txt"))}


def run_on_model(guest, folder, case, cpu, **env):
    command = [BUILD / "xnu-mistakes", case, guest("puppet", cpu, "-O1")]
    env = setup_of(case).env | {"XNU_CPU": cpu} | {name: str(value) for name, value in env.items()}
    return subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, timeout=120)


if MACHINE.os != "darwin":

    @pytest.mark.parametrize("case", FILES)
    def test_the_model_shows_the_consequence(guest, case, tmp_path):
        setup = setup_of(case)
        for seed in SEEDS:
            result = run_on_model(guest, tmp_path, case, cpu_of(case), XNU_SEED=seed + setup.is_race)
            output = result.stdout + result.stderr
            assert result.returncode == setup.status, f"seed {seed}: {output}"
            assert all(words in output for words in setup.says), output

    @pytest.mark.parametrize(("record", "case"), [(name, case) for name in RECORDS for case in RECORDS[name]])
    def test_the_model_prints_what_the_real_kernel_did(guest, record, case, tmp_path):
        darwin, cpu = re.fullmatch(r"darwin-(\d+).*-(\w+)", record).groups()

        result = run_on_model(guest, tmp_path, case, cpu, XNU_SEED=1, XNU_KERNEL=XNU_OF_DARWIN[int(darwin)])

        assert transcript(result.returncode, result.stdout) == RECORDS[record][case], result.stderr

    @pytest.mark.parametrize("record", RECORDS)
    def test_every_case_that_a_real_kernel_can_run_is_on_record(record):
        cpu = record.rpartition("-")[2]

        assert set(RECORDS[record]) == {case for case, path in FILES.items() if runs_on_real(cpu, path)}

else:

    def run_on_machine(*args):
        sources = [path for path in sorted(set(FILES.values())) if runs_on_real(MACHINE.cpu, path)]
        stamp = f"-DSOURCES_CHANGED={max(path.stat().st_mtime_ns for path in HERE.glob('[mp]*/*.[ch]'))}"
        flags = (stamp, *(f"-include{path}" for path in sources))
        bench = programs.build(MACHINE.toolchain, MACHINE.folder, HERE / "mistakes/bench.c", flags=flags)
        puppet = programs.build(MACHINE.toolchain, MACHINE.folder, HERE / "programs/puppet.c", "-O1", (stamp,))
        with Process([MACHINE.put(bench.path), *args, MACHINE.put(puppet.path)], start=MACHINE.start) as process:
            return transcript(process.wait(), process.stdout.all())

    @pytest.fixture(scope="module")
    def record():
        version = run_on_machine("version").strip()
        name = f"darwin-{re.search(r'Version ([0-9.]+)', version)[1]}-{MACHINE.cpu}"
        cases = RECORDS.setdefault(name, {})
        yield cases
        if os.environ.get("RSPD_RECORD") == "1":
            kept = (case for case in FILES if case in cases and runs_on_real(MACHINE.cpu, FILES[case]))
            blocks = (f"{case}\n" + re.sub(r"(?m)^(?=.)", "    ", cases[case]) for case in kept)
            (HERE / f"recorded/{name}.txt").write_text(f"# {version}\n" + "".join(blocks))

    @pytest.mark.parametrize("case", [case for case, path in FILES.items() if runs_on_real(MACHINE.cpu, path)])
    def test_the_real_kernel_shows_the_consequence(record, case):
        printed = run_on_machine(case)
        if os.environ.get("RSPD_RECORD") == "1":
            record[case] = printed

        assert printed.endswith("holds\n" if setup_of(case).status >= 0 else f"signal {-setup_of(case).status}\n")
        assert printed == record.get(case, printed)
