"""Finds the tools whose code, helpers or constants have changed, and the files that a module imports."""

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Iterator

from tree_sitter import Node

from . import MODULES
from .syntax import FUNCTIONS, bound_names, field, name_of, parameters, parts, text_of, tree_of, walk

_USES = ("identifier", "shorthand_property_identifier")
_DECLARED = (
    *(kind for kind in FUNCTIONS if kind.endswith("declaration")),
    "class_declaration",
    "enum_declaration",
)
_WHOLE_MODULE = {"default", "module", "exports"}


@dataclasses.dataclass(slots=True)
class _Definition:
    text: str = ""
    uses: set[str] = dataclasses.field(default_factory=set)
    is_code: bool = False  # a function, or a constant in capitals


def changed_tools(before: dict[str, str], today: dict[str, str], called: set[str]) -> dict[str, str]:
    """Each as `tool NAME`, with today's text of what differs. `uses NAME` is a function or a constant.

    Anything with a name may be a tool. One of the `called` that no name leads to changes with anything.
    """
    old, new = _definitions(before), _definitions(today)
    differing = {name for name in old.keys() | new.keys() if old[name].text != new[name].text}
    users = defaultdict(set)
    for name, each in new.items():
        for used in each.uses:
            users[used].add(name)
    causes = defaultdict(list)
    for cause in sorted(differing):
        reached = {cause}
        for name in (waiting := [cause]):
            causes[name].append(cause)
            waiting += users[name] - reached
            reached |= users[name]
    found = {
        f"tool {name}": sorted(differing)
        for name in called
        if differing and not any(new[key].text for key in _keys(name))
    }
    for name, why in causes.items():
        found.setdefault(f"tool {name.lstrip('.:')}", []).extend(why)
        if new[name].is_code and name[0] not in ".:":
            found[f"uses {name}"] = why
    return {name: "\n".join(new[cause].text for cause in why) for name, why in found.items()}


def _keys(name: str) -> tuple[str, ...]:
    """A variable, a method, or anything else that goes by the name."""
    return name, f".{name}", f":{name}"


def _definitions(texts: dict[str, str]) -> dict[str, _Definition]:
    """Files are not told apart, so an import under the same name needs no following."""
    found = defaultdict[str, _Definition](_Definition)
    for path, text in sorted(texts.items()):
        if path.endswith(".json") or (tree := tree_of(text)) is None:
            for name in _WHOLE_MODULE:
                found[name].text += text
            continue
        for node in walk(tree):
            if names := list(_names(node)):
                spelled, uses = _spelled(node), _uses(node)
                is_function = (field(node, "value") or node).type in FUNCTIONS
                for name in names:
                    found[name].text += spelled
                    found[name].uses |= uses
                    found[name].is_code |= is_function or name.isupper()
    return found


def _names(node: Node) -> Iterator[str]:
    name, value = field(node, "name"), field(node, "value")
    if node.type == "variable_declarator" or node.type in _DECLARED:
        names = bound_names(name) or [text_of(name)]
        yield from names
        if node.parent and "export_statement" in (
            node.parent.type,
            node.parent.parent and node.parent.parent.type,
        ):
            yield from (f".{each}" for each in names)  # as a member of its module
    elif node.type in ("pair", "method_definition", "public_field_definition"):
        key = name_of(field(node, "key") or name)
        yield f".{key}" if (value or node).type in FUNCTIONS else f":{key}"
    elif (
        node.type == "call_expression"
        and (given := parts(field(node, "arguments")))[1:]
        and given[0].type == "string"
    ):
        yield f":{name_of(given[0])}"
    elif node.type == "object":
        yield from (
            f":{name_of(field(each, 'value'))}"
            for each in parts(node)
            if name_of(field(each, "key")) == "name"
        )
    elif node.type.endswith("assignment_expression"):
        yield from re.findall(r"^[\w$]+", text_of(field(node, "left")))
        yield from re.findall(r"\.[\w$]+$", text_of(field(node, "left")))
    elif node.type in ("import_specifier", "export_specifier") and (alias := field(node, "alias")):
        yield text_of(alias)
    elif node.type == "import_clause":
        yield from (text_of(each) for each in parts(node) if each.type == "identifier")
    elif node.type == "export_statement" and any(child.type == "default" for child in node.children):
        yield "default"


def _spelled(node: Node) -> str:
    """Comments do not count, nor what a model is told about a tool."""
    told = (
        each for each in walk(node) if each.type == "pair" and name_of(field(each, "key")) == "description"
    )
    skipped = {inner.id for each in told for inner in walk(each)}
    return (
        " ".join(text_of(each) for each in walk(node) if not each.child_count and each.id not in skipped)
        + "\n"
    )


def _uses(node: Node) -> set[str]:
    if node.type == "import_clause":
        return _WHOLE_MODULE if name_of(field(node.parent, "source")).startswith(".") else set()
    used, bound = set(), set[str]()
    for each in walk(node):
        if each.type in _USES:
            used.add(text_of(each))
        elif each.type == "member_expression":
            used.add(f".{name_of(field(each, 'property'))}")
        elif each.type in FUNCTIONS:
            bound.update(bound_names(parameters(each)))
        elif each.type == "variable_declarator" and each != node:
            bound.update(bound_names(field(each, "name")))
    is_own_module = re.search(r"""\b(require|import)\(\s*["'`]\.""", text_of(node))
    return used - bound | (_WHOLE_MODULE if is_own_module else set())


def imported(path: str, text: str) -> Iterator[str]:
    """Every file that one of its relative imports could mean."""
    for specifier in re.findall(r"""\b(?:from|import|require)\s*\(?\s*["'`](\.\.?/[^"'`\n]*)["'`]""", text):
        base = os.path.normpath(os.path.join(os.path.dirname(path), specifier))
        yield from (base, re.sub(r"js(x?)$", r"ts\1", base)) if base.endswith(MODULES) else ()
        yield from (stem + suffix for stem in (base, os.path.join(base, "index")) for suffix in MODULES)
