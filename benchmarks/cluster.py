"""A transformer of 8 billion parameters as one rank of eight, in a dry run and under torch's MemTracker.

`python benchmarks/cluster.py`, with a CUDA build of torch. Each side is a fresh dry process, its imports included.
"""

import contextlib
import resource
import sys
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

WIDTH, HIDDEN, LAYERS, HEADS, KEY_HEADS, WORDS, LENGTH = 4096, 14336, 32, 32, 8, 128256, 2048
STEPS, GIB = 2, 2**30


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(2))
        self.qkv = nn.Linear(WIDTH, WIDTH // HEADS * (HEADS + 2 * KEY_HEADS), bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.up, self.down = nn.Linear(WIDTH, 2 * HIDDEN, bias=False), nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x):
        heads = self.qkv(self.norms[0](x)).unflatten(2, (-1, WIDTH // HEADS)).transpose(1, 2)
        parts = heads.split([HEADS, KEY_HEADS, KEY_HEADS], 1)
        x = x + self.out(
            F.scaled_dot_product_attention(*parts, is_causal=True, enable_gqa=True).transpose(1, 2).flatten(2)
        )
        gate, value = self.up(self.norms[1](x)).chunk(2, 2)
        return x + self.down(F.silu(gate) * value)


def sharded_model(mesh):
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    with torch.device("meta"):
        ends = nn.RMSNorm(WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *(Block() for _ in range(LAYERS)), *ends)
    for part in (*model[1:-2], model):
        fully_shard(part, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    return model


def measure(side):
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker

    dist.init_process_group("nccl")
    mesh = dist.init_device_mesh("cuda", (dist.get_world_size(),))
    is_tracked = side == "MemTracker"
    with FakeTensorMode() if is_tracked else contextlib.nullcontext():
        model = sharded_model(mesh).to_empty(device="cuda")
        optimizer = torch.optim.AdamW(model.parameters())
        tokens = torch.zeros(1, LENGTH, dtype=torch.int64, device="cuda")
        with FSDPMemTracker(model, optimizer) if is_tracked else contextlib.nullcontext() as tracker:
            for _ in range(STEPS):
                F.cross_entropy(model(tokens)[0].float(), tokens[0]).backward()
                optimizer.step()
                optimizer.zero_grad()
                if tracker:
                    tracker.reset_mod_stats()
    allocated = (
        tracker.get_tracker_snapshot("peak")[tokens.device]["Total"] if tracker else torch.cuda.max_memory_allocated()
    )
    reserved = "" if tracker else f"{torch.cuda.max_memory_reserved() / GIB:.2f}"
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"| {side} | {allocated / GIB:.2f} | {reserved} | {time.process_time():.1f} | {host:.2f} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        from fakekernels import dry_cuda

        print("| | Allocated, GiB | Reserved, GiB | CPU, s | Host, GiB |\n|---|---|---|---|---|", flush=True)
        sys.exit(max(dry_cuda.launch([__file__, side], world_size=8) for side in ("Dry run", "MemTracker")))
