"""New tensors, copies and fills. Mirrors TensorFactories.cpp, RangeFactories.cpp and Fill.cpp."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.kernels.tensor.sampling import require_random_range
from fakekernels.layouts import dense
from fakekernels.layouts.symbolic import Ints, all_same, equals, is_empty, surely
from fakekernels.rules.checks import (
    require,
    require_all_fit,
    require_dtype,
    require_fill,
    require_kernel_for,
    require_lengths_not_negative,
    require_ndim,
)
from fakekernels.rules.define import kernel
from fakekernels.rules.dtypes import BOOL, INEXACT, NUMBERS, REALS, at_least_float, common_dtype, dtype_of_number
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import STOCK, Resized, Spec, formatted, like, new, suggested_format

_Scalar = Any
_Format = torch.memory_format | None


def _in_format(sizes: Ints, dtype: torch.dtype, memory_format: torch.memory_format) -> Spec:
    fits = memory_format in (torch.contiguous_format, dense.CHANNELS_LAST_FORMATS.get(len(sizes)))
    require(fits, lambda: f"{memory_format} does not fit sizes {list(sizes)}")
    return formatted(sizes, dtype, memory_format)


def _like_in(x: Tensor, dtype: torch.dtype | None, memory_format: _Format) -> Spec:
    if memory_format is None or memory_format == torch.preserve_format:
        return like(x, dtype)
    return _in_format(x.shape, dtype or x.dtype, memory_format)


@kernel("clone")
def clone(x: Tensor, memory_format: _Format) -> Spec:
    return _like_in(x, None, memory_format)


@kernel("_to_copy", out=None)
def to_copy(
    x: Tensor, dtype: Any, layout: Any, device: Any, pinned: bool, non_blocking: bool, memory_format: _Format
) -> Spec:
    return STOCK if pinned else _like_in(x, dtype, memory_format)


def _no_check(*args: Any) -> None:
    pass


def _register_like(
    name: str, check: Callable[..., None] = _no_check, check_out: Callable[..., None] = _no_check
) -> None:
    """These end in dtype, layout, device, pin_memory and memory_format; their out= forms in memory_format alone."""

    def into_given(x: Tensor, *args: Any) -> Spec:
        check_out(*args)
        return _like_in(x, None, args[-1])

    def rule(x: Tensor, *args: Any) -> Spec:
        *leading, dtype, _, _, pinned, memory_format = args
        check(x, dtype or x.dtype, *leading)
        return STOCK if pinned else _like_in(x, dtype, memory_format)

    kernel(name, out=Out(rule=into_given, sets_dtype=True))(rule)


def _require_normal(sizes: Ints, dtype: torch.dtype) -> None:
    if not is_empty(sizes):
        require_kernel_for(dtype, INEXACT)


def _require_range(x: Tensor, dtype: torch.dtype, *args: Any) -> None:
    require_kernel_for(dtype, REALS | BOOL)
    if isinstance(args[0], Tensor):
        require_ndim(args[0], [0], "high")
    _require_limits(*args, dtype=dtype)


def _require_limits(*args: Any, dtype: torch.dtype = torch.int64) -> None:
    if limits := [each for each in args if isinstance(each, (int, torch.SymInt))]:
        low, high = limits if len(limits) == 2 else (0, *limits)
        require_random_range(low, high, dtype)


for _name in ("empty_like", "zeros_like", "ones_like"):
    _register_like(_name)
_register_like("full_like", lambda x, dtype, value: require_fill(value, dtype, x.shape))
for _name in ("default", "generator"):
    _register_like(f"rand_like.{_name}", lambda x, dtype, *generator: require_kernel_for(dtype, INEXACT))
    _register_like(f"randn_like.{_name}", lambda x, dtype, *generator: _require_normal(x.shape, dtype))
for _name in ("default", "Tensor", "low_dtype", "generator", "Tensor_generator", "low_generator_dtype"):
    _register_like(f"randint_like.{_name}", _require_range, _require_limits)


@kernel("fill.Scalar", "fill.Tensor")
def fill(x: Tensor, value: Any) -> Spec:
    if isinstance(value, Tensor):
        require_ndim(value, [0], "value")
    else:
        require_fill(value, x.dtype, x.shape)
    return like(x)


@kernel("zero")
def zero(x: Tensor) -> Spec:
    return like(x)


def _sized(sizes: Ints, dtype: torch.dtype, pinned: bool | None) -> Spec:
    require_lengths_not_negative(sizes)
    return STOCK if pinned else new(sizes, dtype)


@kernel("full", out=None)
def full(sizes: Ints, value: _Scalar, dtype: Any, layout: Any, device: Any, pinned: bool | None) -> Spec:
    dtype = dtype or dtype_of_number(value)
    require_fill(value, dtype, sizes)
    return _sized(sizes, dtype, pinned)


@kernel("full.out")
def full_out(sizes: Ints, value: _Scalar, *, out: Sequence[Tensor]) -> Any:
    return into(out[0], full(sizes, value, out[0].dtype, None, None, None))


@kernel("new_full", out=None)
def new_full(x: Tensor, sizes: Ints, value: _Scalar, dtype: Any, *options: Any) -> Spec:
    return full(sizes, value, dtype or x.dtype, *options)


@kernel("new_full.out")
def new_full_out(x: Tensor, sizes: Ints, value: _Scalar, *, out: Sequence[Tensor]) -> Any:
    return full_out(sizes, value, out=out)


@kernel("new_empty.out", "new_zeros.out", "new_ones.out", "new_empty_strided.out")
def new_out(x: Tensor, sizes: Ints, *strides: Ints, out: Sequence[Tensor]) -> Any:
    return into(out[0], _sized(sizes, out[0].dtype, None))


@kernel("scalar_tensor", out=None)
def scalar_tensor(value: _Scalar, dtype: Any, layout: Any, device: Any, pinned: bool | None) -> Spec:
    require_fill(value, dtype or torch.get_default_dtype(), ())
    return STOCK  # The fake mode keeps the value, as a constant.


@kernel("linspace", out=None)
def linspace(start: _Scalar, end: _Scalar, steps: int, dtype: Any, layout: Any, device: Any, pinned: Any) -> Spec:
    require(steps >= 0, lambda: f"steps cannot be negative, got {steps}")
    natural = at_least_float(common_dtype((start, end)))
    dtype = dtype or natural
    require(dtype.is_complex or not natural.is_complex, lambda: f"complex ends cannot go into {dtype}")
    if steps == 1:
        require_fill(start, dtype, ())
    elif steps:
        require_kernel_for(dtype, NUMBERS)
        require_all_fit((start, end), dtype)
    return _sized([steps], dtype, pinned)


@kernel("linspace.out")
def linspace_out(start: _Scalar, end: _Scalar, steps: int, *, out: Sequence[Tensor]) -> Any:
    result = linspace(start, end, steps, out[0].dtype, None, None, None)
    return out[0] if equals(out[0].numel(), steps) else into(out[0], result)


@kernel("resize", in_place=False)
def resize(x: Tensor, sizes: Ints, memory_format: _Format) -> Spec:
    require_lengths_not_negative(sizes)
    if memory_format is None:
        return like(x) if surely(all_same(x.shape, sizes)) else new(sizes, x.dtype)
    return _in_format(sizes, x.dtype, memory_format)


@kernel("resize_")
def resize_in_place(x: Tensor, sizes: Ints, memory_format: _Format) -> Any:
    result = resize(x, sizes, memory_format)
    if not x._has_symbolic_sizes_strides:
        return STOCK
    return x if memory_format is None and surely(all_same(x.shape, sizes)) else Resized(x, result)


@kernel("resize_as", in_place=False)
def resize_as(x: Tensor, template: Tensor, memory_format: _Format) -> Spec:
    return resize(
        x, template.shape, suggested_format(template) if memory_format == torch.preserve_format else memory_format
    )


@kernel("randn", "randn.generator", out=None)
def normal_floats(sizes: Ints, *options: Any) -> Spec:
    dtype = options[-4] or torch.get_default_dtype()
    _require_normal(sizes, dtype)
    return _sized(sizes, dtype, options[-1])


@kernel("rand", "rand.generator", out=None)
def uniform_floats(sizes: Ints, *options: Any) -> Spec:
    require_kernel_for(options[-4] or torch.get_default_dtype(), INEXACT)
    return normal_floats(sizes, *options)


@kernel("randint", "randint.generator", "randint.low", "randint.low_generator", out=None)
def random_integers_sized(*args: Any) -> Spec:
    given: list[Any] = [each for each in args[:-4] if isinstance(each, (int, torch.SymInt, list))]
    *limits, sizes = given
    dtype, _, _, pinned = args[-4:]
    dtype = dtype or torch.get_default_dtype()
    require_dtype(dtype, REALS | BOOL)
    require_random_range(limits[0] if len(limits) == 2 else 0, limits[-1], dtype)
    return _sized(sizes, dtype, pinned)
