"""The names of Objective-C methods, as LLVM's tools list them."""

import re
import subprocess

from .settings import tool


def output_of(name, *arguments):
    return subprocess.check_output([tool(name), *arguments], text=True)


def objc_names(path):
    """The methods and message stubs that llvm-nm finds in a Mach-O or an ELF view, by address."""
    listing = output_of("llvm-nm", "--quiet", path)
    symbols = re.findall(r"^(\w+) [tTs] _?([-+]\[.*\]|objc_msgSend\$.*)$", listing, re.MULTILINE)
    return {int(address, 16): name for address, name in symbols}
