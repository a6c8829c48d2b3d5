"""What the protection adds to the start of a dry run: `python benchmarks/start.py`, with a CUDA build of torch."""

import time
from statistics import median

from fakekernels import dry_cuda

ROUNDS = 7
PROGRAM = ["-c", "import torch; torch.ones(2, device='cuda').sin()"]


def seconds(unprotected):
    """Elapsed time, since the tracer is no child whose CPU time could be read."""
    began = time.perf_counter()
    assert dry_cuda.launch(PROGRAM, unprotected=unprotected) == 0
    return time.perf_counter() - began


if __name__ == "__main__":
    seconds(unprotected=True)  # Builds the stand-ins.
    pairs = [(seconds(unprotected=True), seconds(unprotected=False)) for _ in range(ROUNDS)]
    plain, added = median(one for one, _ in pairs), median(other - one for one, other in pairs)
    print(
        f"A start takes {plain:.2f} s unprotected. Protection adds {added:.2f} s, a ratio of {1 + added / plain:.2f}."
    )
