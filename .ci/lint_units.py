#!/usr/bin/env python3
"""Usage: lint_units.py BUILD OUTPUT PATTERN, from the repository's root.

Writes OUTPUT/compile_commands.json for clang-tidy, and prints its files, slowest first and each ended by a NUL.
Files that BUILD compiles as one are linted as one, since the time goes into the headers that they share.
Only groups with a file whose path matches PATTERN are kept.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

INCLUDE = re.compile(r'^#include ["<](.+)[">]', re.MULTILINE)
# The analyzer spends its default of 75,000 steps a function on the combinations of a test case's loops and branches.
TEST_BUDGET = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=15000"]


def sources_of(entry):
    file = Path(entry["file"])
    if file.parent.name != "Unity":
        return [file]
    return [Path(name) for name in INCLUDE.findall(file.read_text())]


def groups_of(entries):
    """Yields each source once, in groups with a command for each. The .cu files come as the tests build them, as C++."""
    seen = set()
    for entry in entries:
        sources = [source for source in sources_of(entry) if source not in seen]
        seen.update(sources)
        # The analyzer passes over an included .cu file.
        yield from (([source], entry) for source in sources if source.suffix != ".cpp")
        if together := [source for source in sources if source.suffix == ".cpp"]:
            yield together, entry


def main_file(sources, output, number):
    if len(sources) == 1:
        return sources[0]
    # The analyzer looks into included .cpp files only from a file with this in its name.
    merged = output / f"UnifiedSource{number}.cpp"
    merged.write_text("".join(f'#include "{source}"\n' for source in sources))
    return merged


def weight(sources):
    """The bytes of this project's code that `sources` reach, as a guess at their time."""
    reached, waiting = set(), list(sources)
    while waiting:
        file = waiting.pop().resolve()
        if file not in reached and file.is_file():
            reached.add(file)
            folders = (file.parent, Path("include"), Path("tests"), Path("bench"))
            waiting += (folder / name for name in INCLUDE.findall(file.read_text()) for folder in folders)
    return sum(file.stat().st_size for file in reached)


def main(build, output, pattern):
    groups = groups_of(json.loads((build / "compile_commands.json").read_text()))
    groups = [group for group in groups if any(re.search(pattern, os.path.relpath(source)) for source in group[0])]
    groups.sort(key=lambda group: weight(group[0]), reverse=True)
    commands = []
    for number, (sources, entry) in enumerate(groups):
        file = str(main_file(sources, output, number))
        arguments = [file if word == entry["file"] else word for word in shlex.split(entry["command"])]
        if file not in arguments:
            sys.exit(f"{entry['file']} is not in its own command")
        if file.endswith(".cu") and file != entry["file"]:
            arguments[1:1] = ["-x", "c++"]
        if all(source.is_relative_to(Path("tests").resolve()) for source in sources):
            arguments += TEST_BUDGET
        commands.append({"directory": entry["directory"], "file": file, "arguments": arguments})
    (output / "compile_commands.json").write_text(json.dumps(commands, indent=1))

    linted = {source.resolve() for sources, *_ in groups for source in sources}
    # The tests build a rewritten copy of a file that launches kernels with <<< >>>.
    copies = {source.stem for source in linted if source.is_relative_to(build)}
    for file in map(Path, subprocess.check_output(["git", "ls-files", "*.cpp", "*.cu"], text=True).splitlines()):
        if re.search(pattern, str(file)) and file.resolve() not in linted and not (file.suffix == ".cu" and file.stem in copies):
            print(f"SKIPPED: clang-tidy on {file}, which this machine does not build", file=sys.stderr)
    print("\0".join(command["file"] for command in commands), end="")


if __name__ == "__main__":
    # OUTPUT keeps its links, so that clang-tidy finds .clang-tidy above the merged files.
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).absolute(), sys.argv[3])
