"""Calls on rows that a mask has kept, exported and decomposed. Eager gives each expected value."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import export
from torch.testing import assert_close

from tests.support import Call

pytestmark = pytest.mark.slow
WEIGHT, MATRIX, FILTERS = torch.tensor([0.5, 1.5, 2.0]), torch.arange(32.0).view(4, 8).sin(), torch.ones(2, 3, 2)
IMAGE = torch.arange(32.0).view(1, 2, 4, 4)
NAMES = {"torch": torch, "F": F, "w": WEIGHT, "m": MATRIX, "filters": FILTERS, "image": IMAGE}

# `x` has sizes (u, 3, 8).
CALLS = """
F.batch_norm(x, w, w); F.batch_norm(x, None, None, training=True); F.instance_norm(x); F.group_norm(x, 3)
F.layer_norm(x, (8,)); F.rms_norm(x, (8,)); F.normalize(x); F.local_response_norm(x, 2)
torch.cdist(x[:, 0], x[:, 1]); torch.cdist(x, x, p=1); F.pairwise_distance(x, x * 2); F.cosine_similarity(x, x + 1)
torch.kron(x[:, 0], x[:, 1]); torch.tensordot(x, x, ([1, 2], [1, 2])); torch.tensordot(x, x, ([0], [0]))
torch.einsum("abc,dbc->ad", x, x); torch.outer(x[:, 0, 0], x[:, 1, 0]); torch.inner(x, x); x @ m.T; x @ x.mT
F.linear(x, m); torch.bmm(x, x.mT); torch.linalg.multi_dot([x[:, 0], m.T, m]); torch.linalg.cross(x, x * x, dim=1)
torch.take_along_dim(x, x.argsort(1), 1); torch.take_along_dim(x, x.argsort(0), 0); x.gather(2, x.argsort(2))
x.index_select(1, torch.tensor([2, 0])); x.masked_fill(x > 0, 0); x.scatter(2, x.argsort(2), x); x.where(x > 0, 1)
F.scaled_dot_product_attention(x, x, x); F.scaled_dot_product_attention(*[x.transpose(0, 1)[None]] * 3)
F.scaled_dot_product_attention(*[x[:, None]] * 3, is_causal=True); torch._chunk_cat([x], 0, 2)
F.max_pool1d(x, 2); F.avg_pool1d(x, 2); F.adaptive_avg_pool1d(x, 2); F.adaptive_max_pool1d(x, 2); F.lp_pool1d(x, 2, 2)
F.max_pool2d(x[:, None], 2); F.avg_pool2d(x[:, None], 2); F.conv1d(x, filters); F.conv2d(x[:, None], filters[:, None])
F.conv_transpose1d(x[:, :2], filters); F.pad(x, (1, 2)); F.pad(x, (1, 2), "reflect"); F.pad(x, (1, 2), "replicate")
F.interpolate(x, scale_factor=2); F.interpolate(image, size=(x.shape[0] + 1,) * 2, mode="bilinear", align_corners=True)
F.interpolate(image, size=(x.shape[0] + 1,) * 2); F.pixel_shuffle(x.view(-1, 4, 3, 2), 2); F.glu(x); F.gelu(x)
x.softmax(0); x.log_softmax(2); F.prelu(x, w); F.dropout(x, 0.0); F.embedding(x.argsort(1), m)
F.mse_loss(x, x * 2, reduction="sum"); F.cross_entropy(x, x.argmax(1), reduction="none")
F.binary_cross_entropy_with_logits(x, x.sigmoid(), reduction="none"); F.smooth_l1_loss(x, -x, reduction="none")
x.sum(0); x.var(2); x.amax(1); x.logsumexp(2); x.norm(dim=1); x.cumsum(0); x.sort(0).values; x.topk(2).values
x.flatten(); x.reshape(-1, 4); x.transpose(0, 1).reshape(3, -1); x.transpose(1, 2).contiguous(); x.unflatten(2, (2, 4))
x.flip(0); x.roll(1, 2); x.repeat(2, 1, 1); x.repeat_interleave(2, 0); x.tril(); x.diagonal(0, 1, 2); x.diff()
torch.cat([x, x]); torch.stack([x, x], 1); x.unbind(1); x.chunk(2, 2); x.unfold(2, 3, 2); x[:, :1].expand(-1, 2, -1)
torch.fft.rfft(x).abs(); torch.fft.ifft(x).real; torch.linalg.svdvals(x); torch.linalg.qr(x).R.abs()
torch.linalg.inv(x[..., :3]); x.view(x.shape[0], 6, 4)
"""
CALLS = [call.strip() for line in CALLS.strip().splitlines() for call in line.split(";")]
FAILING = {"F.local_response_norm(x, 2)": "Its Python asks whether the input is empty."}


@pytest.mark.parametrize("call", CALLS)
def test_a_call_takes_a_size_that_depends_on_data(call, request):
    if call in FAILING:
        request.applymarker(pytest.mark.xfail(reason=FAILING[call], strict=True))
    function, x = eval(f"lambda x: {call}", NAMES), torch.randn(6, 3, 8)
    program = export(Call(lambda x, keep: function(x[keep])), (x, torch.arange(6) < 3))
    for module in (program.module(), program.run_decompositions().module()):
        for count in (1, 2, 5):
            assert_close(module(x, torch.arange(6) < count), function(x[:count]), rtol=1e-3, atol=1e-3)
