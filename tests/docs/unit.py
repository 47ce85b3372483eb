"""Puts the manual's C++ blocks into their contexts, and all of those into one translation unit."""

import re

from pages import ROOT

CONTEXTS = ROOT / "tests/docs/contexts"
LANGUAGES = {"cpp", "c++", "cxx", "hpp", "cuda", "cu"}

SLOT = re.compile(r"\s*// block: (\S+)(?: ([1-9]\d*))?\s*$")
NEEDS = re.compile(r"\s*// needs: (\S+)\s*$")
SYSTEM_INCLUDE = re.compile(r"\s*#\s*include\s*<")
OWN_FILE = re.compile(r'\s*#\s*(include\s*"|pragma once)')
LAUNCH = re.compile(r"([\w:]+)<<<(.*?)>>>")

# Each matches up to the brace that opens a template's body, and captures something that depends on its arguments.
FUNCTION_TEMPLATE = r"\btemplate\s*<\s*[\w:]+\s+(?P<type>\w+)[^{};]*\)[^{};()]*\{"
AUTO_PARAMETER = r"\bauto\s*&*\s*(?P<value>\w+)\s*(?:,[^(){};]*)?\)[^{};()]*\{"
TEMPLATE = re.compile(f"{FUNCTION_TEMPLATE}|{AUTO_PARAMETER}")

# A compiler checks little of a template until it is instantiated. So each gets a call of this, which then warns.
WITNESS = 'template <class T> struct Witness { [[deprecated("instantiated")]] static void call() {} };'
WITNESSED = re.compile(r"^(.+?:\d+):\d+: warning: .*deprecated: instantiated", re.MULTILINE)


def line_mark(name, line):
    return f'#line {line} "{name}"\n'


class Unit:
    """`available` names what a context may say that it needs."""

    def __init__(self, pages, available):
        self.faults = []
        self.skipped = []
        self.compiled = 0
        self.templates = set()  # as FILE:LINE
        self._available = available
        self._includes = []
        self._body = []
        for page in pages:
            self._add_page(page)
        for context in sorted({*CONTEXTS.iterdir()} - {self._context_of(page) for page in pages}):
            self.faults.append(f"{context.relative_to(ROOT)}: no page has this context")

    def text(self):
        return "".join([*self._includes, '#include "tests/docs/common.inc"\n', WITNESS, "\n", *self._body])

    def never_instantiated(self, diagnostics):
        return sorted(self.templates - set(WITNESSED.findall(diagnostics)))

    @staticmethod
    def _context_of(page):
        return CONTEXTS / (page.name.removeprefix("docs/").removesuffix(".md").replace("/", "-") + ".inc")

    def _add_page(self, page):
        blocks = [block for block in page.blocks if block.language in LANGUAGES]
        context = self._context_of(page)
        name = context.relative_to(ROOT).as_posix()
        covered = self._add_context(page, blocks, name) if context.exists() else set()
        for block in blocks:
            if block.line not in covered:
                place = [other for other in blocks if other.heading == block.heading].index(block) + 1
                slot = f"// block: {block.heading}" + (f" {place}" if place > 1 else "")
                self.faults.append(f'{page.name}:{block.line}: no context covers this block; put "{slot}" in {name}')

    def _add_context(self, page, blocks, name):
        """Returns the first lines of the blocks that the context has slots for."""
        compiled, left_out, missing = set(), {}, None
        lines = []  # (file, number, text)
        for number, text in enumerate((ROOT / name).read_text(encoding="utf-8").splitlines(), 1):
            if needs := NEEDS.match(text):
                missing = None if needs[1] in self._available else needs[1]
            elif slot := SLOT.match(text):
                under_heading = [block for block in blocks if block.heading == slot[1]]
                place = int(slot[2] or 1)
                if place > len(under_heading):
                    self.faults.append(f"{name}:{number}: {page.name} has no C++ block {place} under #{slot[1]}")
                    continue
                block = under_heading[place - 1]
                if missing:
                    left_out[block.line] = missing
                else:
                    compiled.add(block.line)
                    lines += [(page.name, line, code) for line, code in enumerate(block.lines, block.line)]
            elif not missing:
                lines.append((name, number, text))

        if left_out:
            lacking = " and ".join(sorted(set(left_out.values())))
            self.skipped.append(f"{len(left_out)} of the C++ blocks of {page.name}, for lack of {lacking}")
        self.compiled += len(compiled)
        self._add_code("page_" + re.sub(r"\W", "_", self._context_of(page).stem), lines)
        return compiled | set(left_out)

    def _add_code(self, namespace, lines):
        texts = []
        for file, number, text in lines:
            if SYSTEM_INCLUDE.match(text):
                self._includes.append(f"{line_mark(file, number)}{text}\n")
            is_code = not SYSTEM_INCLUDE.match(text) and not OWN_FILE.match(text)
            texts.append(LAUNCH.sub(r"chevrons(\1, \2)", text) if is_code else "")
        code = "\n".join(texts)

        def with_witness(match):
            file, number, _ = lines[code.count("\n", 0, match.end())]
            self.templates.add(f"{file}:{number}")
            dependent = match["type"] or f"decltype({match['value']})"
            return f"{match[0]} Witness<{dependent}>::call();"

        self._body.append(f"namespace {namespace} {{\n")
        for (file, number, _), text in zip(lines, TEMPLATE.sub(with_witness, code).split("\n")):
            self._body.append(f"{line_mark(file, number)}{text}\n")
        self._body.append("}\n")
