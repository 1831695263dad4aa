"""Prints what make must build for RSPD_MACHINE."""

from ..settings import MACHINE, ROOT
from . import machine_named
from .guest import Guest

machine = machine_named(MACHINE)
for name in ["rspd", "agent", *["init"] * isinstance(machine, Guest)]:
    print((machine.toolchain.binaries / name).relative_to(ROOT))
