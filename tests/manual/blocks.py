"""The manual's pages, and the blocks of code in them.

An indented block is shell commands, unless it is a message of Rukh's. Other output is fenced as
`text`. In a block that starts with `$ `, the other lines are what the commands print, and `...`
stands for any lines.
"""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = {
    str(page.relative_to(ROOT)): page.read_text()
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}
_BLOCK = re.compile(r"^```(\w*)\n((?s:.*?))^```|(?<=\n\n)((?: {4}.*\n)+)", re.MULTILINE)


class Block(NamedTuple):
    page: str
    language: str
    text: str


def _block(page, language, fenced, indented):
    if fenced:
        return Block(page, language, fenced)
    text = re.sub(r"(?m)^ {4}", "", indented)
    return Block(page, "text" if text.startswith("rukh: ") else "sh", text)


BLOCKS = [_block(page, *found) for page, text in PAGES.items() for found in _BLOCK.findall(text)]


def first(page, language):
    """The text of a page's first block in that language."""
    return next(each.text for each in BLOCKS if (each.page, each.language) == (page, language))
