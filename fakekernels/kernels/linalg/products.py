"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels import versions
from fakekernels.kernels.linalg.matrix import matrix_product, multipliable, product_sizes
from fakekernels.layouts.iterator import expanded_strides
from fakekernels.layouts.symbolic import (
    Int,
    Ints,
    all_same,
    example_of,
    has_elements,
    hint,
    hints,
    is_empty,
    same,
    surely,
)
from fakekernels.layouts.view import view_strides
from fakekernels.rules.checks import (
    broadcast,
    require,
    require_all_fit,
    require_expandable,
    require_fill,
    require_fits,
    require_kernel_for,
    require_min_ndim,
    require_ndim,
    require_same_dtype,
    require_sizes,
    shape,
    unchecked,
    wrap_dim,
    wrap_dims,
)
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS, INEXACT, NUMBERS, REALS, Scalar, accumulator
from fakekernels.rules.elementwise import ITERATES, into_dtype, promoted
from fakekernels.rules.forms import Out, into
from fakekernels.rules.results import Resized, Spec, contiguous_like, new, spec_of
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "LinearAlgebra.cpp, Blas.cpp", CPU | CUDA)


@kernel("mm")
def mm(on: Target, self: Tensor, mat2: Tensor) -> Spec:
    return matrix_product(on, self, mat2)


def _batched(on: Target, self: Tensor, mat2: Tensor) -> Spec:
    sizes = product_sizes(self, mat2, 3)
    return new(sizes, mat2.dtype) if is_empty([*self.shape, *mat2.shape]) else matrix_product(on, self, mat2, 3)


@kernel("bmm", out=Out(rule=_batched))
def bmm(on: Target, self: Tensor, mat2: Tensor) -> Spec:
    """Where Triton is installed, torch has its own kernel for outer products on CUDA, which takes integers."""
    is_outer = on.is_cuda and self.ndim == 3 and example_of(self.shape[2]) == 1 and self.dtype == mat2.dtype
    with unchecked(is_outer and on.release >= versions.BMM_OF_OUTER_PRODUCTS_IN_TRITON):
        return _batched(on, self, mat2)


def _added(on: Target, x: Tensor | Spec, result: Spec, factor_sizes: Ints, beta: Scalar, alpha: Scalar) -> Spec:
    """beta * x + alpha * result. With nothing to multiply, x is scaled by an elementwise kernel."""
    require_same_dtype(result, x)  # type: ignore[arg-type]
    require_expandable(spec_of(x).sizes, result.sizes, "the addend")
    if not is_empty(factor_sizes):
        require_all_fit((beta, alpha), accumulator(result.dtype))
    elif not is_empty(result.sizes) and beta != 0:
        into_dtype(promoted(on, x, beta), x.dtype)
    return result


@kernel("addmm")
def addmm(on: Target, self: Tensor, mat1: Tensor, mat2: Tensor, beta: Scalar, alpha: Scalar) -> Spec:
    result, sizes = matrix_product(on, mat1, mat2), [*mat1.shape, *mat2.shape]
    if on.is_cuda and is_empty(sizes):  # The addend is scaled by beta in its own dtype.
        beta = 0
    return _added(on, self, result, sizes, beta, alpha)


@kernel("_addmm_activation")
def addmm_activation(
    on: Target, self: Tensor, mat1: Tensor, mat2: Tensor, beta: Scalar, alpha: Scalar, use_gelu: bool
) -> Spec:
    require_kernel_for(self, FLOATS if use_gelu else REALS)
    return addmm(on, self, mat1, mat2, beta, alpha)


@kernel("addmv", out=None)
def addmv(on: Target, self: Tensor, mat: Tensor, vec: Tensor, beta: Scalar, alpha: Scalar) -> Spec:
    addend = spec_of(self)
    if on.release < versions.ADDMV_CHECKS_ADDEND_DTYPE and not is_empty(mat.shape):
        addend = addend._replace(dtype=mat.dtype)
    result = mv(on, mat, vec)
    is_whole = all_same(self.shape, result.sizes) is True  # Then an empty matrix changes no size.
    if beta == 0 or (not is_empty(mat.shape) if is_whole else surely(has_elements(mat.shape))):
        return _added(on, addend, result, mat.shape, beta, alpha)
    # The addend is scaled, by beta in its own dtype, into the result, which shrinks to its sizes.
    require_fill(on, beta, addend.dtype, ())
    _added(on, addend, result, mat.shape, 0, alpha)
    return contiguous_like(self, addend.dtype)


