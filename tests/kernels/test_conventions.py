"""What lets a reader find an operator's rule, and read it beside the schema."""

import importlib
import inspect
import keyword
import re
from collections import defaultdict

import pytest

from fakekernels.kernels import catalogue
from fakekernels.schemas import find_overload, out_names

MODULES = sorted({module for modules in catalogue.read_index().values() for module in modules.split()})
RENAMED_IN_SOME_RELEASE = {
    "aten._cdist_backward.default": {"grad_output": "grad"},
    "aten._pdist_backward.default": {"grad": "grad_output"},
}
in_each_module = pytest.mark.parametrize("module", MODULES)


def written_rules(module):
    """Without the forms that are derived from them."""
    return [rule for rule in catalogue.all_rules() if rule.op == rule.base and rule.module.endswith(f".{module}")]


def schema_names(op):
    overload = find_overload(op)
    renamed = RENAMED_IN_SOME_RELEASE.get(op, {})
    inputs = [renamed.get(each.name, each.name) for each in overload._schema.arguments if not each.is_out]
    return ["on", *(f"{name}_" if keyword.iskeyword(name) else name for name in inputs)]


def misfit(rule):
    parameters = dict(inspect.signature(rule.function).parameters)
    if out_names(find_overload(rule.op)) and parameters.pop("out", None) is None:
        return "no parameter `out`"
    expected, given = schema_names(rule.op), list(parameters.values())
    # A sibling overload, or another release, may have further arguments.
    fits = [each.name for each in given[: len(expected)]] == expected
    fits &= all(each.default is not each.empty for each in given[len(expected) :])
    fits &= all(each.kind is each.POSITIONAL_OR_KEYWORD for each in given)
    return None if fits else ", ".join(expected)


@in_each_module
def test_rules_have_their_schemas_parameter_names(module):
    assert {rule.op: wanted for rule in written_rules(module) if (wanted := misfit(rule))} == {}


@in_each_module
def test_a_rule_is_named_after_its_operator(module):
    """A function that is made for a table serves many, and has the table's name."""
    operators = defaultdict(set)
    for rule in written_rules(module):
        if "<locals>" not in rule.function.__qualname__:
            operators[rule.function.__name__].add(rule.op.split(".")[1].strip("_"))
    assert {name: ops for name, ops in operators.items() if not any(map(name.startswith, ops))} == {}


@in_each_module
def test_a_search_for_an_operator_finds_its_rule(module):
    rules = [rule for rule in catalogue.all_rules() if rule.module.endswith(f".{module}")]
    homes = {f"fakekernels.kernels.{module}", *(rule.function.__module__ for rule in rules)}
    text = "".join(inspect.getsource(importlib.import_module(each)) for each in homes if ".kernels." in each)
    names = {re.sub(r"^(_foreach\w+)_$", r"\1", rule.base.split(".")[1]) for rule in rules}  # One row gives both forms.
    assert [name for name in names if not any(f"{start}{name}{end}" in text for start in '":' for end in '".')] == []
    assert all(rule.source for rule in rules)
