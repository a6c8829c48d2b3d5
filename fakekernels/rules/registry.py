"""The rules that have been loaded, by overload and device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from fakekernels.schemas import find_overload, out_names

_EXACT_ERRORS = tuple(
    f"aten.{prefix}"
    for prefix in ("_fft", "linalg", "_linalg", "cholesky", "_cholesky", "geqrf", "ormqr", "lu_", "triangular_solve")
)

INDUCTOR_FAILS = "Inductor fails on this operator, so torch.compile treats it as stock does."
UNTRIED_ON_A_GPU = "Inductor's code for this operator has not run on a GPU, so torch.compile treats it as stock does."


class Rule(NamedTuple):
    op: str  # Such as "aten.add.Tensor".
    device: str
    function: Callable[..., Any]  # Takes a Target, every input in schema order, and any out= tensors as the list `out`.
    base: str  # The functional overload that an out= or in-place form derives from; otherwise `op`.
    module: str = ""  # Importing it registers the rule.
    source: str = ""  # The files of PyTorch's that hold the real kernel.
    cacheable: bool = True  # False if it resizes an argument, or depends on more than the cache's key holds.
    not_compiled: str = ""  # If torch.compile must not use the rule, why.
    dtypes: frozenset[torch.dtype] | None = None  # Those that it models, if more than the usual ones.
    reads_cpu_tensors: bool = False  # Whether the kernel of another device takes more than scalars from the CPU.
    takes_sparse: bool = False  # Whether it is asked about tensors of any layout.
    spans_devices: bool = False  # Whether its lists may lie on several. It then says where each result does.

    @property
    def exact_errors(self) -> bool:
        """Whether it promises eager's very exception type, as the FFT and linear algebra rules do."""
        return self.op.startswith(_EXACT_ERRORS)

    @property
    def sizes_out_by_data(self) -> bool:
        return torch.Tag.dynamic_output_shape in find_overload(self.base).tags and bool(
            out_names(find_overload(self.op))
        )

    @property
    def why_not_compiled(self) -> str:
        """Empty unless torch.compile gets stock's answer, or none, in place of this rule's."""
        if self.sizes_out_by_data:
            return "Compiled code cannot give an out tensor a size that depends on data."
        return self.not_compiled


loaded: dict[str, dict[str, Rule]] = {}


def add(rule: Rule) -> None:
    by_device = loaded.setdefault(rule.op, {})
    if rule.device in by_device:
        raise ValueError(f"{rule.op} already has a rule for {rule.device}, in {by_device[rule.device].module}")
    by_device[rule.device] = rule
