"""Error probes: valid calls with one thing made wrong, to see whether real and fake agree on refusing them."""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random
from typing import Any

import torch

from fakekernels.check.inputs.variants import resized
from fakekernels.check.model.calls import Call, TensorMeta

PROBE_DTYPES = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.complex64, torch.int64, torch.int32, torch.uint8, torch.bool),
)


def _with_one_tensor(call: Call, rng: Random, change: Callable[[TensorMeta], TensorMeta]) -> Call:
    metas = call.tensors
    if metas:
        index = rng.randrange(len(metas))
        metas[index] = change(metas[index])
    return call.with_tensors(meta._replace(storage=index) for index, meta in enumerate(metas))


def _retyped(meta: TensorMeta, dtype: torch.dtype) -> TensorMeta:
    return meta._replace(dtype=dtype, conj=False, neg=False)


def wrong_rank(call: Call, rng: Random) -> Call:
    return _with_one_tensor(
        call, rng, lambda meta: resized(meta, rng.choice((meta.sizes[1:], meta.sizes[-1:], (), (2, *meta.sizes))))
    )


def wrong_shape(call: Call, rng: Random) -> Call:
    def grow(meta: TensorMeta) -> TensorMeta:
        chosen = rng.randrange(len(meta.sizes) or 1)
        return resized(meta, [size + (dim == chosen) for dim, size in enumerate(meta.sizes)])

    return _with_one_tensor(call, rng, grow)


def mixed_dtypes(call: Call, rng: Random) -> Call:
    return _with_one_tensor(call, rng, lambda meta: _retyped(meta, rng.choice(PROBE_DTYPES)))


def other_dtype(call: Call, rng: Random) -> Call:
    """Every tensor that has the first one's dtype takes another."""
    metas, dtype = call.tensors, rng.choice(PROBE_DTYPES)
    return call.with_tensors(
        (_retyped(meta, dtype) if meta.dtype == metas[0].dtype else meta)._replace(storage=index)
        for index, meta in enumerate(metas)
    )


def _odd_values(parameter: torch.Argument, value: Any, rng: Random) -> list[Any]:
    declared = str(parameter.real_type)
    if parameter.name in ("pin_memory", "reduction"):  # The machine decides on one; the other is a C++ enum.
        return []
    if isinstance(value, str) or "str" in declared:
        return ["unheard-of"]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, (int, float)) and any(kind in declared for kind in ("number", "float")):
        return [math.inf, -math.inf, math.nan, -1.5, 0.0, 300.0]
    if isinstance(value, int):
        return [-7, -1, 0, 7]
    if isinstance(value, list) and value and all(type(item) in (int, float) for item in value):
        position = rng.randrange(len(value))
        odd = (-7, 0, 7) if type(value[position]) is int else (math.inf, math.nan, -1.0)
        return [value[:-1], [*value, value[0]], *([*value[:position], item, *value[position + 1 :]] for item in odd)]
    return []


def odd_scalar(call: Call, rng: Random) -> Call:
    named = list(call.named())
    options = [(index, odd) for index, pair in enumerate(named) for odd in _odd_values(*pair, rng)]
    if not options:
        return call
    index, odd = rng.choice(options)
    if index < len(call.args):
        return call._replace(args=(*call.args[:index], odd, *call.args[index + 1 :]))
    return call._replace(kwargs={**call.kwargs, named[index][0].name: odd})


PROBES: dict[str, Callable[[Call, Random], Call]] = {
    "wrong rank": wrong_rank,
    "wrong shape": wrong_shape,
    "mixed dtypes": mixed_dtypes,
    "other dtype": other_dtype,
    "odd scalar": odd_scalar,
}
