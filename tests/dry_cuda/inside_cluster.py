"""Run by test_cluster.py as one of 16 ranks, on 4 devices. Each test is a program that works on GPUs."""

import ctypes
import os

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from tests.dry_cuda.inside_eager import no_hang  # noqa: F401

RANK, WORLD = int(os.environ["RANK"]), 16


@pytest.fixture(scope="module", autouse=True)
def group():
    torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group("cpu:gloo,cuda:nccl", **({"device_id": device} if RANK else {}))


def mlp(width=64):
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)).cuda()


def train(model, *sizes):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        model(torch.randn(*sizes, device="cuda")).sum().backward()
        assert all(each.grad.shape == each.shape for each in model.parameters())
        optimizer.step()
        optimizer.zero_grad()


def test_it_is_that_rank_with_no_socket_and_not_nvidias_nccl():
    assert (dist.get_rank(), dist.get_world_size(), torch.cuda.current_device()) == (RANK, WORLD, RANK % 4)
    dist.barrier()
    dist.monitored_barrier(dist.new_group(backend="gloo"))
    place = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(ctypes.CDLL(None).ncclAllReduce, place)
    assert b"dry-cuda" in place[0]
    files = [os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd") if int(each) > 2]
    assert [each for each in files if "socket:" in each] == []


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_every_peer_sends_what_this_rank_sends(device):
    numbers = torch.arange(WORLD).to(device)
    for gather in (dist.all_gather, lambda outputs, x: dist.gather(x, outputs, dst=RANK)):
        gather(gathered := [torch.empty_like(numbers) for _ in range(WORLD)], numbers)
        assert torch.equal(torch.stack([each.cpu() for each in gathered]), torch.arange(WORLD).expand(WORLD, -1))
    dist.reduce_scatter_tensor(share := numbers.new_empty(1), numbers)
    assert share.item() == RANK * WORLD
    dist.scatter(share, list(numbers.split(1)), src=RANK)
    assert share.item() == RANK
    dist.all_to_all_single(exchanged := torch.empty_like(numbers), numbers)
    assert exchanged.tolist() == numbers.tolist()
    for op, expected in ((dist.ReduceOp.SUM, 1.5 * WORLD), (dist.ReduceOp.MAX, 1.5)):
        dist.all_reduce(x := torch.tensor([1.5]).to(device), op, async_op=True).wait()
        dist.reduce(y := torch.tensor([1.5]).to(device), RANK, op)
        assert x.item() == y.item() == expected


def test_ddp_on_the_cpu_averages_equal_gradients():
    model, x = nn.parallel.DistributedDataParallel(nn.Linear(3, 1)), torch.randn(3)
    for _ in range(3):
        model.zero_grad()
        model(x).backward()
        torch.testing.assert_close(model.module.weight.grad[0], x)


def test_a_group_without_gloo_refuses_cpu_tensors():
    with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
        dist.all_reduce(torch.ones(1), group=dist.new_group(backend="nccl"))


def test_a_subgroup_has_its_own_size():
    mesh = dist.init_device_mesh("cuda", (8, 2), mesh_dim_names=("dp", "tp"))
    for name, size in (("dp", 8), ("tp", 2)):
        dist.all_reduce(one := torch.tensor([1]).cuda(), group=mesh.get_group(name))
        assert one.item() == size


def test_objects():
    dist.all_gather_object(gathered := [None] * WORLD, {"rows": 5})
    assert gathered == [{"rows": 5}] * WORLD and gathered[0] is not gathered[1]
    dist.gather_object("a", received := [None] * WORLD, dst=RANK)
    dist.scatter_object_list(own := [None], list(range(WORLD)), src=RANK)
    dist.broadcast_object_list(settings := ["made on each rank"], src=1)
    assert (received, own, settings) == (["a"] * WORLD, [RANK], ["made on each rank"])


def read_after(call):
    call(sizes := torch.empty(3, dtype=torch.int64, device="cuda"), 1)
    sizes.tolist()


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("broadcast_object_list", lambda: dist.broadcast_object_list([None], src=1)),
        ("recv_object_list", lambda: dist.recv_object_list([None], src=1)),
        ("scatter_object_list", lambda: dist.scatter_object_list([None], None, src=1)),
        ("recv", lambda: read_after(dist.recv)),
        ("recv", lambda: dist.recv(torch.empty(3, dtype=torch.int64), 1)),
        ("broadcast", lambda: read_after(dist.broadcast)),
        ("Store.get", lambda: dist.TCPStore("localhost", 1, WORLD).get("address")),
        ("all_to_all_single", lambda: dist.all_to_all_single(*[torch.ones(WORLD).cuda()] * 2, *[[0] * WORLD] * 2)),
    ],
)
def test_what_only_a_peer_knows_stops_the_program(name, call):
    with pytest.raises(RuntimeError, match=f"fakekernels: .*{name} .* a dry run cannot know"):
        call()


