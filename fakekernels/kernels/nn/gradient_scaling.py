"""The steps of `GradScaler`."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fakekernels.rules.checks import require_dtype, require_kernel_for, require_numel
from fakekernels.rules.define import Family
from fakekernels.rules.dtypes import FLOATS
from fakekernels.rules.results import Spec, like
from fakekernels.target import CPU, CUDA, Target

kernel = Family(__name__, "AmpKernels.cpp", CPU | CUDA)


def _require_single(dtype: torch.dtype, **tensors: Tensor) -> None:
    for name, each in tensors.items():
        require_numel(each, 1, name)
        require_dtype(each, {dtype}, name)


@kernel("_amp_foreach_non_finite_check_and_unscale_")
def amp_foreach_non_finite_check_and_unscale_(
    on: Target, self: Sequence[Tensor], found_inf: Tensor, inv_scale: Tensor
) -> None:
    if self:
        _require_single(torch.float32, found_inf=found_inf, inv_scale=inv_scale)
    for each in self:
        require_kernel_for(each, on.either(cpu=FLOATS, cuda=FLOATS - {torch.bfloat16}))


@kernel("_amp_foreach_non_finite_check_and_unscale", in_place=False)
def amp_foreach_non_finite_check_and_unscale(
    on: Target, self: Sequence[Tensor], found_inf: Tensor, inv_scale: Tensor
) -> tuple[list[Spec], Spec]:
    amp_foreach_non_finite_check_and_unscale_(on, self, found_inf, inv_scale)
    return list(map(like, self)), like(found_inf)


@kernel("_amp_update_scale_")
def amp_update_scale_(
    on: Target,
    self: Tensor,
    growth_tracker: Tensor,
    found_inf: Tensor,
    scale_growth_factor: float,
    scale_backoff_factor: float,
    growth_interval: int,
) -> Tensor:
    _require_single(torch.float32, scale=self, found_inf=found_inf)
    _require_single(torch.int32, growth_tracker=growth_tracker)
    return self


@kernel("_amp_update_scale", out=None, in_place=False)
def amp_update_scale(
    on: Target,
    self: Tensor,
    growth_tracker: Tensor,
    found_inf: Tensor,
    scale_growth_factor: float,
    scale_backoff_factor: float,
    growth_interval: int,
) -> tuple[Spec, Spec]:
    amp_update_scale_(on, self, growth_tracker, found_inf, scale_growth_factor, scale_backoff_factor, growth_interval)
    return like(self), like(growth_tracker)
