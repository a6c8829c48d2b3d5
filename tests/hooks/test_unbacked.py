"""Operators on rows that data selects, whose number is an unbacked size."""

import pytest
import torch
import torch.nn.functional as F

from fakekernels import versions
from tests.hooks.test_programs import assert_exports


def attend(rows):
    x, weight, bias = rows[:, None], torch.arange(48.0).view(12, 4).sin(), torch.zeros(12)
    return torch._native_multi_head_attention(x, x, x, 4, 2, weight, bias, weight[:4], bias[:4], need_weights=False)[0]


def accumulate(rows):
    at = torch.tensor([1, 0])
    return torch.ops.aten._unsafe_masked_index_put_accumulate(rows, (at > 0)[:, None], [at], torch.ones(2, 4))


OPERATORS = {
    "max_pool2d": lambda rows: F.max_pool2d(rows[None], 3, 2, ceil_mode=True),
    "avg_pool2d": lambda rows: F.avg_pool2d(rows[None], 3, 2, 1, ceil_mode=True),
    "avg_pool3d": lambda rows: F.avg_pool3d(rows[None, None], (1, 2, 2), ceil_mode=True),
    "pinv": torch.linalg.pinv,
    "_stack": lambda rows: torch._stack([rows, rows], 1),
    "_native_multi_head_attention": attend,
    "_unsafe_masked_index_put_accumulate": accumulate,
    "hash_tensor": lambda rows: torch.hash_tensor(rows, 1),
}


def on_selected_rows(name):
    return lambda x, mask: OPERATORS[name](x[mask])


def selections(requires_grad=False):
    return [(torch.randn(9, 4, requires_grad=requires_grad), torch.arange(9) < count) for count in (5, 6, 7, 4)]


@pytest.mark.parametrize("name", OPERATORS)
def test_an_export_serves_any_number_of_rows(name):
    function = on_selected_rows(name)
    example, other = (x.abs() * (2 * mask[:, None] - 1) for x, mask in selections()[:2])
    assert_exports(lambda x: function(x, x[:, 0] > 0), example, other, decompose=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_pooling_with_ceil_mode_compiles(name):
    torch.compiler.reset()
    function = on_selected_rows(name)
    compiled = torch.compile(function, fullgraph=versions.TORCH >= (2, 13))  # On 2.11 the lowering needs the size.
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for args in selections():
            torch.testing.assert_close(compiled(*args), function(*args))


def test_training_keeps_the_graph_break_that_spares_autograd_the_size():
    torch.compiler.reset()
    function = on_selected_rows("pinv")
    compiled = torch.compile(function, backend="aot_eager")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for x, mask in selections(requires_grad=True):
            torch.testing.assert_close(*(torch.autograd.grad(each(x, mask).sum(), x) for each in (compiled, function)))
