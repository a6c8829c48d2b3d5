"""Run by test_cluster.py on two devices of 16 GiB."""

import ctypes
import os
import resource

import pytest
import torch
from torch import nn

MIB, GIB = 2**20, 2**30


@pytest.fixture(autouse=True)
def empty():
    torch.cuda.empty_cache()


def take(count, device="cuda"):
    return torch.empty(count, dtype=torch.uint8, device=device)


def test_the_allocator_rounds_and_caches():
    x = take(3)
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (512, 2 * MIB)
    del x
    assert (torch.cuda.memory_allocated(), torch.cuda.mem_get_info()) == (0, (16 * GIB - 2 * MIB, 16 * GIB))
    is_expandable = "expandable" in os.environ.get("PYTORCH_ALLOC_CONF", "")
    assert [each["is_expandable"] for each in torch.cuda.memory_snapshot()] == [is_expandable]


def test_each_device_runs_out_by_itself_and_pinned_memory_is_the_hosts():
    held = [take(10 * GIB, "cuda:0"), take(10 * GIB, "cuda:1"), torch.empty(2 * GIB, pin_memory=True)]
    with pytest.raises(
        torch.OutOfMemoryError, match=r"Tried to allocate 7.00 GiB. GPU 1 has a total capacity of 16.00"
    ):
        take(7 * GIB, "cuda:1")
    del held[1]
    assert take(15 * GIB, "cuda:1").device.index == 1


def test_only_what_the_host_wrote_takes_host_memory():
    data = torch.arange(4 * MIB, dtype=torch.int32)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    copies = [data.cuda()]
    copies += [copies[0].clone() for _ in range(100)] + [take(4 * GIB).clone(), take(4 * GIB).zero_()]
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 64 * 1024
    assert torch.equal(copies[100].to("cuda:1")[5:-5].cpu(), data[5:-5])


def test_partial_writes_read_back_as_on_the_cpu():
    generator, expected = torch.Generator().manual_seed(0), torch.zeros(200, dtype=torch.uint8)
    actual = expected.cuda()
    for step in range(300):
        start, other, length = torch.randint(100, (3,), generator=generator).tolist()
        values = torch.randint(1 + step % 3 * 100, (length,), generator=generator, dtype=torch.uint8)
        for x in (expected, actual):
            x[start : start + length] = values if step % 2 else x[other : other + length].clone()
        assert torch.equal(actual[other:].cpu(), expected[other:])


def test_a_block_that_is_used_again_shows_no_old_bytes():
    address = torch.tensor([7.0]).cuda().data_ptr()
    x = torch.ones(1, device="cuda")
    assert (x.data_ptr(), x.item()) == (address, 0)


def test_a_model_over_two_devices():
    first, second, x = nn.Linear(4, 4).to("cuda:0"), nn.Linear(4, 4).to("cuda:1"), torch.ones(2, 4, device="cuda:0")
    second(first(x).to("cuda:1")).sum().backward()
    nn.DataParallel(first)(x).sum().backward()
    assert (first.weight.grad.device.index, second.weight.grad.device.index) == (0, 1)
    with pytest.raises(RuntimeError, match="same device"):
        second(x)
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        take(1, "cuda:2")


def test_cuda_graphs_have_a_pool_of_their_own():
    graph, x = torch.cuda.CUDAGraph(), take(30 * MIB)
    with torch.cuda.graph(graph):
        x.add(1)
    graph.replay()
    assert graph.pool() in [each["segment_pool_id"] for each in torch.cuda.memory_snapshot()]


class Extent(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_uint) for name in "xyz")


def test_launches_are_refused_as_by_a_gpu():
    runtime, kernel = ctypes.CDLL(None), ctypes.c_void_p(64)
    runtime.cudaGetErrorString.restype = ctypes.c_char_p

    def launch(blocks, shared):
        runtime.cudaLaunchKernel(kernel, Extent(blocks, 1, 1), Extent(32, 1, 1), None, ctypes.c_size_t(shared), None)
        return runtime.cudaGetErrorString(runtime.cudaGetLastError()).decode()

    most, attribute = torch.cuda.get_device_properties().shared_memory_per_block_optin, 8
    assert (launch(1, 48 * 1024), launch(1, 48 * 1024 + 1)) == ("no error", "invalid argument")
    assert launch(0, 0) == ("invalid argument" if torch.version.cuda >= "13" else "invalid configuration argument")
    assert [runtime.cudaFuncSetAttribute(kernel, attribute, each) for each in (most, most + 1)] == [0, 1]
    runtime.cudaGetLastError()
    assert (launch(1, most), launch(1, most + 1)) == ("no error", "invalid argument")
