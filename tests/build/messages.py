#!/usr/bin/env python3
"""Every message that docs/troubleshooting.md quotes in its left column is one that the code has."""

import re
import sys
from pathlib import Path

root = Path(__file__).resolve().parents[2]
files = [path for folder in ("include", "examples/launcher") for path in (root / folder).rglob("*.[chi]pp")]
source = "".join(path.read_text() for path in files)
source = re.sub(r'",?\s+"', "", source)  # a long message is several literals
cells = re.findall(r"^\| (`.*?) \|", (root / "docs/troubleshooting.md").read_text(), re.MULTILINE)
quoted = [words for cell in cells for words in re.findall(r"`(.*?)`", cell)]
stale = [words for words in quoted if words not in source]
if stale or not quoted:
    sys.exit(f"docs/troubleshooting.md quotes what the code does not say: {stale}")
print(f"{len(quoted)} messages are as the page quotes them")
