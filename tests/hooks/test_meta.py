"""Within `meta_as`, meta tensors are held against the CPU's real results."""

import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

import fakekernels
from tests.support import aten, metadata, nhwc, swapped


def on_meta(tree):
    return tree_map_only(
        torch.Tensor, lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta"), tree
    )


CALLS = {
    "promotion": (lambda g, x: aten.threshold_backward(g, x, 0), torch.randn(3, 4), torch.randn(3, 4).double()),
    "channels-last": (lambda x: F.channel_shuffle(x, 2), nhwc(2, 4, 3, 5)),
    "convolution": (F.conv2d, nhwc(2, 4, 6, 6), torch.randn(5, 4, 3, 3)),
    "fft": (lambda x: torch.fft.rfft(x, dim=0), torch.randn(6, 4, 9)),
    "svd": (torch.linalg.svd, torch.randn(2, 5, 3)),
    "out=": (lambda x: torch.linalg.inv(x, out=x.new_empty(0)), torch.eye(3)),
    "in place": (lambda x: x.add_(1).t(), swapped(3, 4)),
    "a CPU scalar": (lambda x: x * torch.tensor(2.0, dtype=torch.float64), swapped(3, 4)),
    "a factory": (lambda x: torch.ones_like(x, device=x.device), swapped(3, 4)),
}


@pytest.mark.parametrize("name", CALLS)
def test_results_are_the_cpus(name):
    function, *args = CALLS[name]
    with fakekernels.meta_as("cpu"):
        result = function(*on_meta(args))
    assert metadata(result) == metadata(function(*args))
    assert all(type(x) is torch.Tensor and x.is_meta for x in torch.utils._pytree.tree_leaves(result))


def test_refusals_are_the_cpus_and_nothing_changes_outside_or_in_another_thread():
    def call(device="meta"):
        x, weight = torch.ones(1, 3, 4, 4, device=device), torch.ones(3, 2, 3, 3, device=device)
        return F.conv_transpose2d(x, weight, stride=2, output_padding=2)

    with pytest.raises(RuntimeError, match=r"output.padding"):
        call("cpu")
    before, results = metadata(F.channel_shuffle(x := on_meta(nhwc(2, 4, 3, 5)), 2)), []
    with fakekernels.meta_as("cpu"):
        with pytest.raises(RuntimeError, match=r"output.padding"):
            call()
        (thread := threading.Thread(target=lambda: results.append(F.channel_shuffle(x, 2)))).start()
        thread.join()
        assert torch.ones(2).add(1).tolist() == [2, 2]
    assert metadata(results) == before == metadata(F.channel_shuffle(x, 2))
    with pytest.raises(RuntimeError, match="unsupported"):
        torch.autocast("meta")


def step(device, **options):
    with torch.device(device):
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(64, 5), nn.LayerNorm(5))
        x, seen = torch.ones(2, 3, 6, 6).contiguous(memory_format=torch.channels_last), []
        with FlopCounterMode(display=False) as counter, torch.autocast(device, **options):
            for layer in model:
                seen.append(x := layer(x))
            with torch.autocast(device, enabled=False):
                seen.append(x.float() @ x.float().t())
            seen.append(loss := F.cross_entropy(x, torch.zeros(2, dtype=torch.int64)))
    return metadata([seen, torch.autograd.grad(loss, list(model.parameters()))]), counter.get_total_flops()


@pytest.mark.parametrize("options", [{}, {"dtype": torch.float16}, {"enabled": False}], ids=str)
def test_a_training_step_under_autocast(options):
    with fakekernels.meta_as("cpu"):
        assert step("meta", **options) == step("cpu", **options)


def test_cuda_needs_no_gpu():
    """As the H200's recordings have it, and as the documentation of autocast lists it."""
    x = on_meta(nhwc(2, 4, 3, 5))
    with fakekernels.meta_as("cuda"), torch.autocast("meta"):
        assert torch.is_autocast_enabled("meta")
        y = x @ x.mT
        assert [each.dtype for each in (y, y.softmax(0), y.sum())] == [torch.float16, *[torch.float32] * 2]
        assert F.conv2d(x, x).dtype == torch.float16


def test_bad_use_is_named():
    with pytest.raises(ValueError, match="'mps'"), fakekernels.meta_as("mps"):
        pass
    with fakekernels.disabled(), pytest.raises(RuntimeError, match="which are off"), fakekernels.meta_as("cpu"):
        pass
