"""A call of each family that stock torch gets wrong in some layout, as a function and its arguments."""

import torch
import torch.nn.functional as F

from tests.support import aten


def floats(*sizes, grad=False, dtype=torch.float32):
    return (torch.rand(*sizes, dtype=dtype) * 0.8 + 0.1).requires_grad_(grad)


def indices(bound, *sizes):
    return torch.randint(bound, sizes)


def image():
    return floats(2, 6, 4, 5, grad=True)


def _unpool(x):
    return F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape)


def _ctc(x, labels):
    return F.ctc_loss(x.log_softmax(2), labels + 1, torch.tensor([6, 5]), torch.tensor([2, 3]))


def _fake_quantise(x):
    return torch.fake_quantize_per_channel_affine(x, torch.ones(6), torch.zeros(6, dtype=torch.int32), 1, -8, 7)


EXAMPLES = {
    "copysign": lambda: (torch.copysign, floats(4, 3, 5), floats(3, 5)),
    "floor_divide": lambda: (torch.floor_divide, floats(4, 3, 5), floats(3, 5)),
    "logical_or of broadcast operands": lambda: (torch.logical_or, floats(4, 1, 5), floats(3, 5)),
    "mixed dtypes": lambda: (torch.xlogy, floats(4, 3, 5), floats(4, 3, 5, dtype=torch.float64)),
    "number as base": lambda: (lambda x: 2**x, floats(4, 5)),
    "size-1 dims": lambda: (lambda x, y: (x * y, x == 0, -x), floats(2, 1, 3), floats(2, 1, 3)),
    "ldexp": lambda: (torch.ldexp, floats(4, 1, 5), floats(3, 5)),
    "activations": lambda: (lambda x: F.logsigmoid(F.hardswish(x)) * F.hardshrink(x), floats(4, 3, 5, grad=True)),
    "glu": lambda: (lambda x: F.glu(x, 1), image()),
    "batch norm": lambda: (lambda x: F.batch_norm(x, None, None, training=True), floats(3, 4, 5, grad=True)),
    "layer norm": lambda: (lambda x: F.layer_norm(x, [5]), image()),
    "group norm": lambda: (lambda x: F.group_norm(x, 3), image()),
    "log softmax": lambda: (lambda x: x.log_softmax(1), image()),
    "regression losses": lambda: (
        lambda x, y: F.mse_loss(x, y) + F.huber_loss(x, y) + F.smooth_l1_loss(x, y) + F.binary_cross_entropy(x, y),
        floats(4, 5, grad=True),
        floats(4, 5),
    ),
    "nll in two dims": lambda: (
        lambda x, y: F.nll_loss(x, y, reduction="none"),
        floats(2, 3, 4, 5),
        indices(3, 2, 4, 5),
    ),
    "margin loss": lambda: (F.multi_margin_loss, floats(4, 5, grad=True), indices(5, 4)),
    "ctc": lambda: (_ctc, floats(6, 2, 4, grad=True), indices(3, 2, 3)),
    "replicate": lambda: (lambda x: F.pad(x, (1, 2, 0, 1), "replicate"), image()),
    "reflect in three dims": lambda: (lambda x: F.pad(x, (1,) * 6, "reflect"), floats(2, 3, 4, 5, 6, grad=True)),
    "unpool": lambda: (_unpool, image()),
    "fractional pool": lambda: (lambda x: F.fractional_max_pool2d(x, 2, (2, 3)), image()),
    "channel shuffle": lambda: (lambda x: F.channel_shuffle(x, 3), image()),
    "convolution": lambda: (F.conv2d, image(), floats(4, 6, 3, 2, grad=True)),
    "index fill": lambda: (lambda x, at: x.index_fill(1, at, 0), floats(4, 5), indices(5, 2)),
    "advanced index": lambda: (lambda x, at: x[:, at], image(), indices(6, 2, 3)),
    "embedding bag": lambda: (lambda x, at: F.embedding_bag(at, x), floats(5, 4), indices(5, 2, 3)),
    "sort": lambda: (torch.sort, floats(1, 5, 3)),
    "unique rows": lambda: (lambda x: x.unique(dim=1), indices(2, 3, 8, 2)),
    "normal": lambda: (torch.normal, floats(3, 4, 2), floats(3, 4, 2)),
    "dropout": lambda: (lambda x: aten.native_dropout(x, 0.5, True), image()),
    "histogram": lambda: (lambda x: (*torch.histogram(x, 4), *torch.histogramdd(x, [2, 3])[1]), floats(7, 2)),
    "attention": lambda: (F.scaled_dot_product_attention, *(floats(2, 3, 4, 8, grad=True) for _ in range(3))),
    "fake quantisation": lambda: (_fake_quantise, image()),
    "views": lambda: (lambda x: (x.expand(2, 3, 1, 4), x.unsqueeze(1).transpose(0, 3)[1:], x[1].t()), floats(3, 1, 4)),
    "gather into": lambda: (lambda x, at: torch.gather(x, 1, at, out=x.new_empty(0)), floats(4, 6), indices(6, 4, 3)),
    "nansum of all": lambda: (lambda x: torch.nansum(x, dim=[]), floats(4, 5)),
}
