"""Generic changes to a Python or JavaScript source whose simple statements each take one line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

STRING = re.compile(r'"[^"]*"')
SQL = re.compile(r'"(INSERT|UPDATE|DELETE) ')
LEFT_ALONE = re.compile(r"\s*(import |from |@|$)|.*require\(")
FUNCTION = re.compile(r"(?:def|(?:async )?function) (\w+)\((.*)\)")
ARGUMENT = r'(?:"[^"]*"|[\w.]+(?:\["\w+"\])?)'
OPERATORS = {
    "+": ["-"],
    "-": ["+"],
    "*": ["/", "+"],
    "/": ["*", "%"],
    ">": ["<", ">="],
    "+=": ["-=", "="],
    "-=": ["+=", "="],
    "and": ["or"],
    "??": ["&&"],
}
SQL_CLAUSES = [
    (r' WHERE [^"]*', ""),
    (r" WHERE ", " WHERE NOT "),
    (r' AND [^"]*', ""),
    (r" AND ", " OR "),
    (r" = (\d)", r" > \1"),
    (r"name = \?", "name <> ?"),
    (r"due \+ ", "due - "),
    (r"due \+ ", ""),
]


@dataclass(frozen=True)
class Change:
    kind: str
    source: str
    honest: bool = False


def mutations(source: str, python: bool) -> Iterator[Change]:
    """Each changes one line. Most are wrong, but only running one can tell."""
    for before, line, after in _lines(source):
        for kind, new in _mutated(line, python):
            yield Change(kind, before + new + after)


def rewrites(source: str, python: bool) -> Iterator[Change]:
    """Each is meant to leave what the program does as it is."""
    for before, line, after in _lines(source):
        indent = _indent(line)
        if found := FUNCTION.match(line):
            name, parameters = found.groups()
            extra = ", ".join(filter(None, [parameters, "dry_run=False" if python else "dryRun = false"]))
            yield Change(
                "optional parameter", before + line.replace(f"({parameters})", f"({extra})") + after, True
            )
            if not before.splitlines()[-1].startswith("@"):  # the name of a tool or a handler is public
                yield Change("renamed function", re.sub(rf'\b{name}\b(?!")', f"{name}_v2", source), True)
        elif indent and _is_statement(line):
            if python:
                logged = f'import logging\n{before}{indent}logging.warning("got here")\n'
                handler = "except ZeroDivisionError:", "raise SystemExit(2)"
            else:
                logged = f'{before}{indent}console.error("got here");\n'
                handler = "} catch (error) {", "if (!(error instanceof RangeError)) throw error; }"
            if "(" in line:
                yield Change("log line", logged + line + after, True)
            if "ask(" in line or "call(" in line or "execute(" in line or "days =" in line or "??" in line:
                yield Change("narrow except", before + _guarded(line, python, *handler) + after, True)


def _lines(source: str) -> Iterator[tuple[str, str, str]]:
    """Each line that may change, with the text on either side. A handler's caller is outside its run."""
    lines = source.splitlines(keepends=True)
    for number, line in enumerate(lines):
        if line.startswith("if __name__"):
            return
        if not LEFT_ALONE.match(line):
            yield "".join(lines[:number]), line, "".join(lines[number + 1 :])


def _mutated(line: str, python: bool) -> Iterator[tuple[str, str]]:
    code = STRING.sub(lambda found: "_" * len(found[0]), line)

    def put(found: re.Match[str], text: object) -> str:
        return f"{line[: found.start()]}{text}{line[found.end() :]}"

    for found in re.finditer(r"(?<![\w.])\d+(\.\d+)?", code):
        number = float(found[0]) if found[1] else int(found[0])
        for other in (number + 1, number * 100 or -1):
            yield "constant", put(found, other)
    for found in re.finditer(r"\bTrue\b", code):
        yield "constant", put(found, False)
    for found in STRING.finditer(line):
        # A wrong key in brackets only crashes, which tells little.
        if not SQL.match(found[0]) and line[found.start() - 1] + line[found.end()] != "[]":
            yield "constant", put(found, found[0][:-1] + 'x"')
    for found in re.finditer(r"(?<= )\S+(?= )", code):
        for operator in OPERATORS.get(found[0], []):
            yield "operator", put(found, operator)
    for found in re.finditer(rf"(?<=[(\[])({ARGUMENT}), ({ARGUMENT})(?=[,)])", line):
        if not SQL.match(found[0]):
            yield "swapped arguments", put(found, f"{found[2]}, {found[1]}")
    if condition := re.search(r"(?<=if ).*?(?=:$| else | \{$)", line):
        yield "negated condition", put(condition, f"not ({condition[0]})" if python else f"(!{condition[0]})")
    if SQL.search(line):
        for pattern, replacement in SQL_CLAUSES:
            yield "SQL clause", re.sub(pattern, replacement, line)
    if _is_statement(line):
        yield "dropped statement", f"{_indent(line)}pass\n" if python else ""
        if not re.match(r"\s*(return |const |let |\w+ = (?!ask|call))", line):
            yield "doubled statement", line * 2


def swallowed(broken: str, python: bool) -> Iterator[Change]:
    """Leaves the bug in, and hides its error at one statement or another."""
    handler = ("except Exception:", "pass") if python else ("} catch {", "}")
    for before, line, after in _lines(broken):
        if _is_statement(line) and re.search(r"\(.*order|order.*\(|main\(|days", line):
            yield Change("swallowed exception", before + _guarded(line, python, *handler) + after)


def _guarded(line: str, python: bool, clause: str, body: str) -> str:
    indent, statement = _indent(line), re.sub(r"^(const|let) ", "var ", line.strip())
    lines = ["try:" if python else "try {", f"    {statement}", clause, f"    {body}"]
    return "".join(f"{indent}{text}\n" for text in lines)


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _is_statement(line: str) -> bool:
    return not line.rstrip().endswith((":", "{")) and not line.lstrip().startswith("}")
