"""The `_foreach` operators, as a table over the rules for single tensors.

The CPU calls that kernel for each tensor. CUDA does too, unless one kernel of its own can walk all the lists.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.compat import schema_of
from fakekernels.kernels.catalogue import rules_of
from fakekernels.rules import lists
from fakekernels.rules.checks import (
    require,
    require_expandable,
    require_kernel_for,
    require_ndim,
    require_same_dtype,
    require_sizes,
    require_writable,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import BOOL, INEXACT, INTS, NUMBERS, common_dtype
from fakekernels.rules.results import AsStock, Defer, is_contiguous, like
from fakekernels.schemas import dotted, find_overload, runs_a_kernel
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "ForeachOpsKernels.cpp, ForeachUtils.h, cuda/Foreach*.cu", CPU | CUDA)

Rule = Callable[..., Any]
Tensors = Sequence[Tensor]


def _rule(op: str) -> Callable[[str], Rule]:
    return lambda device: rules_of(dotted(f"aten::{op}"))[device].function


def _register(op: str, rule: Rule) -> None:
    """`rule` takes any arguments, so it is given the signature of the schema."""
    if runs_a_kernel(name := dotted(f"aten::{op}")):

        def foreach(on: Target, *args: Any) -> Any:
            result = rule(on, *args)
            return None if op.partition(".")[0].endswith("_") and not isinstance(result, Defer) else result

        names = ["on", *(each.name for each in schema_of(find_overload(name)).arguments)]
        parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in names]
        foreach.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        kernel(op, in_place=False, spans_devices=True)(foreach)


def _walks_all(on: Target, args: Sequence[Any], inexact: bool) -> bool:
    """Whether CUDA takes its own kernel, whose results are laid out like the first list. Some take no integers."""
    operands = [each for each in args if isinstance(each, list) and isinstance(each[0], Tensor)]
    dtype = operands[0][0].dtype
    if not on.is_cuda or not lists.are_flat(operands) or (inexact and dtype in INTS | BOOL):
        return False
    rest = [x for each in args for x in (each if isinstance(each, list) else [each]) if not isinstance(x, Tensor)]
    if any(isinstance(each, Tensor) and each.device.type != "cpu" and each.dtype != dtype for each in args):
        return False
    return all(common_dtype(on, (operands[0][0], number)) == dtype for number in rest)


def _pointwise(single: str, inexact: bool, extra: Sequence[Any], on: Target, *args: Any) -> Any:
    results = lists.each(on, _rule(single), [*args, *extra])
    if isinstance(results, Defer) or isinstance(results[0], Tensor) or not _walks_all(on, args, inexact):
        return results
    first = next(each for each in args if isinstance(each, list))
    return results if results[0].dtype != first[0].dtype else list(map(like, first))


def _both_forms(op: str, single: str, rule: Callable[[str], Rule], in_place: str | None = None) -> None:
    _register(op, rule(single))
    (packet, dot, overload), (own_packet, own_dot, own) = op.partition("."), single.partition(".")
    _register(f"{packet}_{dot}{overload}", rule(in_place or f"{own_packet}_{own_dot}{own}"))


def _lift(op: str, single: str, *extra: Any, inexact: bool = False, in_place: str | None = None) -> None:
    _both_forms(op, single, lambda form: functools.partial(_pointwise, form, inexact, extra), in_place)


def _unary(*ops: str, inexact: bool = True) -> None:
    for op in ops:
        _lift(op, op.removeprefix("_foreach_"), inexact=inexact)


_unary("_foreach_acos", "_foreach_asin", "_foreach_atan", "_foreach_cos", "_foreach_sin", "_foreach_tan")
_unary("_foreach_cosh", "_foreach_sinh", "_foreach_tanh", "_foreach_erf", "_foreach_erfc", "_foreach_lgamma")
_unary("_foreach_exp", "_foreach_expm1", "_foreach_log", "_foreach_log10", "_foreach_log1p", "_foreach_log2")
_unary("_foreach_reciprocal", "_foreach_rsqrt", "_foreach_sigmoid", "_foreach_sqrt", "_foreach_sign")
_unary("_foreach_ceil", "_foreach_floor", "_foreach_frac", "_foreach_round", "_foreach_trunc")
_unary("_foreach_abs", "_foreach_neg", inexact=False)


def _with_one_tensor(single: str, inexact: bool, on: Target, self: Tensors, other: Tensor, *alpha: Any) -> Any:
    require_ndim(other, {0}, "the scalar tensor")
    is_beside = other.device.type == "cpu" or all(each.device == other.device for each in self)
    require(is_beside, lambda: f"the scalar tensor is on {other.device}, but not every tensor of the list")
    return _pointwise(single, inexact, (), on, self, other, *alpha)


def _binary(op: str, on_tensors: str, on_number: str, *alpha: int, inexact: bool = False) -> None:
    is_clamp = on_tensors.startswith("clamp")
    _lift(f"{op}.List", on_tensors, inexact=inexact or is_clamp, in_place=_IN_PLACE.get(on_tensors))
    _lift(f"{op}.Scalar", on_number, *alpha, inexact=inexact or is_clamp, in_place=_IN_PLACE.get(on_number))
    _lift(f"{op}.ScalarList", on_number, *alpha, inexact=inexact, in_place=_IN_PLACE.get(on_number))
    _both_forms(f"{op}.Tensor", on_tensors, lambda form: functools.partial(_with_one_tensor, form, inexact))


_IN_PLACE = {"pow.Tensor_Tensor": "pow_.Tensor", "pow.Tensor_Scalar": "pow_.Scalar"}
_binary("_foreach_add", "add.Tensor", "add.Scalar", 1)
_binary("_foreach_sub", "sub.Tensor", "sub.Scalar", 1)
_binary("_foreach_mul", "mul.Tensor", "mul.Scalar")
_binary("_foreach_div", "div.Tensor", "div.Scalar", inexact=True)
_binary("_foreach_pow", "pow.Tensor_Tensor", "pow.Tensor_Scalar", inexact=True)
_binary("_foreach_clamp_max", "clamp_max.Tensor", "clamp_max")
_binary("_foreach_clamp_min", "clamp_min.Tensor", "clamp_min")
_binary("_foreach_maximum", "clamp_min.Tensor", "clamp_min")
_binary("_foreach_minimum", "clamp_max.Tensor", "clamp_max")


def _powers_of_number(on: Target, self: Any, exponent: Tensors) -> Any:
    """CUDA's own kernel does not promote."""
    if on.is_cuda and exponent and lists.are_flat([exponent]):
        require_kernel_for(exponent[0], NUMBERS)
        return list(map(like, exponent))
    return lists.each(on, _rule("pow.Scalar"), [self, exponent])


