"""What every TensorIterator kernel shares: broadcasting, type promotion and the layout of its result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.layouts import iterator
from fakekernels.layouts.symbolic import hints
from fakekernels.rules.checks import broadcast, require, require_kernel_for, require_same_dtype
from fakekernels.rules.dtypes import (
    ARITHMETIC,
    MODELLED,
    DTypes,
    at_least_float,
    can_cast,
    common_dtype,
)
from fakekernels.rules.forms import Out
from fakekernels.rules.results import Spec, converted, spec_of
from fakekernels.target import Target

ITERATES = Out(casts=True, iterates=True)
ITERATES_UNCAST = Out(iterates=True)
_NO_DIMS = ((), ())


def iterate(operands: Sequence[Any], dtype: torch.dtype, common: torch.dtype | None = None) -> Spec:
    """The result over tensors, specs and numbers, listed in the kernel's own order.

    Each is first copied into the `common` dtype, if there is one, and the strides of that copy count.
    """
    layouts: list[iterator.Operand] = []
    for operand in operands:
        if isinstance(operand, (Tensor, Spec)):
            spec = spec_of(operand) if common is None else converted(operand, common)
            layouts.append((spec.sizes, spec.strides))
        else:
            layouts.append(_NO_DIMS)
    sizes = layouts[0][0] if len(layouts) == 1 else broadcast(*[sizes for sizes, _ in layouts])
    return Spec(sizes, iterator.elementwise(sizes, layouts), dtype)


def computed_in(on: Target, operands: Sequence[Any], dtype: torch.dtype) -> Spec:
    """The CPU copies each operand into that dtype. CUDA converts as it reads, so each votes with its own strides."""
    return iterate(operands, dtype, None if on.is_cuda else dtype)


def promoted(on: Target, *operands: Any, built_for: DTypes = ARITHMETIC, to_float: bool = False) -> Spec:
    """The result of a kernel that computes in, and returns, its operands' common dtype."""
    common = common_dtype(on, operands)
    if to_float:
        common = at_least_float(on, common)
    require_kernel_for(common, built_for)
    return computed_in(on, operands, common)


def uniform(*operands: Tensor, built_for: DTypes = MODELLED) -> Spec:
    """The result of a kernel that does not promote."""
    require_same_dtype(*operands)
    require_kernel_for(operands[0], built_for)
    return iterate(operands, operands[0].dtype)


def written_over(target: Spec, result: Spec) -> Spec:
    """A kernel allocates `target` and iterates into it. It keeps its layout unless the result is wider."""
    return target if hints(target.sizes) == hints(result.sizes) else result


def into_dtype(result: Spec, dtype: torch.dtype) -> Spec:
    require(can_cast(result.dtype, dtype), lambda: f"a result of {result.dtype} cannot be cast to {dtype}")
    return result._replace(dtype=dtype)
