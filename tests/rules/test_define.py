import pytest

from fakekernels.kernels import catalogue
from fakekernels.rules.define import Family
from fakekernels.schemas import find_overload, is_composite, overloads_like, runs_a_kernel

kernel = Family(__name__, "none")


def test_derived_forms_take_the_arguments_of_their_functional_form():
    derived = [rule for rule in catalogue.all_rules() if rule.op != rule.base]
    misfits = [
        rule.op
        for rule in derived
        if find_overload(rule.op) not in overloads_like(find_overload(rule.base), rule.op.split(".")[1])
    ]
    assert len(derived) > 300
    assert misfits == []


def test_no_rule_sits_on_an_operator_that_autograd_breaks_up():
    kernel("linalg_svd")(lambda on, *args: None)
    assert not catalogue.rules_of("aten.linalg_svd.default")
    assert [rule.op for rule in catalogue.all_rules() if is_composite(find_overload(rule.op))] == []


def test_a_second_rule_for_an_overload_and_device_is_refused():
    catalogue.all_rules()
    with pytest.raises(ValueError, match=r"aten\.relu\.default already has a rule for cpu, in .*activations"):
        kernel("relu")(lambda on, self: self)


def test_the_index_lists_exactly_the_rules():
    indexed = {op: module for op, module in catalogue.read_index().items() if runs_a_kernel(op)}
    assert indexed == catalogue.index_of(catalogue.all_rules()), "run: python -m fakekernels.kernels"
