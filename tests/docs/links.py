"""Every relative link and anchor leads somewhere, and the README's table has every page."""

import re
from urllib.parse import unquote

from pages import ROOT, all_pages


def faults():
    pages = {page.path: page for page in all_pages()}
    for page in pages.values():
        if page.open_fence:
            yield f"{page.name}:{page.blocks[-1].line - 1}: this block is never closed"
        for line, target, _ in page.links:
            if re.match(r"[a-z][a-z0-9+.-]*:", target):
                continue
            file, _, anchor = unquote(target).partition("#")
            path = (page.path.parent / file).resolve() if file else page.path
            if not path.exists() or not path.is_relative_to(ROOT):
                yield f"{page.name}:{line}: the link to {target} leads to no file of the project"
            elif anchor and path in pages and anchor not in pages[path].anchors:
                yield f"{page.name}:{line}: {pages[path].name} has no heading #{anchor}"

    listed = {target for _, target, starts_row in pages[ROOT / "README.md"].links if starts_row}
    for page in pages.values():
        if page.path.parent == ROOT / "docs" and page.name not in listed:
            yield f"README.md: the table of pages has no row for {page.name}"
