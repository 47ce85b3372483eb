#!/usr/bin/env python3
"""Checks the manual's links, and that its C++ compiles. docs/dev/contributing.md describes the contexts.

Usage: check.py COMPILER FLAG... [--with NAME]...

`--with NAME` takes in the blocks whose context says `// needs: NAME`. CMakeLists.txt has the flags.
"""

import os
import subprocess
import sys

import links
from pages import ROOT, all_pages
from unit import Unit


def parse(arguments):
    """Returns the compiler's command, and the names after `--with`."""
    if not arguments or arguments[0].startswith("-") or arguments[-1] == "--with":
        sys.exit(__doc__)
    flags, available = [], set()
    rest = iter(arguments[1:])
    for argument in rest:
        if argument == "--with":
            available.add(next(rest))
        else:
            flags.append(argument)
    return [arguments[0], *flags], available


def compile_faults(command, unit):
    def run(*more):
        return subprocess.run([*command, *more, "-x", "c++", "-"], input=unit.text(), cwd=ROOT, encoding="utf-8",
                              errors="replace", stderr=subprocess.PIPE, env={**os.environ, "LC_ALL": "C"}, check=False)

    result = run()
    if result.returncode != 0:
        # Once more, or the errors would be lost among the witnesses' warnings.
        return [run("-Wno-deprecated-declarations").stderr + "the manual's C++ does not compile"]
    return [f"{place}: this template is never instantiated, so it is not checked; call it in the page's context"
            for place in unit.never_instantiated(result.stderr)]


def main():
    command, available = parse(sys.argv[1:])
    unit = Unit(all_pages(), available)
    for note in unit.skipped:
        print(f"SKIPPED: {note}")
    faults = [*links.faults(), *unit.faults, *compile_faults(command, unit)]
    if faults:
        sys.exit("\n".join(faults))
    print(f"{unit.compiled} blocks compile, and all links resolve")


if __name__ == "__main__":
    main()
