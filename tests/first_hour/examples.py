"""The code blocks of the README and the docs."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "CONTRIBUTING.md"]


class Block(NamedTuple):
    language: str
    code: str

    @property
    def is_run(self):
        return self.language in ("sh", "python") and not self.code.startswith("# Needs a")


def blocks(page):
    return [Block(*match) for match in re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)]
