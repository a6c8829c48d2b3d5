"""What a custom operator's real kernel does beyond metadata: its numbers, the inputs it overwrites, where it raises."""

from __future__ import annotations

import linecache
import traceback
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import dry_cuda
from fakekernels.check.model.calls import Outcome, leaves

_MACHINERY = ("torch._", "torch.utils", "torch.library", "fakekernels")


def snapshot(inputs: Sequence[Tensor]) -> list[Tensor]:
    return [each.detach().clone(memory_format=torch.contiguous_format) for each in inputs]


def with_effects(outcome: Outcome, before: Sequence[Tensor], inputs: Sequence[Tensor], result: Any) -> Outcome:
    numbers = tuple(each if isinstance(each, (int, float, complex)) else None for each in leaves(result))
    pairs = enumerate(zip(before, snapshot(inputs), strict=True))
    overwritten = tuple(
        at for at, (old, new) in pairs if _has_values(old) and not torch.equal(_bytes(old), _bytes(new))
    )
    return outcome._replace(numbers=numbers, overwritten=overwritten)


def _has_values(x: Tensor) -> bool:
    return x.numel() > 0 and not (x.is_cuda and dry_cuda.is_active())


def _bytes(x: Tensor) -> Tensor:
    """So that NaN equals itself, and any dtype can be compared."""
    return x.as_strided([x.numel()], [1]).view(torch.uint8)


def raising_line(error: Exception) -> str:
    """The innermost in the operator's own Python, if it has any; and on a second line, the words in that function."""
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if (
            not frame.f_globals.get("__name__", "").startswith(_MACHINERY)
            and frame.f_globals.get("__name__") != "torch"
        ):
            words = (each for each in leaves(frame.f_code.co_consts) if isinstance(each, str) and each.isidentifier())
            return f" (at `{linecache.getline(frame.f_code.co_filename, number).strip()}`)\n{' '.join(words)}"
    return ""
