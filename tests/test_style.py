"""Rules of the package's source that neither ruff nor the import check can state."""

import ast
import re
from collections import Counter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "trader_jax"
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
NODES = [(name, node) for name, source in SOURCES.items() for node in ast.walk(ast.parse(source))]


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in NODES if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_a_line_assigns_one_value():
    def joins_assignments(node):
        if not (isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple)):
            return False
        if not isinstance(node.value, ast.Tuple):
            return False
        # A swap has to be one statement.
        return set(map(ast.unparse, node.targets[0].elts)) != set(map(ast.unparse, node.value.elts))

    assert [f"{name}:{node.lineno}" for name, node in NODES if joins_assignments(node)] == []


def test_no_condition_is_written_as_a_product():
    def is_condition(node):
        return isinstance(node, ast.Compare | ast.BoolOp) or ast.unparse(node).startswith(("bool(", "not "))

    def is_sequence(node):
        is_text = isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)
        return is_text or isinstance(node, ast.List | ast.Tuple)

    products = [(name, node) for name, node in NODES if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)]
    assert [
        f"{name}:{node.lineno}" for name, node in products if is_sequence(node.left) and is_condition(node.right)
    ] == []


def test_the_core_names_no_system_of_the_study():
    systems = re.compile(r"code-?nn|deepcs|hindbr|dwen|codebert|\bglue\b", re.IGNORECASE)
    assert [name for name, source in SOURCES.items() if not name.startswith("papers/") and systems.search(source)] == []
