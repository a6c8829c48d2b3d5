"""Writes an overload's rules out in plain torch, with just those helpers that they use."""

from __future__ import annotations

import ast
import copy
import functools
import importlib
import inspect
import sys
from collections.abc import Collection
from types import FunctionType, ModuleType
from typing import Any

import torch

from fakekernels import compat
from fakekernels.check.explain.repro import spelled
from fakekernels.check.upstream import plain
from fakekernels.kernels.catalogue import rules_of

Name = tuple[str, str]  # A module, and a name at its top.
_STANDING_IN = {
    **dict.fromkeys(("require", "require_of_device"), "require"),
    **{name: name for name in ("is_empty", "all_same")},
}
_HELPERS = ("fakekernels.layouts.", "fakekernels.rules.checks")


class NotPortable(Exception):
    """The rule rests on something that cannot be written out."""


@functools.cache
def _tree(module: str) -> ast.Module:
    return ast.parse(inspect.getsource(importlib.import_module(module)))


@functools.cache
def _definitions(module: str) -> dict[str, ast.stmt]:
    """Imports among them, one for each name."""
    found: dict[str, ast.stmt] = {}
    for node in _tree(module).body:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            found[node.name] = node
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            found |= dict.fromkeys(_bound(node.targets[0] if isinstance(node, ast.Assign) else node.target), node)
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                found[alias.asname or alias.name] = single = copy.copy(node)
                single.names = [alias]
    return found


