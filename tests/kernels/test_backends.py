"""Rules and caches follow the flags by which kernels choose a library."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

from tests.support import aten, metadata, nhwc


def convolve(x, weight):
    result = F.conv2d(x, weight)
    window = [1, 1], [0, 0], [1, 1], False, [0, 0], 1
    return result, aten.convolution_backward(result, x, weight, None, *window, [True, True, False])


@pytest.mark.parametrize("inference", [False, True], ids=["directly", "within a composite"])
@pytest.mark.parametrize("batch", [15, 16])
def test_convolution_follows_each_switch_with_the_cache_on(batch, inference):
    args, mode = (nhwc(batch, 4, 6, 7), nhwc(4, 4, 3, 3)), FakeTensorMode()
    fakes = [mode.from_tensor(x) for x in args]
    for onednn, nnpack in [*itertools.product((True, False), repeat=2), (True, True)]:
        with torch.backends.mkldnn.flags(onednn), torch.backends.nnpack.flags(nnpack), torch.inference_mode(inference):
            real = convolve(*args)
            with mode:
                assert metadata(convolve(*fakes)) == metadata(real), (onednn, nnpack)


def test_compiled_graphs_are_cached_apart_for_each_switch():
    tags = {torch.compiler.config.cache_key_tag}
    for backend in (torch.backends.mkldnn, torch.backends.nnpack):
        with backend.flags(False):
            tags.add(torch.compiler.config.cache_key_tag)
    assert len(tags) == 3