def test_ddp_with_sync_batch_norm():
    model = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))).cuda()
    train(nn.parallel.DistributedDataParallel(model), 2, 3, 8, 8)


def sharded(compile=False):
    mesh = dist.init_device_mesh("cuda", (8, 2), mesh_dim_names=("dp", "tp"))
    model = parallelize_module(mlp(1024), mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return fully_shard(torch.compile(model) if compile else model, mesh=mesh["dp"])


def test_fsdp2_with_tensor_parallelism_keeps_a_sixteenth():
    model = sharded()
    assert model[0].weight.to_local().numel() == model[0].weight.numel() // WORLD
    train(model, 4, 1024)


def test_a_checkpoint_holds_the_shards_of_rank_0(tmp_path):
    import torch.distributed.checkpoint as checkpoint

    if RANK:
        with pytest.raises(RuntimeError, match="scatter_object_list needs data from another rank"):
            checkpoint.save(sharded().state_dict(), checkpoint_id=tmp_path)
    else:
        checkpoint.save(sharded().state_dict(), checkpoint_id=tmp_path)
        assert list(tmp_path.glob("__0_*.distcp"))


def test_compiled():
    train(sharded(compile=True), 4, 1024)
    train(torch.compile(nn.parallel.DistributedDataParallel(mlp())), 4, 64)


def test_context_parallelism():
    from torch.distributed.tensor.experimental import context_parallel

    buffers = [torch.randn(1, 2, 64 * WORLD, 64, device="cuda", dtype=torch.bfloat16) for _ in range(3)]
    with context_parallel(dist.init_device_mesh("cuda", (WORLD,)), buffers=buffers, buffer_seq_dims=[2] * 3):
        result = F.scaled_dot_product_attention(*(each.requires_grad_() for each in buffers), is_causal=True)
        result.sum().backward()
        assert result.shape == buffers[0].grad.shape == (1, 2, 64, 64)
        for each in buffers:
            each.requires_grad_(False)


def test_a_pipeline_stage():
    model, rows = mlp(), torch.randn(2, 64, device="cuda", requires_grad=True)
    shapes = {"input_args": (rows,), "output_args": (rows,)} if RANK else {}
    stage = PipelineStage(model, RANK, WORLD, rows.device, **shapes)
    Schedule1F1B(stage, WORLD, loss_fn=F.mse_loss).step(*([] if RANK else [torch.randn(2 * WORLD, 64, device="cuda")]))
    assert model[0].weight.grad.shape == (256, 64)


def exchange_and_return(tokens):
    splits = torch.histc(tokens.argmax(1), WORLD, 0, WORLD).tolist()
    routed = functional.all_to_all_single_autograd(tokens, splits, splits, dist.group.WORLD)
    return routed, functional.all_to_all_single_autograd(routed, splits, splits, dist.group.WORLD) + tokens


@pytest.mark.parametrize("compile", [False, True], ids=["eager", "compiled"])
def test_experts_get_an_even_share(compile):
    tokens = torch.randn(70, 16, device="cuda", requires_grad=True)
    routed, returned = torch.compile(exchange_and_return, fullgraph=True, disable=not compile)(tokens)
    returned.sum().backward()
    assert routed.shape == tokens.grad.shape == tokens.shape
