"""Textual's private names are used in the adapter and nowhere else, so that an upgrade has one file to check."""

import ast
from pathlib import Path

import pytest
from textual.app import App
from textual.driver import Driver
from textual.screen import Screen
from textual.scroll_view import ScrollView
from textual.strip import Strip

import lull_tui

PACKAGE = Path(lull_tui.__file__).parent
NAMED_TUPLE_METHODS = {"_replace", "_asdict", "_fields", "_make"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def inherited_private_names():
    """What a subclass could reach or override through `self`."""
    names = set()
    for kind in (App, Screen, ScrollView, Driver, Strip):
        for base in kind.__mro__:
            names.update(vars(base))
            initializer = getattr(vars(base).get("__init__"), "__code__", None)
            if initializer:
                names.update(initializer.co_names)
    return {name for name in names if is_private(name)}


def is_self(node):
    return isinstance(node, ast.Name) and node.id in ("self", "cls")


def private_uses(source):
    tree = ast.parse(source)
    own = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_self(node.value) and isinstance(node.ctx, ast.Store):
            own.add(node.attr)
    inherited = inherited_private_names()
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
                if parts[0] == "textual":
                    found += filter(is_private, parts)
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            from_our_base_class = is_self(node.value) and node.attr not in inherited
            if node.attr not in own | NAMED_TUPLE_METHODS and not from_our_base_class:
                found.append(node.attr)
        elif isinstance(node, ast.ClassDef) and node.bases:
            found += [member.name for member in node.body if getattr(member, "name", None) in inherited]
    return found


def test_only_the_adapter_uses_private_names_of_textual():
    uses = {}
    for path in PACKAGE.rglob("*.py"):
        found = private_uses(path.read_text("utf-8"))
        if found:
            uses[str(path.relative_to(PACKAGE))] = found

    uses.pop("textual_adapter.py")
    assert uses == {}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from textual._xterm_parser import XTermParser", "_xterm_parser"),
        ("from textual.keys import _character_to_key", "_character_to_key"),
        ("import textual._context", "_context"),
        ("screen._compositor.render()", "_compositor"),
        ("class Mine(Widget):\n    def paint(self):\n        self._set_dirty()", "_set_dirty"),
        ("class Mine(App):\n    def _handle_exception(self, error): ...", "_handle_exception"),
    ],
)
def test_each_way_of_using_one_is_noticed(source, name):
    assert private_uses(source) == [name]