@kernel("addmv.out")
def addmv_out(
    on: Target, self: Tensor, mat: Tensor, vec: Tensor, beta: Scalar, alpha: Scalar, *, out: Sequence[Tensor]
) -> Tensor | Resized:
    result = addmv(on, self, mat, vec, beta, alpha)
    return into(out[0], result, Out(restrides=hints(result.sizes) != hints(mat.shape[:1])))


@kernel("addr", out=ITERATES)
def addr(on: Target, self: Tensor, vec1: Tensor, vec2: Tensor, beta: Scalar, alpha: Scalar) -> Spec:
    require_ndim(vec1, [1], "vec1")
    require_ndim(vec2, [1], "vec2")
    sizes = [*vec1.shape, *vec2.shape]
    require_expandable(self.shape, sizes, "the addend")
    addend = Spec(sizes, expanded_strides(self.shape, self.stride(), sizes), self.dtype)
    upright = Spec([sizes[0], 1], view_strides(vec1.shape, vec1.stride(), [sizes[0], 1]) or (), vec1.dtype)
    result = promoted(on, addend, upright, vec2)
    for factor in (beta, alpha):
        is_allowed = (
            result.dtype == torch.bool if isinstance(factor, bool) else type(factor) is int or result.dtype in INEXACT
        )
        require(is_allowed, lambda: f"beta {beta} and alpha {alpha} do not suit a result of {result.dtype}")
        require_fits(factor, result.dtype)
    return result


@kernel("addbmm", in_place=False)
def addbmm(on: Target, self: Tensor, batch1: Tensor, batch2: Tensor, beta: Scalar, alpha: Scalar) -> Spec:
    if is_empty(batch1.shape[:1]) and beta != 0:  # Scaled even if it has no elements.
        into_dtype(promoted(on, self, beta), self.dtype)
    if (
        self.dtype == torch.bool
        and batch1.ndim
        and hint(batch1.shape[0]) > 1
        and not is_empty([*batch1.shape[1:2], *batch2.shape[2:]])
    ):
        require_kernel_for(self, NUMBERS)  # From the second product on, beta is the integer 1.
    result = new(matrix_product(on, batch1, batch2, 3).sizes[1:], batch1.dtype)
    return _added(on, self, result, [*batch1.shape, *batch2.shape], beta, alpha)


@kernel("addbmm_")
def addbmm_(on: Target, self: Tensor, batch1: Tensor, batch2: Tensor, beta: Scalar, alpha: Scalar) -> Tensor | Resized:
    """Unlike other in-place forms, this one grows its target."""
    return into(self, addbmm(on, self, batch1, batch2, beta, alpha))


@kernel("baddbmm")
def baddbmm(on: Target, self: Tensor, batch1: Tensor, batch2: Tensor, beta: Scalar, alpha: Scalar) -> Spec:
    result = _batched(on, batch1, batch2)
    if is_empty([*batch1.shape, *batch2.shape]):  # Then the second factor's dtype goes unchecked, and is the result's.
        _added(on, self, result._replace(dtype=batch1.dtype), [0], beta, alpha)
        return result
    return _added(on, self, result, [*batch1.shape, *batch2.shape], beta, alpha)


@kernel("mv")
def mv(on: Target, self: Tensor, vec: Tensor) -> Spec:
    require_ndim(self, [2], "mat")
    require_sizes(vec, self.shape[1:], "vec")
    require_same_dtype(self, vec)
    if not is_empty(self.shape):
        require_kernel_for(self, multipliable(on))
    return new(self.shape[:1], self.dtype)


@kernel("dot", out=None)
def dot(on: Target, self: Tensor, tensor: Tensor) -> Spec:
    require_ndim(self, [1])
    require_sizes(tensor, self.shape, "the second vector")
    require_same_dtype(self, tensor)
    require_kernel_for(self, multipliable(on))
    return new((), self.dtype)._replace(conj=self.is_conj() and tensor.is_conj())


