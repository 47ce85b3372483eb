"""Reads a Markdown file: its headings, links and fenced blocks."""

import re
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*([^\s`]*)[^`]*$")
HEADING = re.compile(r"#{1,6}\s+(.*)")
LINK = re.compile(r'\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]:\s+(\S+)|\b(?:href|src)="([^"]+)"')


@dataclass
class Block:
    language: str
    heading: str  # the anchor of the nearest heading above
    line: int  # of its first line of code
    lines: list = field(default_factory=list)


class Page:
    def __init__(self, path):
        self.path = path
        self.name = path.relative_to(ROOT).as_posix()
        self.anchors = []
        self.blocks = []
        self.links = []  # (line, target, whether it is in a table's first column)
        self.open_fence = None
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            fence = FENCE.match(line)
            if self.open_fence:
                if fence and fence[1].startswith(self.open_fence) and not fence[2]:
                    self.open_fence = None
                else:
                    self.blocks[-1].lines.append(line)
            elif fence:
                self.open_fence = fence[1]
                self.blocks.append(Block(fence[2].lower(), self.anchors[-1] if self.anchors else "", number + 1))
            else:
                self._read_prose(number, line)

    def _read_prose(self, number, line):
        if heading := HEADING.match(line):
            self._add_anchor(heading[1])
        line = re.sub(r"(`+).*?\1", "code", line)
        for link in LINK.finditer(line):
            self.links.append((number, link[link.lastindex], line[0] == "|" and line.count("|", 0, link.start()) == 1))

    def _add_anchor(self, title):
        """As GitHub makes them."""
        words = re.sub(r"\]\([^)]*\)", "", title).strip().lower()
        anchor = plain = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
        repeats = 0
        while anchor in self.anchors:
            repeats += 1
            anchor = f"{plain}-{repeats}"
        self.anchors.append(anchor)


def all_pages():
    folders = ("bench", "docs", "examples", "tests")
    paths = [*ROOT.glob("*.md"), *(path for folder in folders for path in (ROOT / folder).rglob("*.md"))]
    return [Page(path) for path in sorted(paths)]
