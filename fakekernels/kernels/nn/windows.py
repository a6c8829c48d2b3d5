"""What the kernels that slide a window over images share."""

from __future__ import annotations

from torch import Tensor

from fakekernels.layouts.premises import is_known
from fakekernels.layouts.symbolic import Int, Ints, has_elements, is_identical, is_unbacked, surely, times
from fakekernels.rules.checks import require, require_length, require_ndim, shape


def require_batch_of(x: Tensor, ndim: int, name: str = "input") -> None:
    """Images of `ndim` dims with channels, and perhaps a batch dim. Only that one may be empty."""
    require_ndim(x, (ndim + 1, ndim + 2), name)
    require(has_elements(x.shape[-ndim - 1 :]), lambda: f"only the batch dim of {name} may be empty, got {shape(x)}")


def per_dim(values: Ints, ndim: int, name: str, least: int) -> Ints:
    """One value stands for all dims."""
    require_length(values, {1, ndim}, name)
    for value in values:
        require(value >= least, lambda: f"{name} must be at least {least}, got {list(values)}")
    return values if len(values) == ndim else [values[0]] * ndim


def window_span(width: Int, dilation: Int) -> Int:
    return times(dilation, width - 1) + 1


def window_count(size: Int, span: Int, step: Int, padding: Int, ceil_mode: bool = False) -> Int:
    reach = size + (2 * padding - span + (step - 1 if ceil_mode else 0))
    count = reach + 1 if is_identical(step, 1) else reach // step + 1
    if not ceil_mode or (is_unbacked(size) and is_known(padding + step <= span)):
        return count
    # The last window must start inside the image or its left padding. That has a closed form, but for an unbacked size
    # Inductor's lowering keeps the window, and would give one too many.
    return count - 1 if surely((count - 1) * step >= size + padding) else count


def require_windows(counts: Ints, x: Tensor) -> None:
    for count in counts:
        require(count >= 1, lambda: f"no window fits the input's {shape(x)}")
