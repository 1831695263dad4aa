"""The blocks of commands and output in the README, the manual, the man pages and --help."""

import functools
import re
import subprocess
import textwrap
from dataclasses import dataclass

from .settings import BUILD, ROOT


@dataclass(frozen=True)
class Block:
    source: str
    text: str

    @property
    def lines(self):
        """Without their comments."""
        return list(filter(None, (line.partition(" #")[0].strip() for line in self.text.splitlines())))

    @property
    def typed(self):
        """What is typed at a debugger's prompt."""
        return re.findall(r"(?m)^(?:\((?:gdb|lldb)\)|>) (.*)", self.text)

    @property
    def variants(self):
        """Itself, and then with each line replaced by what its comment offers after "or:"."""
        offers = re.finditer(r"(?m)^.* #.*\bor(?:, in \w+)?: (.*)", self.text)
        return [self, *(Block(self.source, self.text.replace(offer[0], offer[1])) for offer in offers)]


@functools.cache
def blocks():
    found = []
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        texts = re.findall(r"(?ms)^```\w*\n(.*?)^```|(?<=\n\n)((?: {4}[^\n]*\n)+)", page.read_text())
        found += [Block(page.name, fenced or textwrap.dedent(indented)) for fenced, indented in texts]
    for page in sorted(ROOT.glob("docs/man/*")):
        found += [Block(page.name, text) for text in re.findall(r"(?s)\.Bd -literal.*?\n(.*?)\.Ed", page.read_text())]
    for name in ("rspd", "rspd-link"):
        usage = subprocess.check_output([BUILD / name, "--help"], text=True)
        found.append(Block(f"{name} --help", usage.split("Examples:")[1]))
    return found


def block(source, words):
    """The one block there that has these words. test_recipes.py looks for the calls, so give both as literals."""
    (found,) = (each for each in blocks() if each.source == source and words in each.text)
    return found
