"""Samples for elementwise, random and indexing overloads that OpInfo reaches only in part."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fakekernels.check.sweep.samples.base import (
    EVERY_DTYPE,
    FLOAT_DTYPES,
    Maker,
    Sample,
    operators,
    probe,
    sample,
    source,
)
from fakekernels.compat import schema_of
from fakekernels.schemas import is_dispatched

aten = torch.ops.aten
_SHAPES = ((), (5,), (3, 4), (2, 3, 4), (2, 3, 4, 5))
_POLYNOMIALS = " ".join(
    [f"special_{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"]
    + [f"special_{name}" for name in ("hermite_polynomial_h", "hermite_polynomial_he")]
    + [f"special_{name}" for name in ("laguerre_polynomial_l", "legendre_polynomial_p")]
)


def _with_numbers(names: str, x: Tensor, other: Tensor, number: Any) -> Iterator[Sample]:
    """Every two-operand overload of these operators, whichever operands it takes as numbers."""
    for packet in operators(names):
        for overload in (getattr(packet, name) for name in packet.overloads()):
            parameters = [each for each in schema_of(overload).arguments if not each.has_default_value()]
            kinds = [str(each.type) for each in parameters]
            if is_dispatched(overload) and len(kinds) == 2 and "Tensor" in kinds and set(kinds) <= {"Tensor", "number"}:
                yield sample(
                    overload, *(t if kind == "Tensor" else number for t, kind in zip((x, other), kinds, strict=True))
                )


@source("own.binary", EVERY_DTYPE)
def binary_forms(make: Maker) -> Iterator[Sample]:
    names = "add sub rsub mul div pow fmod remainder floor_divide copysign xlogy eq ne ge gt le lt"
    names += " _add_relu" * make.has_kernel(aten._add_relu.Tensor)
    for sizes in _SHAPES[1:]:
        x, other = make(*sizes), make(*sizes[1:])
        yield from _with_numbers(f"{names} special_xlog1py special_zeta {_POLYNOMIALS}", x, other, 2)
        for mode in (None, "floor", "trunc"):
            yield sample(aten.div.Scalar_mode, x, 2, rounding_mode=mode)
        yield sample(aten.clamp_max.default, x, 1)
        yield sample(aten.ldexp.Tensor, x, make(*sizes, dtype=torch.int32))
        yield sample(aten.conj_physical.out, x, out=make(0))
        yield sample(aten.isin.Tensor_Scalar, x, 1)
        yield sample(aten.isin.Scalar_Tensor, 1, x)
        yield sample(aten.bucketize.Scalar, 1, make(4))


@source("own.integer", EVERY_DTYPE)
def integer_forms(make: Maker) -> Iterator[Sample]:
    names = "__lshift__ __rshift__ bitwise_left_shift bitwise_right_shift bitwise_and bitwise_or bitwise_xor gcd lcm"
    for sizes in _SHAPES[1:]:
        x, other = make(*sizes, dtype=torch.int32), make(*sizes[1:], dtype=torch.int32)
        yield from _with_numbers(names, x, other, 2)
        for shift in operators("__ilshift__ __irshift__"):
            yield sample(shift.Tensor, x.clone(), other)
            yield sample(shift.Scalar, x.clone(), 1)
    yield sample(aten.bincount.default, make.indices(4, 6))
    yield sample(aten.bincount.default, make.indices(4, 6), make(6), 7)
    for op in (aten.tril_indices.default, aten.triu_indices.default):
        yield sample(op, 3, 4, 1, device=torch.device(make.device))


@source("own.activation", FLOAT_DTYPES)
def activation_backwards(make: Maker) -> Iterator[Sample]:
    for sizes in _SHAPES:
        grad, x = make(*sizes), make(*sizes)
        for op in operators("hardshrink_backward softshrink_backward threshold_backward"):
            yield sample(op.default, grad, x, 0.5)
        for op in operators("silu_backward mish_backward hardswish_backward hardsigmoid_backward gelu_backward"):
            yield sample(op.default, grad, x)
        yield sample(aten._standard_gamma_grad.default, grad, x)
        yield sample(aten._dirichlet_grad.default, grad, x, x + 1)
        for training in (True, False):
            yield sample(aten.rrelu_with_noise_backward.default, grad, x, make(*sizes), 0.1, 0.3, training, False)
            yield sample(aten.rrelu_with_noise.default, x, make(*sizes), 0.1, 0.3, training)
    x, half = make(3, 4, 5), make(3, 2, 5)
    yield sample(aten.glu_jvp.default, half, x, make(3, 4, 5), 1)
    yield sample(aten.glu_backward_jvp.default, x, half, make(3, 4, 5), make(3, 2, 5), make(3, 4, 5), 1)


@source("own.random", EVERY_DTYPE)
def random_draws(make: Maker) -> Iterator[Sample]:
    device = torch.device(make.device)
    for sizes in _SHAPES:
        x = make(*sizes)
        for op in operators("poisson _standard_gamma rand_like randn_like"):
            yield sample(op.default, x)
        for op in (aten.rand_like, aten.randn_like):
            yield sample(op.generator, x, generator=None)
        yield sample(aten._sample_dirichlet.default, make(*sizes, 2))
        yield sample(aten.binomial.default, x, make(*sizes))
        yield sample(aten.normal.float_Tensor, 0.0, x)
        yield sample(aten.bernoulli_.Tensor, x.clone(), make(*sizes, dtype=torch.float32))
        yield sample(aten.random_.default, x.clone())
        yield sample(aten.random_.to, x.clone(), 2)
        yield sample(getattr(aten.random_, "from"), x.clone(), 0, 2)
        for train in (True, False, None):
            yield sample(aten.native_dropout.default, make(*sizes, grad=True), 0.5, train)
        high = torch.tensor(2)
        yield sample(aten.randint_like.Tensor, x, high)
        yield sample(aten.randint_like.generator, x, 2, generator=None)
        yield sample(aten.randint_like.Tensor_generator, x, high, generator=None)
        yield sample(aten.randint_like.low_generator_dtype, x, 0, 2, generator=None)
        options = {"dtype": make.dtype, "device": device}
        for op, limits in ((aten.rand, ()), (aten.randn, ()), (aten.randint, (2,))):
            yield sample(op.default, *limits, sizes, **options)
            yield sample(op.generator, *limits, sizes, generator=None, **options)
        yield sample(aten.randint.low_generator, 0, 2, sizes, generator=None, **options)
    yield sample(aten.randperm.default, 5, device=device)
    yield sample(aten.randperm.generator, 5, generator=None, device=device)


@source("own.indexing", EVERY_DTYPE)
def indexing(make: Maker) -> Iterator[Sample]:
    rows, grid, mask = make.indices(2, 3), make.indices(2, 2, 3), make.exactly([True, False, True])
    for indices in ([rows], [None, rows], [rows, None, rows], [None, grid, rows], [grid.int()], [None, mask], [mask]):
        x = make(3, 3, 4, 5, grad=True)
        yield sample(aten.index.Tensor, x, indices)
        values = torch.ones_like(aten.index.Tensor(x.detach(), indices))
        yield sample(aten.index_put.default, x, indices, values)
        yield sample(aten._index_put_impl_.default, make(3, 3, 4, 5), indices, values, True)
    for sizes in _SHAPES[1:]:
        x, index = make(*sizes), make.indices(2, *sizes)
        yield sample(aten.scatter.reduce, x, 0, index, make(*sizes), reduce="add")
        yield sample(aten.scatter.value_reduce, x, 0, index, 1, reduce="multiply")
        yield sample(aten.fill_.Tensor, x.clone(), make())
        yield sample(aten.masked_fill.Tensor, x, index.bool(), make())
        yield sample(aten.unique_dim_consecutive.default, x, 0, True, True)
        yield sample(aten._unique.default, x, True, True)
        yield sample(aten._unique.default, x)
        yield sample(aten.is_set_to.default, x, x)
        yield sample(aten.set_.source_Tensor, make(2), x)
        yield sample(aten.set_.default, make(*sizes))
        yield sample(aten._stack.default, [x, make(*sizes)], 0)
        yield sample(aten._reshape_alias.default, x, [x.numel()], [1])
        yield sample(aten._unsafe_view.default, x, [1, -1, 1])
        yield sample(aten.expand.default, make(*sizes, 1), [2, 1, *[-1] * len(sizes), 3])


@source("own.limits", EVERY_DTYPE)
def extreme_scalars(make: Maker) -> Iterator[Sample]:
    """Numbers that many dtypes cannot hold. Whether eager refuses them is for the check to find out."""
    device = torch.device(make.device)
    for number in (math.inf, -math.inf, math.nan, 1e10, 1e39, 2**40, -1, 1j):
        x = make(1, 2, 3)
        yield probe(torch.masked_fill, x, make(3, dtype=torch.bool), number)
        yield probe(torch.full, (2, 3), number, dtype=make.dtype, device=device)
        yield probe(torch.full, (), number, dtype=make.dtype, device=device)
        yield probe(torch.full_like, x, number)
        yield probe(torch.fill, x, number)
        yield probe(aten.constant_pad_nd.default, x, (1, 1), number)
        yield probe(torch.linspace, 0, number, 3, dtype=make.dtype, device=device)
        yield probe(torch.histc, x, 3, 0, number)
    for scale in (math.inf, -math.inf, math.nan, -1.0):
        yield probe(F.interpolate, make(1, 2, 3), scale_factor=scale)


@source("own.reductions", FLOAT_DTYPES)
def reductions(make: Maker) -> Iterator[Sample]:
    for sizes in _SHAPES[1:]:
        x = make(*sizes)
        for keepdim in (True, False):
            yield sample(aten.nansum.default, x, [], keepdim)
            yield sample(aten._aminmax.dim, x, 0, keepdim)
            yield sample(aten.norm.ScalarOpt_dim_dtype, x, 2, [0], keepdim, dtype=torch.float64)
            yield from (sample(op.default, x, 2, [0], keepdim) for op in operators("linalg__powsum"))
        yield sample(aten._aminmax.default, x)
        yield sample(aten._logcumsumexp.default, x, 0)
        for op in operators("_cummax_helper _cummin_helper"):
            yield sample(op.default, x, make(*sizes), make.indices(1, *sizes), 0)
