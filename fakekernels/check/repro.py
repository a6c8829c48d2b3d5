"""A script that shows one finding. It needs only torch, so it can go into a bug report."""

from __future__ import annotations

import math
from typing import Any

import torch

from fakekernels.check.calls import TensorMeta, format_arguments
from fakekernels.check.cases import Case
from fakekernels.check.compare import Kind

_MAX_SPELLED_FLOATS = 100

_SCRIPT = """\
import torch
{imports}from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

def inputs():
{inputs}
    return [{names}]

def outcome(xs):
    [{names}] = xs
    try:
        result = torch.ops.{op}({arguments})
    except Exception as error:
        print(repr(error))
        return {refusal}
    ts = torch.utils._pytree.tree_leaves(result) + xs
    memory = [t.untyped_storage()._cdata if torch.is_tensor(t) else None for t in ts]
    return [
        (t.dtype, t.shape, t.stride(), t.storage_offset(), t.device, t.is_conj(), t.is_neg(), memory.index(m))
        for t, m in zip(ts, memory) if torch.is_tensor(t)
    ]

real = outcome(inputs())
mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes={static}, allow_fallback_kernels=False)
fakes = [mode.from_tensor(x) for x in inputs()]
with mode{dispatcher}:
    fake = outcome(fakes)

assert real == fake, f"\\nreal {{real}}\\nfake {{fake}}"
"""


class _Name(str):
    """Source text, not a string literal."""


def repro_script(case: Case, kind: Kind, *, dynamic: bool, patched: bool) -> str:
    names = [_Name(f"x{index}") for index in range(len(case.call.tensors))]
    return _SCRIPT.format(
        imports="import fakekernels\n" * patched + "from torch._dispatch.python import enable_python_dispatcher\n" * dynamic,
        inputs="\n".join(f"    {line}" for line in _input_lines(case, names)),
        names=", ".join(names),
        op=case.call.op,
        arguments=format_arguments(*case.call.bind(names), literal),
        refusal="type(error)" if kind is Kind.ERROR_TYPE else '"refused"',
        static=not dynamic,
        dispatcher=", enable_python_dispatcher()" * dynamic,
    )


def _input_lines(case: Case, names: list[_Name]) -> list[str]:
    lines, spelled = [], set()
    for name, meta, tensor in zip(names, case.call.tensors, case.build(), strict=True):
        if meta.storage not in spelled:
            spelled.add(meta.storage)
            lines.append(f"m{meta.storage} = {_memory(meta, tensor)}")
        view = f"m{meta.storage}.as_strided({list(meta.sizes)}, {list(meta.strides)}, {meta.offset})"
        lines.append(f"{name} = {view}{'.conj()' * meta.conj}{'._neg_view()' * meta.neg}.detach()")
    return lines


def _memory(meta: TensorMeta, tensor: torch.Tensor) -> str:
    flat = tensor.new_empty(0).set_(tensor.untyped_storage())
    options = f"dtype={meta.dtype}" + ("" if meta.device == "cpu" else f", device={meta.device!r}")
    if not (flat.is_floating_point() or flat.is_complex()):
        return f"torch.tensor({flat.tolist()}, {options})"  # Indices must stay in range.
    if flat.numel() > _MAX_SPELLED_FLOATS:
        return f"torch.rand({flat.numel()}, {options})"
    return f"torch.tensor({literal([_rounded(value) for value in flat.tolist()])}, {options})"


def _rounded(value: complex) -> complex:
    if isinstance(value, complex):
        return complex(_rounded(value.real), _rounded(value.imag))
    return float(f"{value:.4g}")


def literal(value: Any) -> str:
    """Python source for an argument."""
    if isinstance(value, _Name):
        return value
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, complex):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if isinstance(value, torch.device):
        return f"torch.device({str(value)!r})"
    return repr(value)
