"""Export does not ask stock about row-major operands of some operators. Here it is asked."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import export

from fakekernels.hooks.conform import stock_layouts
from tests.support import Call

NAMES = stock_layouts.KEEP_ROW_MAJOR | stock_layouts.MAKE_ROW_MAJOR


def every_operator(x):
    width, mask = x.shape[3], x > 0
    made = (
        torch.arange(3),
        torch.full((2, 1), 3),
        torch.ones(1, 2),
        torch.zeros(2, 1),
        x.new_ones(2, 1),
        x.new_zeros(1, 2),
    )
    norms = F.batch_norm(x, *[torch.ones(x.shape[1])] * 2), F.group_norm(x, 1), F.layer_norm(x, (width,))
    products = F.linear(x, torch.ones(3, width)), x @ torch.ones(width, 1), F.embedding(mask.long(), torch.ones(2, 3))
    along = [op(x, dim) for op in (torch.cumsum, torch.mean, torch.softmax, torch.sum) for dim in (1, 3)]
    others = torch.cat([x, x], 1), F.dropout(x), torch.where(mask & mask | mask, x, 0), x * torch.ones(width), x.sin()
    filters, turned = torch.ones(3, x.shape[1], 1, 1), x.transpose(1, 3)
    windows = F.conv2d(x, filters), F.conv1d(x[..., 0] * 1, filters[..., 0] * 1), F.max_pool2d(x, 1), F.pad(x, (1, 0))
    spread = F.conv_transpose1d(torch.ones(2, 3, width), filters[..., 0] * 1), x[:, torch.arange(1)], x[torch.arange(1)]
    resized = [F.interpolate(x, size, mode=mode) for mode in ("nearest", "bilinear") for size in (1, 3)]
    matrix = torch.ones(2, x.shape[1])
    of_any = F.linear(turned, matrix), turned @ matrix.T, F.layer_norm(turned, x.shape[1:2]), turned.softmax(1)
    return *windows, *spread, *resized, *of_any, *made, *norms, *products, *along, *others


@pytest.mark.by_release
@pytest.mark.parametrize("sizes", [(2, 3, 4, 5), (2, 3, 1, 1), (2, 1, 4, 1), (1, 3, 1, 5)])
def test_stock_keeps_them_row_major(sizes, monkeypatch):
    nodes = export(Call(every_operator), (torch.randn(sizes),)).graph.nodes
    nodes = [node for node in nodes if node.op == "call_function" and torch.is_tensor(node.meta.get("val"))]
    assert {node.target.overloadpacket.__name__ for node in nodes} >= NAMES
    unasked = [node for node in nodes if stock_layouts.predicted(node, {}) == [None]]
    monkeypatch.setattr(stock_layouts, "_keeps_row_major", lambda *args: False)
    assert len(unasked) > len(NAMES)
    for node in unasked:
        assert stock_layouts.predicted(node, {}) == [node.meta["val"].stride()], node