@kernel("vdot", out=None)
def vdot(on: Target, self: Tensor, other: Tensor) -> Spec:
    return dot(on, self, other)._replace(conj=other.is_conj() and not self.is_conj())


@kernel("linalg_cross", out=Out(apart=True), source="Cross.cpp")
def linalg_cross(on: Target, self: Tensor, other: Tensor, dim: int) -> Spec:
    require_ndim(other, [self.ndim], "other")
    require_min_ndim(self, 1, error=IndexError)
    dim = wrap_dim(dim, self.ndim)
    for each in (self, other):
        require(same(each.shape[dim], 3), lambda: f"dim {dim} needs size 3, got {shape(self)} and {shape(other)}")
    if on.is_cuda:  # Its checks come in the other order.
        require_same_dtype(self, other)
    require_kernel_for(self, NUMBERS)
    require_same_dtype(self, other)
    return new(broadcast(self.shape, other.shape), self.dtype)


def _require_pairs(on: Target, factors: Sequence[Tensor], is_summed_first: Sequence[bool]) -> None:
    """Two factors meet in a matrix product if a dim is summed there, and otherwise in an elementwise one."""
    so_far = new([1], factors[0].dtype)
    for factor, is_first in zip(factors[1:], (True, False), strict=True):
        if is_first in is_summed_first:
            require_same_dtype(so_far, factor)
            require_kernel_for(factor, multipliable(on))
        so_far = promoted(on, so_far, new([1], factor.dtype))
    into_dtype(so_far, factors[0].dtype)


@kernel("_trilinear", source="Linear.cpp")
def trilinear(
    on: Target,
    i1: Tensor,
    i2: Tensor,
    i3: Tensor,
    expand1: Sequence[int],
    expand2: Sequence[int],
    expand3: Sequence[int],
    sumdim: Sequence[int],
    unroll_dim: int,
) -> Spec:
    """Each factor lacks some dims. Their products are added into zeros, slice by slice along `unroll_dim`."""
    factors, lacking = (i1, i2, i3), (expand1, expand2, expand3)
    ndim = i1.ndim + len(expand1)
    require(0 <= unroll_dim < ndim, lambda: f"unroll_dim must lie in [0, {ndim}), got {unroll_dim}")
    given: list[list[Int]] = [[] for _ in range(ndim)]
    for factor, dims in zip(factors, lacking, strict=True):
        with unchecked():
            require_ndim(factor, [ndim - len(dims)], "a factor")
        for dim, size in zip(sorted(set(range(ndim)) - set(wrap_dims(dims, ndim))), factor.shape, strict=True):
            given[dim].append(size)
    summed, sizes = wrap_dims(sumdim, ndim), [each[-1] if each else 0 for each in given]
    if given[unroll_dim] and not any(is_empty(factor.shape) for factor in factors):
        _require_pairs(on, factors, [dim in wrap_dims(expand3, ndim) for dim in summed if dim != unroll_dim])
        for dim, each in enumerate(given):
            for size in each:
                may_broadcast = dim != unroll_dim and 1 in hints([size, sizes[dim]] if dim in summed else [size])
                with unchecked():
                    require(may_broadcast or same(size, sizes[dim]), lambda: f"the factors' sizes do not fit: {given}")
    return new([size for dim, size in enumerate(sizes) if dim not in summed], i1.dtype)


@kernel("_compute_linear_combination", out=None, source="FunctionOfAMatrixUtils.cpp")
def compute_linear_combination(on: Target, input: Tensor, coefficients: Tensor) -> Spec:
    require(input.ndim > 0 and has_elements(input.shape), lambda: f"cannot combine the slices of {shape(input)}")
    require_min_ndim(coefficients, 2, "coefficients", IndexError)
    require_kernel_for(input, NUMBERS)
    return new([coefficients.shape[0], *input.shape[1:]], input.dtype)


@kernel("_compute_linear_combination.out", source="FunctionOfAMatrixUtils.cpp")
def compute_linear_combination_out(on: Target, input: Tensor, coefficients: Tensor, *, out: Sequence[Tensor]) -> Tensor:
    compute_linear_combination(on, input, coefficients)
    require_expandable([coefficients.shape[0], *input.shape[1:]], out[0].shape, "the result")
    return out[0]  # It accumulates, and never resizes.
