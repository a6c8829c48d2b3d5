"""Imports point one way."""

import ast
import graphlib
import importlib.util

from fakekernels.hooks import install
from tests.support import ROOT

PACKAGE = ROOT / "fakekernels"
# As in docs/architecture.md. Each may import from itself and from those before it.
LAYERS = [
    *("errors", "protection", "startup", "compat", "versions", "schemas", "target"),
    *("layouts", "rules", "kernels", "evidence", "dispatch", "hooks", "dry_cuda"),
    *(f"check.{row}" for row in ("model", "runners", "inputs", "verdicts", "storage", "reporting", "drivers")),
    *("testing", "cli", "__main__"),
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
FRONT_DOORS = {"fakekernels", "fakekernels.check"}  # The first names what is public; the second is empty.


def imports_of(module):
    """Those inside functions too."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names |= {name if (name := f"{source}.{each.name}") in MODULES else source for each in node.names}
    if module == install.__name__:
        names |= {f"fakekernels.hooks.{hook.partition('.')[0]}" for hooks in install._HOOKS.values() for hook in hooks}
    return (names & MODULES.keys()) - {module}


def rank(module):
    (found,) = [at for at, layer in enumerate(LAYERS) if f"{module}.".startswith(f"fakekernels.{layer}.")]
    return found


def test_each_layer_imports_only_from_those_before_it():
    upward = [
        f"{module} imports {other}"
        for module in MODULES.keys() - FRONT_DOORS
        for other in imports_of(module)
        if other in FRONT_DOORS or rank(other) > rank(module)
    ]
    assert upward == []


def test_no_modules_import_each_other():
    order = graphlib.TopologicalSorter({module: imports_of(module) for module in MODULES}).static_order()
    assert set(order) == MODULES.keys()


def test_no_file_is_longer_than_300_lines():
    assert [name for name, path in MODULES.items() if len(path.read_text(encoding="utf-8").splitlines()) > 300] == []
