"""A script that shows one finding. It needs only torch, so it can go into a bug report."""

from __future__ import annotations

import inspect
import keyword
import math
import sys
from typing import Any

import torch

from fakekernels import compat
from fakekernels.check.model import group
from fakekernels.check.model.calls import Call, TensorMeta, format_arguments
from fakekernels.check.model.cases import WITH_GRADIENT, Case
from fakekernels.check.model.verdict import Kind

_MAX_SPELLED_FLOATS = 100
_MAX_SPELLED_INTEGERS = 5000

_SCRIPT = """\
import torch
{imports}from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
{switches}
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
for _ in range(2):  # The dispatch cache answers the second time.
    fakes = [mode.from_tensor(x) for x in inputs()]
    with mode{dispatcher}:
        fake = outcome(fakes)
    assert real == fake, f"\\nreal {{real}}\\nfake {{fake}}"
"""

_COMPILE_SCRIPT = """\
import torch
{imports}
def inputs():
{inputs}
    return [{names}]

def call({names}):
    return torch.ops.{op}({arguments})

def results(function):
    xs = inputs()
    if {differentiate}:
        xs[0].requires_grad_()
    ts = [t for t in torch.utils._pytree.tree_leaves(function(*xs)) if torch.is_tensor(t)]
    layouts = [(t.dtype, t.shape, [s for s, n in zip(t.stride(), t.shape) if n > 1 and t.numel()]) for t in ts]
    roots = [t for t in ts if t.requires_grad]
    seeds = [torch.arange(1, t.numel() + 1).view(t.shape).sin().to(t) for t in roots]
    return layouts, [*ts, *xs, *(torch.autograd.grad(roots, xs[0], seeds) if roots else ())]

eager = results(call)
compiled = results(torch.compile(call, fullgraph=True, dynamic={dynamic}))

assert eager[0] == compiled[0], f"\\neager    {{eager[0]}}\\ncompiled {{compiled[0]}}"
torch.testing.assert_close(compiled[1], eager[1], rtol=2e-3, atol=2e-3, equal_nan=True)
"""


class Source(str):
    """Source text, not a string literal."""


def common_parts(case: Case, patched: bool) -> dict[str, str]:
    names = [Source(f"x{index}") for index in range(len(case.call.tensors))]
    return {
        "imports": "import fakekernels\n" * patched + defining_import(case.call),
        "switches": "" if case.onednn else "\ntorch.backends.mkldnn.enabled = False\n",
        "inputs": "\n".join(f"    {line}" for line in _input_lines(case, names)),
        "names": ", ".join(names),
        "op": spelled(case.call.op),
        "arguments": format_arguments(*case.call.bind(names), literal),
    }


def spelled(op: str) -> str:
    packet, _, overload = op.rpartition(".")
    return f"{packet}.__getattr__({overload!r})" if keyword.iskeyword(overload) else op


def import_line(module: str) -> str:
    is_spelt = all(each.isidentifier() and not keyword.iskeyword(each) for each in module.split("."))
    return f"import {module}\n" if is_spelt else f"__import__({module!r})\n"


def defining_import(call: Call) -> str:
    """The line that makes a custom operator exist."""
    if call.op.startswith(group.NAMESPACES):
        return group.AS_SOURCE
    if call.op.startswith(("aten.", "mkldnn.", "mkl.", "onednn.", "prims.", "quantized.")):
        return ""
    definition = compat.custom_op_definition(call.overload)
    fake = compat.find_registered(call.overload.name()).fake_impl.kernel
    function = compat.function_of_definition(definition) if definition else fake and inspect.unwrap(fake.func)
    module = getattr(function, "__module__", None)
    namespace = call.overload.namespace
    module = compat.DEFINING_MODULES.get(namespace) or module or namespace
    if module in sys.modules and module not in ("__main__", "__mp_main__"):
        return import_line(module)
    return f"# First run the code that defines {call.overload.name()}.\n"


def repro_script(case: Case, kind: Kind, *, dynamic: bool, patched: bool) -> str:
    parts = common_parts(case, patched)
    parts["imports"] += "from torch._dispatch.python import enable_python_dispatcher\n" * dynamic
    refusal = "type(error)" if kind is Kind.ERROR_TYPE else '"refused"'
    return _SCRIPT.format(
        **parts, refusal=refusal, static=not dynamic, dispatcher=", enable_python_dispatcher()" * dynamic
    )


def compile_repro_script(case: Case, *, dynamic: bool, patched: bool) -> str:
    return _COMPILE_SCRIPT.format(
        **common_parts(case, patched), dynamic=dynamic, differentiate=case.variant.endswith(WITH_GRADIENT)
    )


def _input_lines(case: Case, names: list[Source]) -> list[str]:
    lines, made = [], set()
    for name, meta, tensor in zip(names, case.call.tensors, case.build(), strict=True):
        if meta.storage not in made:
            made.add(meta.storage)
            lines.append(f"m{meta.storage} = {_memory(meta, tensor)}")
        view = f"m{meta.storage}.as_strided({list(meta.sizes)}, {list(meta.strides)}, {meta.offset})"
        lines.append(f"{name} = {view}{'.conj()' * meta.conj}{'._neg_view()' * meta.neg}.detach()")
    return lines


def _memory(meta: TensorMeta, tensor: torch.Tensor) -> str:
    flat = tensor.new_empty(0).set_(tensor.untyped_storage())
    options = f"dtype={meta.dtype}" + ("" if meta.device == "cpu" else f", device={meta.device!r}")
    if not (flat.is_floating_point() or flat.is_complex()):
        if flat.numel() > _MAX_SPELLED_INTEGERS:
            return f"torch.zeros({flat.numel()}, {options})"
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
    if isinstance(value, Source):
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
