"""`rspd doctor` passes where debugging works, and names the cause where it does not."""

import re

import pytest

COMMON = ["code patching", "stepping", "watchpoint slots", "signed pointers", "image list", "clean detach"]


def doctor(backend, **env):
    """(status, {check: (verdict, text)})"""
    status, out, _ = backend.run("doctor", env=env)
    assert re.match(r"rspd \d+\.\d+\.\d+ on \w+ \d", out)
    lines = re.findall(r"^(ok|note|FAILED|-) +([\w ]+): (.+)$", out, re.MULTILINE)
    return status, {name: (verdict, text) for verdict, name, text in lines}


def failures(checks):
    return {name: text for name, (verdict, text) in checks.items() if verdict == "FAILED"}


def test_every_check_passes(backend):
    status, checks = doctor(backend)

    own = ["entitlements", "task port", "exception delivery"] if backend.is_mach else ["ptrace", "stop delivery"]
    assert {name: checks[name][0] for name in own + COMMON} == dict.fromkeys(own + COMMON, "ok")
    assert status == 0


@pytest.mark.backends("model-arm64")
@pytest.mark.parametrize(
    ("system", "key"), [("macos", "com.apple.security.cs.debugger"), ("ios", "task_for_pid-allow")]
)
def test_a_missing_entitlement_is_named_with_the_command_that_adds_it(backend, system, key):
    status, checks = doctor(backend, XNU_OS=system, XNU_WITHHOLD="debugger,root")

    failed = failures(checks)
    assert status == 1 and list(failed) == ["entitlements", "task port"]
    assert key in failed["task port"] and re.search(f"{key}.*(codesign|ldid)", failed["entitlements"])
    assert {checks[name][0] for name in COMMON} == {"-"}


@pytest.mark.backends("model-arm64")
def test_developer_mode_is_named(backend):
    status, checks = doctor(backend, XNU_OS="ios", XNU_WITHHOLD="developer-mode")

    failed = failures(checks)
    assert status == 1 and list(failed) == ["stepping", "watchpoint slots"]
    assert all("Developer Mode is off" in text for text in failed.values())


@pytest.mark.backends("model-arm64")
@pytest.mark.parametrize("key", ["set-exception-port", "thread-set-state"])
def test_a_private_entitlement_matters_only_for_hardened_programs(backend, key):
    status, checks = doctor(backend, XNU_WITHHOLD=key)
    assert status == 0 and checks["hardened programs"][0] == "note" and key in checks["hardened programs"][1]

    status, checks = doctor(backend, XNU_WITHHOLD=key, XNU_TARGET="hardened,one-exception-port")
    assert status == 1 and failures(checks) and all(key in text for text in failures(checks).values())


@pytest.mark.backends("model-arm64")
def test_signed_thread_state_is_exercised(backend):
    status, checks = doctor(backend, XNU_DEBUGGER="arm64e", XNU_TARGET="arm64e")

    assert status == 0 and "of an arm64e process" in checks["signed pointers"][1]


@pytest.mark.backends("native")
def test_an_unknown_option_gets_the_usage(backend):
    status, _, err = backend.run("doctor", "--bogus")

    assert status == 2 and "Usage: rspd doctor" in err