def _bound(node: ast.AST) -> set[str]:
    """The names that it binds, at any depth."""
    nodes = list(ast.walk(node))
    names = {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    names |= {each.arg for each in nodes if isinstance(each, ast.arg)}
    return names | {
        each.name for each in nodes[1:] if isinstance(each, (ast.FunctionDef, ast.ExceptHandler)) and each.name
    }


def _origin(module: str, name: str) -> Name | ModuleType | ast.stmt | None:
    """Where it is defined; or the module of ours that it is; or the import of another's; or None for a builtin."""
    node = _definitions(module).get(name)
    if not isinstance(node, (ast.Import, ast.ImportFrom)):
        is_replaced = name in _STANDING_IN and module.startswith(_HELPERS)
        return (plain.__name__, _STANDING_IN[name]) if is_replaced else node and (module, name)
    if not (isinstance(node, ast.ImportFrom) and str(node.module).startswith("fakekernels")):
        return node
    source, own = str(node.module), node.names[0].name
    if source == compat.__name__ and own not in _definitions(source):
        return source, own
    value = getattr(importlib.import_module(module), name)
    return value if isinstance(value, ModuleType) else _origin(source, own)


def _literal(value: Any) -> str:
    if isinstance(value, frozenset):
        return f"{{{', '.join(sorted(map(_literal, value)))}}}" if value else "set()"
    if value is None or type(value) in (bool, int, float, str, torch.dtype, torch.memory_format):
        return repr(value)
    raise NotPortable(f"its rule is derived from another, by way of a {type(value).__name__}")


class _Script:
    def __init__(self) -> None:
        self.imports = {"import torch"}
        self.statements: list[ast.stmt] = []
        self.names: dict[Name, str] = {}

    def name_of(self, origin: Name, wanted: str = "") -> str:
        """Writes its definition out first, if that is new."""
        if origin not in self.names:
            module, name = origin
            if isinstance(node := _definitions(module)[name], (ast.FunctionDef, ast.ClassDef)):
                self.names[origin] = self._fresh(module, wanted or name)
            else:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target  # type: ignore[attr-defined]
                self.names |= {(module, each): self._fresh(module, each) for each in _bound(target)}
            self._write(module, node, self.names[origin])
        return self.names[origin]

    def _fresh(self, module: str, name: str) -> str:
        while name in self.names.values():
            name = f"{module.rpartition('.')[2]}_{name.lstrip('_')}"
        return name

    def rule(self, function: Any, name: str) -> str:
        if not isinstance(function, FunctionType):
            raise NotPortable("its rule is derived from another")
        if "<locals>" not in function.__qualname__:
            return self.name_of((function.__module__, function.__name__), name)
        key = function.__module__, f"{function.__qualname__} {id(function)}"
        if key not in self.names:  # One row of a table, whose entries become constants.
            self.names[key] = self._fresh(function.__module__, name)
            nodes = (each for each in ast.walk(_tree(function.__module__)) if isinstance(each, ast.FunctionDef))
            first = function.__code__.co_firstlineno
            node = copy.deepcopy(
                next(x for x in nodes if min([x.lineno, *(y.lineno for y in x.decorator_list)]) == first)
            )
            given = inspect.getclosurevars(function).nonlocals
            spelt = {x: self.rule(given[x], f"fake_{x}") if callable(given[x]) else _literal(given[x]) for x in given}
            node.body[:0] = ast.parse("".join(f"{each} = {value}\n" for each, value in spelt.items())).body
            self._write(function.__module__, node, self.names[key])
        return self.names[key]

    def _write(self, module: str, node: ast.stmt, name: str) -> None:
        node = copy.deepcopy(node)
        is_definition = isinstance(node, (ast.FunctionDef, ast.ClassDef))
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            node.name = name
            node.decorator_list = [each for each in node.decorator_list if not ast.unparse(each).startswith("kernel(")]
        if module == plain.__name__:
            self._prune(node)
        if not is_definition and isinstance(
            value := getattr(sys.modules[module], ast.unparse(node).split()[0], None), frozenset
        ):
            node = ast.parse(f"{name} = {_literal(value)}").body[0]
        inner = _bound(node) if is_definition else _bound(node.value)  # type: ignore[attr-defined]
        self.statements.append(_Rewriter(self, module, inner).visit(node))

    def _prune(self, node: Any) -> None:
        read = {each.attr for x in self.statements for each in ast.walk(x) if isinstance(each, ast.Attribute)}
        made = {name for _, name in self.names}

        def is_used(part: ast.stmt) -> bool:
            if isinstance(part, ast.FunctionDef) and isinstance(node, ast.ClassDef):
                return part.name in {*read, "__init__"}
            is_kind = isinstance(part, ast.If) and ast.unparse(part.test).startswith("isinstance(result, ")
            return not is_kind or ast.unparse(part.test.args[1]) in made  # type: ignore[attr-defined]

        node.body = list(filter(is_used, node.body))

    def text(self, first: Collection[str]) -> str:
        """The rules come first, as they are what is to be read."""
        rules = [each for each in self.statements if getattr(each, "name", None) in first]
        parts = [
            ast.unparse(ast.fix_missing_locations(each))
            for each in (*rules, *(x for x in self.statements if x not in rules))
        ]
        imports = sorted(self.imports, key=lambda line: ("torch" in line, line.startswith("from"), line))
        return "\n".join(imports) + "\n\n\n" + "\n\n\n".join(parts) + "\n"


class _Rewriter(ast.NodeTransformer):
    """Drops annotations, and points each global name at its place in the script."""

    def __init__(self, script: _Script, module: str, inner: set[str]) -> None:
        self._script, self._module, self._inner = script, module, inner
        self._in_class = False

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        self._in_class = True
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns, was_in_class, self._in_class = None, self._in_class, False
        self.generic_visit(node)
        self._in_class = was_in_class
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if self._in_class:  # A field.
            node.annotation = ast.Name("object")
            return self.generic_visit(node)
        return node.value and self.generic_visit(ast.Assign([node.target], node.value))

    def visit_Call(self, node: ast.Call) -> Any:
        origin = self._origin_of(node.func)
        if type(origin) is tuple and origin[0].startswith(_HELPERS) and origin[1] in plain.INLINED:
            operands = (f"({ast.unparse(self.visit(each))})" for each in node.args)
            return ast.parse(plain.INLINED[origin[1]].format(*operands), mode="eval").body
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id.startswith("#"):
            return ast.Attribute(node.args[0], node.func.id[1:])
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        origin = self._origin_of(node)
        return self._reference(origin, node.attr, f"{ast.unparse(node.value)}_") if origin else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> Any:
        return self._reference(self._origin_of(node), node.id)

    def _origin_of(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute) and isinstance(module := self._origin_of(node.value), ModuleType):
            return _origin(module.__name__, node.attr) or (module.__name__, node.attr)
        return _origin(self._module, node.id) if isinstance(node, ast.Name) and node.id not in self._inner else None

    def _reference(self, origin: Any, name: str, prefix: str = "") -> ast.Name:
        if isinstance(origin, ModuleType):
            raise NotPortable(f"its rule passes on the module {name}")
        if isinstance(origin, ast.stmt):
            self._script.imports.add(ast.unparse(origin))
        elif origin and origin[0] == compat.__name__ and origin[1] not in _definitions(compat.__name__):
            module, name = compat.source_of(origin[1])
            self._script.imports.add(f"import {module}")
        elif origin:
            name = self._script.name_of(origin, prefix + origin[1])
        return ast.Name(name)


def correction_of(op: str) -> str:
    """Raises NotPortable, with the reason."""
    if not (rules := rules_of(op)):
        raise NotPortable("there is no rule for it")
    script, own = _Script(), f"fake_{op.split('.')[1].strip('_')}"
    written = {device: script.rule(rule.function, own) for device, rule in sorted(rules.items())}
    names = ", ".join(f"{device}={name}" for device, name in written.items())
    register = script.name_of((plain.__name__, "register"))
    sources = ", ".join(dict.fromkeys(rule.source for rule in rules.values()))
    text = f"# Follows the real kernel in {sources}.\n{script.text(written.values())}\n\n"
    text += f"{register}(torch.ops.{spelled(op)}, {names})\n"
    if "fakekernels" in text:
        raise NotPortable("its rule keeps state of the package's")
    return text
