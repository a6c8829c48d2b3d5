"""The three FFT kernels. Mirrors mkl/SpectralOps.cpp and cuda/SpectralOps.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.backends import CPU_AND_CUDA, FFT, fft_library
from fakekernels.layouts import dense, iterator
from fakekernels.layouts.fft import by_falling_stride, pass_order
from fakekernels.layouts.symbolic import Int, Ints, has_elements, hint, is_empty, is_unbacked, larger, with_size
from fakekernels.rules.checks import require, require_dtype, shape
from fakekernels.rules.define import kernel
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
from fakekernels.rules.forms import Function, Out, into
from fakekernels.rules.results import STOCK, Spec, like, new, spec_of

_CUFFT_MAX_DIMS = 3
_NORMALIZATIONS = (0, 1, 2)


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


def _takes_empty_batches(library: FFT) -> bool:
    """cuFFT's route learnt it in the same release as MKL's."""
    return library is FFT.POCKETFFT or versions.TORCH >= versions.MKL_FFT_TAKES_EMPTY_BATCHES


def _check(x: Tensor, dims: Sequence[int], normalization: int, library: FFT) -> None:
    require(len(dims) > 0, lambda: "needs at least one dim to transform")
    is_valid = len(set(dims)) == len(dims) and all(0 <= dim < x.ndim for dim in dims)
    require(is_valid, lambda: f"dims must be distinct and lie in [0, {x.ndim}), got {list(dims)}")
    if library is FFT.POCKETFFT:
        require(normalization in _NORMALIZATIONS, lambda: f"normalization must be 0, 1 or 2, got {normalization}")
    if not _takes_empty_batches(library):
        require(has_elements(x.shape), lambda: f"{library.value} cannot transform an empty tensor, got {shape(x)}")


def _is_modelled(x: Tensor, library: FFT) -> bool:
    return library is FFT.CUFFT or x.dtype not in COMPLEX_HALF


def _require_half_lengths(x: Tensor, lengths: Ints) -> None:
    if real_part(x.dtype) == torch.float16:
        for length in lengths:
            is_power_of_two = 2**62 % length == 0
            require(is_power_of_two, lambda: f"in half precision, lengths must be powers of two, got {list(lengths)}")


@kernel("_fft_c2c", devices=CPU_AND_CUDA, dtypes=ARITHMETIC, out=None)
def complex_to_complex(x: Tensor, dims: Sequence[int], normalization: int, forward: bool) -> Spec:
    library = fft_library(x.device)
    if not _is_modelled(x, library):
        return STOCK
    require_dtype(x, COMPLEX | COMPLEX_HALF)
    dims = list(map(int, dims))  # The schema lets them be symbolic.
    if not dims:
        return like(x)
    _check(x, dims, normalization, library)
    if library is FFT.POCKETFFT or is_empty(x.shape):
        return new(x.shape, x.dtype)
    _require_half_lengths(x, [x.shape[dim] for dim in dims])
    return _complex_passes(spec_of(x), dims, library)


@kernel("_fft_r2c", devices=CPU_AND_CUDA, dtypes=ARITHMETIC, out=None)
def real_to_complex(x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Spec:
    library = fft_library(x.device)
    if not _is_modelled(x, library):
        return STOCK
    are_named = library is not FFT.CUFFT and versions.TORCH >= versions.FFT_NAMES_DTYPE_ERRORS
    require_dtype(x, FLOATS, error=TypeError if are_named else RuntimeError)
    built_for = FULL_FLOATS | _cufft_halves() if library is FFT.CUFFT else FULL_FLOATS
    _check(x, dims, normalization, library)
    last = dims[-1]
    halved = with_size(x.shape, last, x.shape[last] // 2 + 1)
    sizes, dtype = halved if onesided else x.shape, complex_form(x.dtype)
    if library is not FFT.POCKETFFT and is_empty(sizes):
        return new(sizes, dtype if library is FFT.CUFFT else x.dtype.to_complex())
    require_dtype(x, built_for, error=NotImplementedError if are_named else RuntimeError)
    if library is FFT.POCKETFFT:
        return new(sizes, dtype)
    require(has_elements(x.shape), lambda: f"{library.value} cannot transform an empty dim, got {shape(x)}")
    if library is FFT.MKL:
        return _one_pass(spec_of(x), [*by_falling_stride(dims[:-1], x.stride()), last], sizes, dtype)
    return _cufft_real_to_complex(x, dims, halved, sizes)


def _cufft_halves() -> frozenset[torch.dtype]:
    return HALVES if versions.TORCH >= versions.CUFFT_TAKES_BFLOAT16 else frozenset({torch.float16})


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
    if is_mirrored:
        return new(sizes, dtype)
    return _complex_passes(_one_pass(source, [last], sizes, dtype), dims[:-1], FFT.CUFFT)


@kernel("_fft_c2r", devices=CPU_AND_CUDA, dtypes=ARITHMETIC, out=None)
def complex_to_real(x: Tensor, dims: Sequence[int], normalization: int, length: Int) -> Spec:
    library = fft_library(x.device)
    if not _is_modelled(x, library):
        return STOCK
    require_dtype(x, COMPLEX | COMPLEX_HALF)
    _check(x, dims, normalization, library)
    last = dims[-1]
    require(length >= 0, lambda: f"the output length cannot be negative, got {length}")
    sizes, dtype = with_size(x.shape, last, length), real_part(x.dtype)
    is_direct = library is FFT.CUFFT and _cufft_goes_direct(dims)
    if not (is_empty(x.shape) or (is_direct and is_empty(sizes))):
        _require_half_lengths(x, [x.shape[dim] for dim in dims[:-1]])
    if library is FFT.POCKETFFT or (_takes_empty_batches(library) and is_empty(sizes)):
        return new(sizes, dtype)
    fits = x.shape[last] >= length // 2 + 1
    require(fits & (length > 0), lambda: f"an output length of {length} does not fit dim {last} of {shape(x)}")
    _require_half_lengths(x, [larger(x.shape[last], length)])
    if is_direct:
        return _one_pass(new(x.shape, x.dtype), dims, sizes, dtype)
    return _one_pass(_complex_passes(spec_of(x), dims[:-1], library), [last], sizes, dtype)


def _out_form(transform: Function) -> Function:
    """On CPU the result is copied into `out`. On CUDA it is scaled into it, elementwise."""

    def rule(x: Tensor, dims: Sequence[int], normalization: int, option: Any, *, out: Sequence[Tensor]) -> Any:
        if not all(_is_modelled(each, fft_library(x.device)) for each in (x, out[0])):
            return STOCK
        result = transform(x, dims, normalization, option)
        is_mirrored = transform is real_to_complex and not option
        if is_mirrored:  # It computes one half first.
            transform(x, dims, normalization, True)
        if x.device.type == "cpu":
            return into(out[0], result._replace(dtype=out[0].dtype), Out(contiguous=True))
        if is_mirrored:
            return into(out[0], result, Out(contiguous=True, casts=True))
        strides = iterator.elementwise(result.sizes, [(result.sizes, result.strides), ((), ())])
        return into(out[0], result._replace(strides=strides), Out(casts=True))

    return rule


kernel("_fft_c2c.out", devices=CPU_AND_CUDA, dtypes=ARITHMETIC)(_out_form(complex_to_complex))
kernel("_fft_r2c.out", devices=CPU_AND_CUDA, dtypes=ARITHMETIC)(_out_form(real_to_complex))
kernel("_fft_c2r.out", devices=CPU_AND_CUDA, dtypes=ARITHMETIC)(_out_form(complex_to_real))
