"""Imports point one way."""

import ast
import graphlib
import importlib.util
from collections import Counter

from tests.support import ROOT

PACKAGE = ROOT / "fakekernels"
# As in docs/architecture.md. Each may import from itself and from those before it.
PRODUCTS = ("check.sweep", "check.user", "check.recordings")
LAYERS = [
    *("errors", "importing", "protection", "startup", "compat", "versions", "schemas", "target"),
    *("layouts", "mending", "rules", "kernels", "evidence", "dispatch"),
    *(
        f"hooks.{row}"
        for row in ("edits", "imports", "hook", "serve", "conform", "workarounds", "fast", "install", "patch")
    ),
    *("meta", "dry_cuda"),
    *(f"check.{row}" for row in ("model", "runners", "inputs", "verdicts", "storage", "explain")),
    *(*PRODUCTS, "check.upstream", "testing", "cli", "__main__"),
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
FRONT_DOORS = {"fakekernels", "fakekernels.check", "fakekernels.hooks"}  # The first names what is public.


def imports_of(module):
    """Those inside functions too."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names |= {name if (name := f"{source}.{each.name}") in MODULES else source for each in node.names}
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


def test_no_product_of_the_checker_imports_another():
    pairs = (
        (LAYERS[rank(module)], LAYERS[rank(x)]) for module in MODULES.keys() - FRONT_DOORS for x in imports_of(module)
    )
    assert [(one, other) for one, other in pairs if one != other and {one, other} <= set(PRODUCTS)] == []


def test_no_folder_has_more_than_20_files():
    files = (path for top in (PACKAGE, ROOT / "tests", ROOT / "docs") for path in top.rglob("*") if path.is_file())
    counts = Counter(path.parent for path in files if path.parent.name != "__pycache__")
    assert {folder: count for folder, count in counts.items() if count > 20} == {}


def test_no_modules_import_each_other():
    order = graphlib.TopologicalSorter({module: imports_of(module) for module in MODULES}).static_order()
    assert set(order) == MODULES.keys()


def test_no_file_is_longer_than_300_lines():
    assert [name for name, path in MODULES.items() if len(path.read_text(encoding="utf-8").splitlines()) > 300] == []
