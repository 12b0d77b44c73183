"""A digest of a function's source that comments, layout and the Python version do not change."""

import ast
import hashlib
import inspect
from collections.abc import Callable
from tokenize import TokenError
from typing import Any

import cbor2

_FUNCTIONS = (ast.AsyncFunctionDef, ast.FunctionDef)
_WITH_DOCSTRINGS = (*_FUNCTIONS, ast.ClassDef)
_LAYOUT_FIELDS = ("kind", "type_comment")


def source_digest(function: Callable[..., Any]) -> str:
    try:
        source = inspect.getsource(function)
        # Dedenting the text would also change the strings that span lines.
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
        node = next(node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS))
    except (OSError, TypeError, SyntaxError, TokenError, StopIteration):
        return "unavailable"  # Typed at a prompt: runs still find it by its name and version.
    node.decorator_list = []  # They hold the options, whose order must not matter.
    return hashlib.sha256(cbor2.dumps(_outline(node))).hexdigest()


def _outline(node: object) -> object:
    """Empty fields are left out, because each new Python adds some."""
    if isinstance(node, list):
        return [_outline(child) for child in node]
    if not isinstance(node, ast.AST):
        return ascii(node)
    if isinstance(node, _WITH_DOCSTRINGS) and ast.get_docstring(node) is not None:
        node.body = node.body[1:]
    if isinstance(node, ast.JoinedStr):
        node.values = [part for part in node.values if not _is_empty_text(part)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    fields = [
        [name, _outline(value)]
        for name, value in sorted(ast.iter_fields(node))
        if value not in (None, []) and name not in _LAYOUT_FIELDS
    ]
    return [type(node).__name__, fields]


def _is_empty_text(node: object) -> bool:
    """Some versions of Python put these in f-strings."""
    return isinstance(node, ast.Constant) and node.value == ""
