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
MAIN = re.compile(r"^int main\(", re.MULTILINE)

# Targets that are linted as one too, by their first files. Each alone would spend most of its time on the strategies.
ALLIANCES = (
    r"/strategies\.cu$|/(single_file_trainer|mpi/on_doubles)\.cpp$",
    r"/(support/job|(all_reduce|checkpoint)_bench/main|(link|cluster|reproducible)_bench/worker|hello_all_reduce"
    r"|recommender|(fashion_mnist|gpt)/main|fashion_mnist/gradient_sum|common/strategies|consumer/main)\.cpp$",
    r"/tests/(train|roles)/",
    r"/tests/mpi/|/mpi_bench/",
)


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


def allied(groups):
    """Merges the groups of each alliance, and adds their include folders and macros to the first one's command."""
    merged = {}
    for number, (sources, entry) in enumerate(groups):
        key = next((pattern for pattern in ALLIANCES if re.search(pattern, str(sources[0]))), number)
        words = shlex.split(entry["command"])
        all_sources, first, arguments = merged.setdefault(key, ([], entry, words))
        all_sources += sources
        if first is not entry:
            arguments += [word for word in words if word.startswith(("-I", "-D"))]
            arguments += [f"-isystem{after}" for word, after in zip(words, words[1:]) if word == "-isystem"]
    return list(merged.values())


def inclusion(source, output, name):
    """The lines that bring `source` into a merged file. With a `name`, its `main` steps aside for those of the others."""
    text = source.read_text()
    if source.suffix == ".cu":  # the analyzer passes over an included file of that name
        copy = output / source.resolve().relative_to(Path.cwd()).with_suffix(".cpp")  # in folders that the header filter takes
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(f'#line 1 "{source}"\n' + located(source, text))
        source = copy
    line = f'#include "{source}"\n'
    if not name or not MAIN.search(text):
        return line
    if re.search(r"^namespace \w", text, re.MULTILINE):
        return f"#define main main_of_{name}\n{line}#undef main\n"
    headers = "".join(f"{match[0]}\n" for match in INCLUDE.finditer(located(source, text)))
    return f"{headers}namespace {name} {{\n{line}}}\n"


def located(source, text):
    """`text`, with whole paths for the headers beside `source`."""
    def whole(match):
        beside = source.parent / match[1]
        return f'#include "{beside}"' if beside.is_file() else match[0]
    return INCLUDE.sub(whole, text)


def main_file(sources, output, number):
    if len(sources) == 1:
        return sources[0]
    # The analyzer looks into included .cpp files only from a file with this in its name.
    merged = output / f"UnifiedSource{number}.cpp"
    rivals = sum(bool(MAIN.search(source.read_text())) for source in sources) > 1
    names = (f"unit_{number}_{place}" if rivals else None for place in range(len(sources)))
    merged.write_text("".join(inclusion(source, output, name) for source, name in zip(sources, names)))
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
    groups = allied(groups_of(json.loads((build / "compile_commands.json").read_text())))
    groups = [group for group in groups if any(re.search(pattern, os.path.relpath(source)) for source in group[0])]
    groups.sort(key=lambda group: weight(group[0]), reverse=True)
    commands = []
    for number, (sources, entry, words) in enumerate(groups):
        file = str(main_file(sources, output, number))
        arguments = [file if word == entry["file"] else word for word in words]
        if file not in arguments:
            sys.exit(f"{entry['file']} is not in its own command")
        if file.endswith(".cu") and file != entry["file"]:
            arguments[1:1] = ["-x", "c++"]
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
