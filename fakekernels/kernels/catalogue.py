"""Finds the rules of an overload.

Loading every rule would take longer than the import may. So `index.txt` lists the overloads that have one, and a
family's module is loaded when one of its overloads is first called.
"""

from __future__ import annotations

import functools
import importlib
import os
import pkgutil
from collections import defaultdict
from collections.abc import Iterable, Mapping

from fakekernels.rules import registry
from fakekernels.rules.registry import Rule
from fakekernels.schemas import runs_a_kernel

FOLDER = os.path.dirname(__file__)
INDEX_PATH = os.path.join(FOLDER, "index.txt")
_PACKAGE = "fakekernels.kernels."


def read_index() -> dict[str, str]:
    """Overload -> the modules of its rules, with spaces between. It covers every supported torch release."""
    with open(INDEX_PATH, encoding="utf-8") as file:
        return dict(line.rstrip().split(maxsplit=1) for line in file if not line.startswith("#"))


def index_of(rules: Iterable[Rule]) -> dict[str, str]:
    modules = defaultdict(set)
    for rule in rules:
        modules[rule.op].add(rule.module.removeprefix(_PACKAGE))
    return {op: " ".join(sorted(own)) for op, own in modules.items()}


@functools.cache
def _indexed() -> dict[str, str]:
    return {op: module for op, module in read_index().items() if runs_a_kernel(op)}


def ruled_overloads() -> frozenset[str]:
    return frozenset(_indexed()).union(registry.loaded)


def rules_of(op: str) -> Mapping[str, Rule]:
    """By device type."""
    for module in _indexed().get(op, "").split():
        importlib.import_module(_PACKAGE + module)
    return registry.loaded.get(op, {})


def rule_for(op: str, device: str) -> Rule | None:
    return rules_of(op).get(device)


def all_rules() -> list[Rule]:
    """Loads every family, whether the index knows it or not."""
    for module in pkgutil.walk_packages([FOLDER], _PACKAGE):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    return [rule for by_device in registry.loaded.values() for rule in by_device.values()]
