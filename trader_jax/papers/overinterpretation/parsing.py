"""A function's name, calls and other identifiers from its syntax tree, as DeepCS takes them."""

import functools
import importlib
from collections.abc import Iterator
from typing import Any

from trader_jax.errors import UserError
from trader_jax.papers.overinterpretation.code import CALL, NAME, OTHER

_DEFINITIONS = ("function_definition", "method_declaration", "constructor_declaration")
_IDENTIFIERS = ("identifier", "type_identifier")
_DECLARATIONS = ("formal_parameter", "local_variable_declaration", "enhanced_for_statement", "resource")
# The field that names what is called.
_CALLEES = {"call": "function", "method_invocation": "name", "object_creation_expression": "type"}


@functools.cache
def _grammar(language: str) -> Any:
    try:
        import tree_sitter

        return tree_sitter.Language(importlib.import_module(f"tree_sitter_{language}").language())
    except ImportError:
        raise UserError("Parsing code needs tree-sitter. In a clone, run: pip install '.[study]'") from None


def parsed_roles(code: str, language: str) -> Iterator[tuple[str, int]]:
    """Each identifier with its role: the function's `NAME`, part of a `CALL`, or `OTHER`. Syntax errors are skipped.

    Calls come in the order in which they run, so arguments are first. A Java call is named by its receiver's type.
    """
    grammar = _grammar(language)
    import tree_sitter

    # Java has no method outside a class.
    source = f"class _ {{{code}\n}}" if language == "java" else code
    nodes = list(_children_first(tree_sitter.Parser(grammar).parse(source.encode(errors="replace")).root_node))
    definition = min((node for node in nodes if node.type in _DEFINITIONS), key=_start, default=None)
    name = definition and definition.child_by_field_name("name")
    types = dict(pair for node in nodes if node.type in _DECLARATIONS for pair in _declared(node))
    calls = [part for node in nodes if node.type in _CALLEES for part in _callee(node)]
    if name:
        yield _text(name), NAME
    for node in calls:
        is_receiver = node.parent.type == "method_invocation" and node == node.parent.child_by_field_name("object")
        yield types.get(_text(node), _text(node)) if is_receiver else _text(node), CALL
    with_role = {*calls, name}
    others = (_text(node) for node in nodes if node.type in _IDENTIFIERS and node not in with_role)
    yield from ((word, OTHER) for word in others if word.strip("_"))


def _start(node: Any) -> int:
    return node.start_byte


def _text(node: Any) -> str:
    return node.text.decode(errors="replace")


def _children_first(root: Any) -> Iterator[Any]:
    """The nodes in post-order. A long chain of operators would overflow a recursive version."""
    stack = [root]
    order = []
    while stack:
        order.append(stack.pop())
        stack += order[-1].named_children
    return reversed(order)


def _callee(call: Any) -> list[Any]:
    """The identifiers of a dotted name such as `os.path.join`. A receiver that is computed is left out."""
    parts = []
    stack = [call.child_by_field_name(field) for field in ("object", _CALLEES[call.type])]
    while stack:
        node = stack.pop()
        if node and node.type in _IDENTIFIERS:
            parts.append(node)
        elif node and node.type in ("attribute", "field_access"):
            stack += node.named_children
        elif node and node.type == "generic_type":
            stack.append(node.named_children[0])
    return sorted(parts, key=_start)


def _declared(declaration: Any) -> Iterator[tuple[str, str]]:
    """Each Java variable that it declares, with its type."""
    type_node = declaration.child_by_field_name("type")
    for declarator in declaration.children_by_field_name("declarator") or [declaration]:
        if type_node and (name := declarator.child_by_field_name("name")):
            yield _text(name), _text(type_node).partition("<")[0].strip()
