"""Each case of mistakes/ makes a debugger's mistake on purpose and checks what the kernel does about it.

A case checks most consequences itself. This file checks those that show only after it: how the debugger ended, and the
model's report. docs/model.md lists the mistakes.
"""

import os
import re
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
PROGRAM = HERE.parents[1] / "build/xnu-mistakes"
CASES = sorted(re.findall(r"^CASE\((\w+)\)", "".join(p.read_text() for p in HERE.glob("mistakes/*.c")), re.M))
SEEDS = range(int(os.environ.get("RSPD_SEEDS", "2")))
FAULT = 86


@dataclass
class Setup:
    status: int = 0
    says: tuple = ()
    env: dict = field(default_factory=dict)
    cpu: str = "arm64"
    needs_seed: bool = False


HARDENED = {"XNU_TARGET": "hardened"}
SETUPS = {
    "m2_attach_uses": Setup(FAULT, ("resumed the task of pid 501, which was not suspended",)),
    "m2_detach_uses": Setup(FAULT, ("left with task suspend count 1",), {"XNU_DRAIN": "0"}),
    "m6_without_a_reply": Setup(FAULT, ("an exception was never answered",)),
    "m6_a_malformed": Setup(FAULT, ("a reply to an exception has id 2405",)),
    "m8_leaks": Setup(FAULT, ("1 reference(s) to a thread", "leaked a thread list", "result of mach_vm_read")),
    "m8_a_name": Setup(FAULT, ("released a right that it does not hold",)),
    "m9_an_exception_can_come": Setup(needs_seed=True),
    "m11_waiting": Setup(FAULT, ("deadlock: nothing can end this wait in waitpid",)),
    "m12_task_debug": Setup(FAULT, ("left with a task debug state", "left with the debugger's exception port")),
    "m12_exiting": Setup(FAULT, ("pid 501 is still traced, so the kernel kills it",)),
    "m13_": Setup(FAULT, ("pid 501 was not reaped",)),
    "m15_an_arm64_debugger": Setup(env={"XNU_TARGET": "arm64e"}),
    "m15_an_unsigned": Setup(env={"XNU_TARGET": "arm64e", "XNU_DEBUGGER": "arm64e"}),
    "m15_dropping": Setup(env={"XNU_DEBUGGER": "arm64e"}),
    "m16_a_continue": Setup(needs_seed=True),
    "m17_x86": Setup(cpu="x86_64"),
    "m23_a_hardened_target_guards_its_exception": Setup(
        -signal.SIGKILL, ("EXC_GUARD",), HARDENED | {"XNU_WITHHOLD": "set-exception-port"}
    ),
    "m23_a_hardened_target_guards_its_registers": Setup(
        -signal.SIGKILL, ("allowed during an exception", "EXC_GUARD"), HARDENED | {"XNU_WITHHOLD": "thread-set-state"}
    ),
    "m23_a_process": Setup(-signal.SIGSEGV, env={"XNU_TARGET": "deny-attach"}),
    "m24_a_thread_appears": Setup(needs_seed=True),
    "a_clean_detach": Setup(says=("pid 501 exited with status 7",), env={"XNU_DRAIN": "60"}),
    "without_developer_mode": Setup(env={"XNU_WITHHOLD": "developer-mode"}),
    "armv7_": Setup(cpu="armv7"),
}


@pytest.mark.parametrize("case", CASES)
def test_case(guest, case, tmp_path):
    setup = next((setup for prefix, setup in SETUPS.items() if case.startswith(prefix)), Setup())
    puppet = guest("puppet", setup.cpu, "-O1")
    for seed in SEEDS:
        result = subprocess.run(
            [PROGRAM, case, puppet],
            env=setup.env | {"XNU_SEED": str(seed + setup.needs_seed)},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        assert result.returncode == setup.status, f"seed {seed}: {result.stdout}"
        for words in setup.says:
            assert words in result.stdout


def test_every_mistake_has_a_case():
    assert {int(case[1:].split("_")[0]) for case in CASES if re.match(r"m\d", case)} == set(range(1, 25))
