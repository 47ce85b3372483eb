#!/usr/bin/env python3
"""Generates the names in docs/reference.md from the headers' doc comments, and checks its list of variables.

Usage: reference.py [--write]. Without --write, it fails if the page is out of date. It always fails if a public name has no
doc comment. Constructors, destructors, assignments, friends and specialisations are not listed.
"""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | ^\#(?:\\\n|[^\n])*
      | R"(\w*)\(.*?\)\1" | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'
      | \d[\w'.]* | \w+ | :: | -> | \S""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
STARTS_A_DECLARATION = re.compile(r"\w|~|\[|///|$")
CLOSERS = {"(": ")", "[": "]", "{": "}"}
NOT_FUNCTIONS = {"requires", "decltype", "alignas", "explicit"}


class Group(str):
    """A pair of brackets, such as "{}", and the tokens between them."""

    inside: list


@dataclass
class Surface:
    headers: dict = field(default_factory=dict)  # of each name
    docs: dict = field(default_factory=dict)  # of each name
    members: dict = field(default_factory=dict)  # of each name, as the keys of a dict, in order
    undocumented: list = field(default_factory=list)


def nested(tokens, closer=None):
    """Folds brackets into groups, and drops the preprocessor's lines and the comments that are not doc comments."""
    out = []
    for token in tokens:
        if token == closer:
            break
        if token in CLOSERS:
            out.append(Group(token + CLOSERS[token]))
            out[-1].inside = nested(tokens, CLOSERS[token])
        elif token.startswith("///") or not token.startswith(("//", "/*", "#")):
            out.append(token)
    return out


def declarations(tokens, is_public):
    """Yields the tokens of each public declaration in a scope, and the doc comment that covers it, if any."""
    own, doc, group = [], "", ""
    for token, after in zip(tokens, tokens[1:] + [""]):
        if token.startswith("///"):
            if "@}" in token:
                doc = group = ""
            elif not token.startswith("///<"):
                doc += token[3:] + "\n"
                group = doc if "@{" in token else group
            continue
        own.append(token)
        if own in (["public", ":"], ["protected", ":"], ["private", ":"]):
            is_public, own = own[0] != "private", []
        elif token == ";" or (token == "{}" and STARTS_A_DECLARATION.match(after)):
            if is_public:
                yield own, after[4:] if after.startswith("///<") and not doc else doc or group
            own, doc = [], ""


def head_of(declaration):
    """A declaration up to its name, without template arguments and attributes."""
    head, depth = [], 0
    for at, token in enumerate(declaration):
        if token == "operator":
            end = declaration.index("()", at + 2)
            spelled = "".join(declaration[at + 1 : end]).split("<")[0] or declaration[at + 1]
            return head + ["operator" + " " * spelled[0].isalpha() + spelled]
        depth += (token == "<") - (token == ">")
        if depth > 0 or token in (">", "[]") or (token == "()" and head[-1] in NOT_FUNCTIONS):
            continue
        if token in ("()", "{}", "=", ":", ";"):
            break
        head.append(token)
    return head


def read_scope(surface, header, tokens, scope=(), owner=None, is_public=True):
    for declaration, doc in declarations(tokens, is_public):
        head = head_of(declaration)
        body = next((token.inside for token in declaration if token == "{}"), None)
        kind = next((word for word in head if word in ("namespace", "enum", "class", "struct")), None)
        if kind == "namespace":
            if body and "detail" not in head:
                read_scope(surface, header, body, scope + tuple(word for word in head[1:] if word != "::"))
            continue
        is_defined_elsewhere = (kind and body is None) or (head[-2:-1] == ["::"] and head[0] != "using")
        is_specialisation = declaration[:3] == ["template", "<", ">"]
        has_no_body = declaration[-3:] in (["=", "default", ";"], ["=", "delete", ";"])
        if is_defined_elsewhere or is_specialisation or has_no_body or {"friend", "static_assert", "~", '"C"'} & set(head):
            continue
        name = head[-1]
        if head[-3:] == [name, "::", name]:  # inherited constructors
            continue
        full_name = "::".join(scope[1:] + (name,))
        if not doc:
            surface.undocumented.append(f"{header}: {full_name} has no doc comment")
        if owner and name not in (scope[-1], "operator="):
            surface.members[owner][name] = None
        if kind or not owner:
            surface.headers.setdefault(full_name, header)
            surface.docs.setdefault(full_name, doc)
            members = surface.members.setdefault(full_name, {})
            if kind == "enum":
                members.update((word, None) for before, word in pairs(body) if before == ",")
            elif kind:
                read_scope(surface, header, body, scope + (name,), full_name, kind == "struct")


def pairs(tokens):
    words = [token for token in tokens if not token.startswith("///")]
    return zip([","] + words, words)


def tokens_of(path):
    return [match[0] for match in TOKEN.finditer(path.read_text(encoding="utf-8"))]


def read_headers(folder):
    surface = Surface()
    for path in sorted(folder.rglob("*.hpp")):
        header = path.relative_to(folder)
        if "impl" not in header.parts:  # those define what other headers declare
            read_scope(surface, header.as_posix(), nested(iter(tokens_of(path))))
    return surface


def words_in_strings(*folders):
    """Every word in a string that could be a variable's name."""
    tokens = (token for folder in folders for path in folder.rglob("*.[chi]pp") for token in tokens_of(path))
    return set(re.findall(r"\b[A-Z]\w*[^\W_]\b", " ".join(token for token in tokens if token.startswith(('"', 'R"')))))


def first_sentence(doc):
    """Up to the first full stop, or to a colon that brings in an example."""
    paragraph = " ".join(re.sub(r"@name|@\{", "", doc.split("\n\n")[0]).split())
    return re.split(r"(?<=\.) |: (?=`)", paragraph)[0].rstrip(".:").replace("|", "\\|")


def names_section(surface):
    lines = ["<!-- Generated by tests/build/reference.py --write. Edit the headers' comments instead. -->"]
    folder = header = None
    for name, own_header in surface.headers.items():
        if folder != own_header.split("/")[0]:
            folder = own_header.split("/")[0]
            lines += ["", f"### {folder}/", "", "| Header | Name | What it is | Members |", "|---|---|---|---|"]
        shown = f" `{own_header}` " if own_header != header else " "
        header = own_header
        members = ", ".join(f"`{member}`" for member in surface.members[name])
        lines.append(f"|{shown}| `{name}` | {first_sentence(surface.docs[name])} | {members} |")
    return "\n".join(lines)


def main():
    if sys.argv[1:] not in ([], ["--write"]):
        sys.exit(__doc__)
    root = Path(__file__).resolve().parents[2]
    path = root / "docs/reference.md"
    page = path.read_text(encoding="utf-8")
    start, end = page.index("## Names\n"), page.index("## Environment variables\n")
    surface = read_headers(root / "include/lockstep")
    fresh = f"{page[:start]}## Names\n\n{names_section(surface)}\n\n{page[end:]}"

    problems = surface.undocumented
    if sys.argv[1:]:
        path.write_text(fresh, encoding="utf-8")
    elif page != fresh:
        problems.append("docs/reference.md is out of date; run tests/build/reference.py --write")

    words = words_in_strings(root / "include", root / "examples/launcher")
    listed = set(re.findall(r"`(.*?)`", " ".join(re.findall(r"^\| (`.*?) \|", page[end:], re.MULTILINE))))
    problems += [f"docs/reference.md lacks the variable {name}" for name in sorted(words - listed) if name.startswith("LOCKSTEP_")]
    problems += [f"docs/reference.md lists the variable {name}, which the code does not have" for name in sorted(listed - words)]
    if problems:
        sys.exit("\n".join(problems))
    print(f"the page has all {len(surface.headers)} names and {len(listed)} variables")


if __name__ == "__main__":
    main()
