import inspect

import pytest

from fakekernels import registry
from fakekernels.kernels.define import kernel
from fakekernels.schemas import find_overload, is_composite, out_names, overloads_like


def test_derived_forms_take_the_arguments_of_their_functional_form():
    derived = [rule for rule in registry.all_rules().values() if rule.op != rule.base]
    misfits = [
        rule.op
        for rule in derived
        if find_overload(rule.op) not in overloads_like(find_overload(rule.base), rule.op.split(".")[1])
    ]
    assert len(derived) > 300
    assert misfits == []


def test_every_rule_accepts_the_arguments_of_its_schema():
    misfits = []
    for rule in registry.all_rules().values():
        overload = find_overload(rule.op)
        outs = out_names(overload)
        inputs = [None] * (len(overload._schema.arguments) - len(outs))
        try:
            inspect.signature(rule.function).bind(*inputs, **({"out": outs} if outs else {}))
        except TypeError:
            misfits.append(rule.op)
    assert misfits == []


def test_no_rule_sits_on_an_operator_that_autograd_breaks_up():
    kernel("linalg_svd")(lambda *args: None)
    assert "aten.linalg_svd.default" not in registry.all_rules()
    assert [op for op in registry.all_rules() if is_composite(find_overload(op))] == []


def test_a_second_rule_for_an_overload_is_refused():
    with pytest.raises(ValueError, match=r"aten\.relu\.default already has a rule"):
        kernel("relu")(lambda x: x)


def test_the_index_lists_exactly_the_rules():
    indexed = set(filter(registry.runs_a_kernel, registry.read_index()))
    assert indexed == set(registry.all_rules()), "run: python -m fakekernels.kernels"