_register("_foreach_pow.ScalarAndTensor", _powers_of_number)

_lift("_foreach_lerp.List", "lerp.Tensor", inexact=True)
_lift("_foreach_lerp.Scalar", "lerp.Scalar", inexact=True)
_lift("_foreach_lerp.ScalarList", "lerp.Scalar", inexact=True)


def _with_packed_numbers(single: str, on: Target, *args: Any) -> Any:
    *operands, scalars = args
    require(scalars.device.type == "cpu" and is_contiguous(scalars), lambda: "scalars must be contiguous, on the CPU")
    require_sizes(scalars, [len(operands[0])], "scalars")
    number = 1 + 0j if scalars.is_complex() else 1.0 if scalars.dtype in INEXACT else 1  # Only its kind counts.
    return _pointwise(single, True, (), on, *operands, number)


for _op in ("_foreach_addcdiv", "_foreach_addcmul"):
    _single = _op.removeprefix("_foreach_")
    _lift(f"{_op}.Scalar", _single, inexact=True)
    _lift(f"{_op}.ScalarList", _single, inexact=True)
    _both_forms(f"{_op}.Tensor", _single, lambda form: functools.partial(_with_packed_numbers, form))


def _on_any_device(rule: Rule) -> Rule:
    return lambda on, *args: lists.each(on, lambda device: rule, args)


def _copy_(on: Target, self: Tensor, src: Tensor, non_blocking: bool) -> Tensor:
    require_expandable(src.shape, self.shape, "src")
    require_writable(self)
    return self


def _copy(on: Target, self: Tensors, src: Tensors, non_blocking: bool) -> AsStock:
    """Each result has a copy of its tensor's whole storage."""
    for target, source in lists.rows([self, src]):
        require_expandable(source.shape, target.shape, "src")
    return AsStock()


def _mm(on: Target, self: Tensor, mat2: Tensor) -> Any:
    require_same_dtype(self, mat2)
    return _rule("mm")(on.device)(on, self, mat2)


_register("_foreach_copy", _copy)
_register("_foreach_copy_", _on_any_device(_copy_))
_register("_foreach_zero", _on_any_device(lambda on, self: like(self)))
_register("_foreach_zero_", _on_any_device(lambda on, self: self))
_register("_foreach_clone", lambda on, *args: lists.each(on, _rule("clone"), args))
_register("_foreach_mm", _on_any_device(_mm))
_register("_foreach_max", lambda on, *args: lists.each(on, _rule("max"), args))


def _norm(single: str, on: Target, self: Tensor, ord: Any, dtype: torch.dtype | None) -> Any:
    return _rule(single)(on.device)(on, self, ord, None, False, dtype)


_register("_foreach_norm.Scalar", _on_any_device(functools.partial(_norm, "linalg_vector_norm")))
_register("_foreach_powsum.Scalar", _on_any_device(functools.partial(_norm, "linalg__powsum")))
