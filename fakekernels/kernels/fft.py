"""The three FFT kernels."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.layouts import dense, iterator
from fakekernels.layouts.fft import by_falling_stride, pass_order
from fakekernels.layouts.symbolic import (
    Int,
    Ints,
    has_elements,
    hint,
    is_empty,
    is_unbacked,
    larger,
    same,
    surely,
    with_size,
)
from fakekernels.rules.checks import require, require_dtype, shape
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import (
    ARITHMETIC,
    COMPLEX,
    COMPLEX_HALF,
    FLOATS,
    FULL_FLOATS,
    HALVES,
    complex_form,
    real_part,
)
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Defer, Resized, Spec, like, new, spec_of
from fakekernels.target import CPU, CUDA, FFT, Target

kernel = Family(__name__, "mkl/SpectralOps.cpp, cuda/SpectralOps.cpp", CPU | CUDA)

_CUFFT_MAX_DIMS = 3
_NORMALIZATIONS = (0, 1, 2)
_UNMODELLED = Defer("complex32 is modelled for cuFFT only")


def _one_pass(x: Spec, dims: Sequence[int], sizes: Ints, dtype: torch.dtype) -> Spec:
    return Spec(sizes, dense.in_order(sizes, pass_order(x.strides, dims)), dtype)


def _complex_passes(x: Spec, dims: Sequence[int], library: FFT) -> Spec:
    """MKL takes all dims at once; cuFFT the innermost three of those that remain."""
    remaining = list(dims)
    while remaining:
        remaining = by_falling_stride(remaining, x.strides)
        count = _CUFFT_MAX_DIMS if library is FFT.CUFFT else len(remaining)
        x, remaining = _one_pass(x, remaining[-count:], x.sizes, x.dtype), remaining[:-count]
    return x


def _cufft_goes_direct(dims: Sequence[int]) -> bool:
    return len(dims) <= _CUFFT_MAX_DIMS and list(dims[:2]) != [0, 1]


def _takes_empty_batches(on: Target) -> bool:
    """cuFFT's route learnt it in the same release as MKL's."""
    return on.fft is FFT.POCKETFFT or on.release >= versions.MKL_FFT_TAKES_EMPTY_BATCHES


def _check(on: Target, x: Tensor, dims: Sequence[int], normalization: int) -> None:
    require(len(dims) > 0, lambda: "needs at least one dim to transform")
    is_valid = len(set(dims)) == len(dims) and all(0 <= dim < x.ndim for dim in dims)
    require(is_valid, lambda: f"dims must be distinct and lie in [0, {x.ndim}), got {list(dims)}")
    if on.fft is FFT.POCKETFFT:
        require(normalization in _NORMALIZATIONS, lambda: f"normalization must be 0, 1 or 2, got {normalization}")
    if not _takes_empty_batches(on):
        require(has_elements(x.shape), lambda: f"{on.fft.value} cannot transform an empty tensor, got {shape(x)}")


def _is_modelled(on: Target, x: Tensor) -> bool:
    return on.fft is FFT.CUFFT or x.dtype not in COMPLEX_HALF


def _require_half_lengths(x: Tensor, lengths: Ints) -> None:
    if real_part(x.dtype) == torch.float16:
        for length in lengths:
            is_power_of_two = 2**62 % length == 0
            require(is_power_of_two, lambda: f"in half precision, lengths must be powers of two, got {list(lengths)}")


@kernel("_fft_c2c", dtypes=ARITHMETIC, out=None)
def fft_c2c(on: Target, self: Tensor, dim: Ints, normalization: int, forward: bool) -> Spec | Defer:
    if not _is_modelled(on, self):
        return _UNMODELLED
    require_dtype(self, COMPLEX | COMPLEX_HALF)
    dims = list(map(int, dim))  # The schema lets them be symbolic.
    if not dims:
        return like(self)
    _check(on, self, dims, normalization)
    if on.fft is FFT.POCKETFFT or is_empty(self.shape):
        return new(self.shape, self.dtype)
    _require_half_lengths(self, [self.shape[each] for each in dims])
    return _complex_passes(spec_of(self), dims, on.fft)


@kernel("_fft_r2c", dtypes=ARITHMETIC, out=None)
def fft_r2c(on: Target, self: Tensor, dim: Sequence[int], normalization: int, onesided: bool) -> Spec | Defer:
    if not _is_modelled(on, self):
        return _UNMODELLED
    are_named = on.fft is not FFT.CUFFT and on.release >= versions.FFT_NAMES_DTYPE_ERRORS
    require_dtype(self, FLOATS, error=TypeError if are_named else RuntimeError)
    built_for = FULL_FLOATS | _cufft_halves(on) if on.fft is FFT.CUFFT else FULL_FLOATS
    _check(on, self, dim, normalization)
    last = dim[-1]
    halved = with_size(self.shape, last, self.shape[last] // 2 + 1)
    sizes, dtype = halved if onesided else self.shape, complex_form(self.dtype)
    if on.fft is not FFT.POCKETFFT and is_empty(sizes):
        return new(sizes, dtype if on.fft is FFT.CUFFT else self.dtype.to_complex())
    require_dtype(self, built_for, error=NotImplementedError if are_named else RuntimeError)
    if on.fft is FFT.POCKETFFT:
        return new(sizes, dtype)
    require(has_elements(self.shape), lambda: f"{on.fft.value} cannot transform an empty dim, got {shape(self)}")
    if on.fft is FFT.MKL:
        return _one_pass(spec_of(self), [*by_falling_stride(dim[:-1], self.stride()), last], sizes, dtype)
    return _cufft_real_to_complex(self, dim, halved, sizes)


def _cufft_halves(on: Target) -> frozenset[torch.dtype]:
    return HALVES if on.release >= versions.CUFFT_TAKES_BFLOAT16 else frozenset({torch.float16})


def _cufft_real_to_complex(x: Tensor, dims: Sequence[int], halved: Ints, sizes: Ints) -> Spec:
    last, dtype = dims[-1], complex_form(x.dtype)
    lengths = [x.shape[dim] for dim in dims]
    _require_half_lengths(x, lengths)
    are_powers_of_two = all(is_unbacked(length) or hint(length).bit_count() == 1 for length in lengths)
    source, is_direct = spec_of(x), _cufft_goes_direct(dims)
    if x.dtype == torch.bfloat16 and not are_powers_of_two:
        source = like(x, torch.float32)
    elif hint(x.storage_offset()) % 2:  # cuFFT needs the alignment of a complex number, so it gets a copy.
        order = [*(dim for dim in range(x.ndim) if dim != last), last]
        source = source._replace(strides=dense.in_order(x.shape, order))
    is_mirrored = hint(sizes[last]) != hint(halved[last])
    if is_direct:
        is_widened = x.dtype == torch.bfloat16 and are_powers_of_two and is_mirrored
        return new(sizes, dtype) if is_widened else _one_pass(source, dims, sizes, dtype)
    if is_mirrored if is_unbacked(sizes[last]) else not surely(same(sizes[last], halved[last])):  # 2 is its own half.
        return new(sizes, dtype)
    return _complex_passes(_one_pass(source, [last], sizes, dtype), dims[:-1], FFT.CUFFT)


@kernel("_fft_c2r", dtypes=ARITHMETIC, out=None)
def fft_c2r(on: Target, self: Tensor, dim: Sequence[int], normalization: int, last_dim_size: Int) -> Spec | Defer:
    if not _is_modelled(on, self):
        return _UNMODELLED
    require_dtype(self, COMPLEX | COMPLEX_HALF)
    _check(on, self, dim, normalization)
    last = dim[-1]
    require(last_dim_size >= 0, lambda: f"the output length cannot be negative, got {last_dim_size}")
    sizes, dtype = with_size(self.shape, last, last_dim_size), real_part(self.dtype)
    is_direct = on.fft is FFT.CUFFT and _cufft_goes_direct(dim)
    if not (is_empty(self.shape) or (is_direct and is_empty(sizes))):
        _require_half_lengths(self, [self.shape[each] for each in dim[:-1]])
    if on.fft is FFT.POCKETFFT or (_takes_empty_batches(on) and is_empty(sizes)):
        return new(sizes, dtype)
    fits = self.shape[last] >= last_dim_size // 2 + 1
    require(
        fits & (last_dim_size > 0),
        lambda: f"an output length of {last_dim_size} does not fit dim {last} of {shape(self)}",
    )
    _require_half_lengths(self, [larger(self.shape[last], last_dim_size)])
    if is_direct:
        return _one_pass(new(self.shape, self.dtype), dim, sizes, dtype)
    return _one_pass(_complex_passes(spec_of(self), dim[:-1], on.fft), [last], sizes, dtype)


def _into(on: Target, target: Tensor, result: Spec, is_mirrored: bool = False) -> Tensor | Resized:
    """On CPU the result is copied into `out`. On CUDA it is scaled into it, elementwise."""
    if on.device == "cpu":
        return into(target, result._replace(dtype=target.dtype), Out(contiguous=True))
    if is_mirrored:
        return into(target, result, Out(contiguous=True, casts=True))
    strides = iterator.elementwise(result.sizes, [(result.sizes, result.strides), ((), ())])
    return into(target, result._replace(strides=strides), Out(casts=True))


@kernel("_fft_c2c.out", dtypes=ARITHMETIC)
def fft_c2c_out(
    on: Target, self: Tensor, dim: Ints, normalization: int, forward: bool, *, out: Sequence[Tensor]
) -> Tensor | Resized | Defer:
    result = fft_c2c(on, self, dim, normalization, forward) if _is_modelled(on, out[0]) else _UNMODELLED
    return result if isinstance(result, Defer) else _into(on, out[0], result)


@kernel("_fft_r2c.out", dtypes=ARITHMETIC)
def fft_r2c_out(
    on: Target, self: Tensor, dim: Sequence[int], normalization: int, onesided: bool, *, out: Sequence[Tensor]
) -> Tensor | Resized | Defer:
    result = fft_r2c(on, self, dim, normalization, onesided) if _is_modelled(on, out[0]) else _UNMODELLED
    if isinstance(result, Defer):
        return result
    if not onesided:  # It computes one half first.
        fft_r2c(on, self, dim, normalization, True)
    return _into(on, out[0], result, is_mirrored=not onesided)


@kernel("_fft_c2r.out", dtypes=ARITHMETIC)
def fft_c2r_out(
    on: Target, self: Tensor, dim: Sequence[int], normalization: int, last_dim_size: Int, *, out: Sequence[Tensor]
) -> Tensor | Resized | Defer:
    result = fft_c2r(on, self, dim, normalization, last_dim_size) if _is_modelled(on, out[0]) else _UNMODELLED
    return result if isinstance(result, Defer) else _into(on, out[0], result)
