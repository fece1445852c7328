"""Parses with tree-sitter, whose TypeScript grammar also reads JavaScript."""

from collections.abc import Container, Iterator
from functools import lru_cache

import tree_sitter_typescript as grammars
from tree_sitter import Language, Node, Parser

FUNCTIONS = frozenset(
    {"arrow_function", "function_expression", "generator_function", "method_definition"}
    | {"function_declaration", "generator_function_declaration"}
)
_TYPES = ("comment", "type_annotation", "type_arguments", "type_parameters")
_TRANSPARENT = (
    "parenthesized_expression",
    "as_expression",
    "satisfies_expression",
    "non_null_expression",
    "type_assertion",
)


@lru_cache(maxsize=256)
def tree_of(text: str) -> Node | None:
    """None unless all of it can be read."""
    for grammar in grammars.language_typescript, grammars.language_tsx:
        root = Parser(Language(grammar())).parse(text.encode(errors="replace")).root_node
        if not root.has_error:
            return root
    return None


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def name_of(node: Node | None) -> str:
    """Of an identifier, a key or a string."""
    return text_of(node).strip("\"'`#")


def parts(node: Node | None) -> list[Node]:
    return [child for child in node.named_children if child.type not in _TYPES] if node else []


def field(node: Node | None, name: str) -> Node | None:
    """Without the brackets and type assertions around it."""
    return bare(node.child_by_field_name(name)) if node else None


def bare(node: Node | None) -> Node | None:
    while node and node.type in _TRANSPARENT:
        node = parts(node)[0]
    return node


def walk(node: Node, skipped: Container[str] = _TYPES) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        if (each := waiting.pop()).type not in skipped:
            yield each
            waiting += reversed(each.children)


def bound_names(pattern: Node | None) -> list[str]:
    """Those that a declaration's left side, or a list of parameters, binds."""
    if pattern is None:
        return []
    if pattern.type in ("identifier", "shorthand_property_identifier_pattern"):
        return [text_of(pattern)]
    if pattern.type.endswith(("_pattern", "_parameter")):
        inner = field(pattern, "pattern") or field(pattern, "left") or field(pattern, "value")
        if inner:
            return bound_names(inner)
    return [name for part in parts(pattern) for name in bound_names(part)]


def parameters(function: Node) -> Node | None:
    return field(function, "parameters") or field(function, "parameter")
