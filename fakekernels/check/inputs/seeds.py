"""Makes the calls of one sample or operator the same in any worker, and in any order."""

import random
import zlib

import torch


def seed_everything(seed: int, name: str) -> None:
    import numpy

    mixed = zlib.crc32(f"{seed} {name}".encode())
    random.seed(mixed)
    numpy.random.seed(mixed)
    torch.manual_seed(mixed)
