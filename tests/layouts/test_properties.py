"""The stride arithmetic against torch's own, on arbitrary layouts."""

import math

import torch
from hypothesis import given
from hypothesis import strategies as st

from fakekernels.layouts import dense, iterator
from fakekernels.layouts.view import view_strides
from tests.support import aten, metadata, on_fakes

shapes = st.lists(st.sampled_from([0, 1, 1, 2, 2, 3, 4]), max_size=5)


@st.composite
def laid_out(draw, sizes):
    """Dense in some order, then perhaps with strides changed at will."""
    strides, step = [0] * len(sizes), 1
    for dim in draw(st.permutations(range(len(sizes)))):
        strides[dim] = draw(st.sampled_from([step, step, step, step, 0, 1, 2 * step]))
        step = max(step, strides[dim]) * max(sizes[dim], 1)
    return torch.zeros(step * len(sizes) + 1).as_strided(sizes, strides)


any_tensor = shapes.flatmap(laid_out)


@given(st.data(), shapes)
def test_elementwise_is_tensor_iterators_layout(data, sizes):
    narrowed = [data.draw(st.sampled_from([size, size, 1])) for size in sizes[data.draw(st.integers(0, 1)) :]]
    operands = data.draw(st.permutations([data.draw(laid_out(sizes)), data.draw(laid_out(narrowed))]))
    predicted = iterator.elementwise(sizes, [(x.shape, x.stride()) for x in operands])
    assert tuple(predicted) == torch.atan2(*operands).stride()


@given(any_tensor)
def test_preserved_is_empty_likes_layout(x):
    assert tuple(iterator.preserved(x.shape, x.stride())) == torch.empty_like(x).stride()


@given(st.lists(st.integers(1, 3), min_size=4, max_size=5).flatmap(laid_out))
def test_suggested_format_is_the_one_that_padding_keeps(x):
    padded = torch.constant_pad_nd(x, (1, 1))
    assert tuple(dense.in_format(padded.shape, dense.suggested_format(x.shape, x.stride()))) == padded.stride()


@given(st.data(), any_tensor)
def test_view_strides_are_views(data, x):
    factors = data.draw(st.permutations([*x.shape, 1]))
    cut = data.draw(st.integers(0, len(factors)))
    sizes = [math.prod(factors[:cut]), *factors[cut:]]
    try:
        real = x.view(sizes).stride()
    except RuntimeError:
        real = None
    predicted = view_strides(x.shape, x.stride(), sizes)
    assert (None if predicted is None else tuple(predicted)) == real


@given(st.data(), st.lists(st.integers(1, 4), min_size=1, max_size=5))
def test_fft_rule_on_any_layout_and_dims(data, sizes):
    x = data.draw(laid_out(sizes))
    dims = data.draw(st.permutations(range(x.ndim)))[: data.draw(st.integers(1, x.ndim))]
    assert metadata(on_fakes(aten._fft_r2c, x, dims, 0, True)) == metadata(aten._fft_r2c(x, dims, 0, True))
