#!/usr/bin/env python3
"""docs/reference.md lists exactly the public names and LOCKSTEP_* variables, and each name has a doc comment.

A row of the page is `| header | name | what it is | members |`, and an empty header is that of the row above.
Constructors, destructors, assignments, friends and specialisations are not listed. Usage: reference.py [ROOT]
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
    members: dict = field(default_factory=dict)  # of each name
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
    """Yields the tokens of each public declaration in a scope, and whether a doc comment covers it."""
    own, has_doc, in_group = [], False, False
    for token, after in zip(tokens, tokens[1:] + [""]):
        if token.startswith("///"):
            in_group = "@{" in token or (in_group and "@}" not in token)
            has_doc = not token.startswith("///<") and "@}" not in token
            continue
        own.append(token)
        if own in (["public", ":"], ["protected", ":"], ["private", ":"]):
            is_public, own = own[0] != "private", []
        elif token == ";" or (token == "{}" and STARTS_A_DECLARATION.match(after)):
            if is_public:
                yield own, has_doc or in_group or after.startswith("///<")
            own, has_doc = [], False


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
    for declaration, has_doc in declarations(tokens, is_public):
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
        if is_defined_elsewhere or is_specialisation or has_no_body or {"friend", "static_assert"} & set(head):
            continue
        name = head[-1]
        if head[-3:] == [name, "::", name]:  # inherited constructors
            continue
        full_name = "::".join(scope[1:] + (name,))
        if not has_doc:
            surface.undocumented.append(f"{header}: {full_name} has no doc comment")
        if owner and name not in (scope[-1], "operator="):
            surface.members[owner].add(name)
        if kind or not owner:
            surface.headers[full_name] = header
            members = surface.members.setdefault(full_name, set())
            if kind == "enum":
                members.update(word for before, word in pairs(body) if before == ",")
            elif kind:
                read_scope(surface, header, body, scope + (name,), full_name, kind == "struct")


def pairs(tokens):
    words = [token for token in tokens if not token.startswith("///")]
    return zip([","] + words, words)


def facts(headers, members, variables):
    return (
        {f"{name} in {header}" for name, header in headers.items()}
        | {f"the member {name}::{member}" for name in members for member in members[name]}
        | {f"the variable {name}" for name in variables if name.startswith("LOCKSTEP_")}
    )


def read_headers(folder):
    """The public surface, and every word in a string that could be a variable's name."""
    surface, words = Surface(), set()
    for path in sorted(folder.rglob("*.hpp")):
        tokens = [match[0] for match in TOKEN.finditer(path.read_text(encoding="utf-8"))]
        read_scope(surface, path.relative_to(folder).as_posix(), nested(iter(tokens)))
        strings = " ".join(token for token in tokens if token.startswith(('"', 'R"')))
        words.update(re.findall(r"\b[A-Z]\w*[^\W_]\b", strings))
    return surface, words


def read_page(page):
    names, _, variables = page.partition("\n## Environment variables\n")
    surface, header = Surface(), None
    for new_header, name, members in re.findall(r"^\| (?:`(\S+)` )?\| `(\S+)` \|.*\|(.*)\|$", names, re.MULTILINE):
        header = surface.headers[name] = new_header or header
        surface.members[name] = set(re.findall(r"`(.*?)`", members))
    cells = " ".join(re.findall(r"^\| (`.*?) \|", variables, re.MULTILINE))
    return surface, set(re.findall(r"`(.*?)`", cells))


def main():
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[2]
    code, words = read_headers(root / "include/lockstep")
    page, variables = read_page((root / "docs/reference.md").read_text(encoding="utf-8"))
    present, listed = facts(code.headers, code.members, words), facts(page.headers, page.members, variables)
    gone = (listed - present) | {f"the variable {name}" for name in variables - words}
    problems = code.undocumented
    problems += [f"docs/reference.md lacks {fact}" for fact in sorted(present - listed)]
    problems += [f"docs/reference.md lists {fact}, which the headers do not have" for fact in sorted(gone)]
    if problems or not code.headers:
        sys.exit("\n".join(problems) or "found no public name")
    members = sum(map(len, code.members.values()))
    print(f"the page has all {len(code.headers)} names, their {members} members, and {len(variables)} variables")


if __name__ == "__main__":
    main()
