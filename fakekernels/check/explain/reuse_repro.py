"""A script that shows a trace being reused where it should not be, or the reverse. It needs only torch."""

from __future__ import annotations

from typing import Any

import sympy

from fakekernels.check.explain.repro import Source, defining_import, literal, spelled
from fakekernels.check.model.calls import format_arguments, map_leaves
from fakekernels.check.model.templates import Reuse, Sizing
from fakekernels.check.model.verdict import Kind

_SCRIPT = """\
import torch
{imports}from operator import mod as Mod
from torch import sym_max as Max
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._export.utils import _compiling_state_context as exporting
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

env = ShapeEnv()

def call({symbols}):
    with env.suppress_guards():
        [{names}] = xs = [{inputs}]
    if type(s0) is int:
        for x in xs:
            x.untyped_storage().fill_(0)
    ts = torch.utils._pytree.tree_leaves(torch.ops.{op}({arguments}))
    return [t for t in ts if torch.is_tensor(t)]

def at(value):
    return int(value.node.expr.subs(other)) if isinstance(value, torch.SymInt) else value

def layouts(ts):
    rows = [(t.dtype, [*map(at, t.shape)], [*map(at, t.stride()), at(t.storage_offset())]) for t in ts]
    return [(d, ns, [s for s, n in zip(ss, [*ns, 2]) if n > 1 and 0 not in ns]) for d, ns, ss in rows]

symbols = {created}
other = {{symbol.node.expr: value for symbol, value in zip(symbols, {values})}}
with FakeTensorMode(shape_env=env), enable_python_dispatcher(){exporting}:
    traced = call(*symbols)
guards = [each.expr for each in env.guards + sum(env.deferred_runtime_asserts.values(), [])]
failed = [guard for guard in guards if guard.subs(other) == False]
{verdict}
"""
_BACKED = """[
    env.create_symintnode(env.create_symbol(n, ConstantSource(f"s{{i}}"), DimDynamic.DYNAMIC), hint=n)
    for i, n in enumerate({examples})
]"""
_UNBACKED = "[env.create_unbacked_symint()]\ntorch._check(symbols[0] >= 0)"
_VERDICTS = {
    Kind.ADDED_GUARD: 'assert not failed, f"the trace is not reused: {failed}"',
    Kind.LOST_GUARD: """\
try:
    real = layouts(call(*other.values()))
except Exception as error:
    real = repr(error)
assert failed or real == layouts(traced), f"\\nreal {real}\\nfake {layouts(traced)}\"""",
}


def _text(value: Any) -> str:
    return literal(map_leaves(lambda leaf: Source(leaf) if isinstance(leaf, sympy.Basic) else leaf, value))


def reuse_repro_script(reuse: Reuse, kind: Kind, *, patched: bool) -> str:
    template = reuse.template
    symbols = [sympy.Symbol(f"s{at}") for at in range(len(template.examples))]
    call = template.at(symbols, sympy.Max)
    names = [Source(f"x{index}") for index in range(len(call.tensors))]
    inputs = (
        f"torch.empty_strided({_text(meta.sizes)}, {_text(meta.strides)}, dtype={meta.dtype}, device={meta.device!r})"
        for meta in call.tensors
    )
    return _SCRIPT.format(
        imports="import fakekernels\n" * patched + defining_import(call),
        symbols=", ".join(map(str, symbols)),
        names=", ".join(names),
        inputs="".join(f"\n            {each}," for each in inputs) + "\n        ",
        op=spelled(call.op),
        arguments=format_arguments(*call.bind(names), _text),
        created=_UNBACKED if template.sizing.is_unbacked else _BACKED.format(examples=list(template.examples)),
        values=list(reuse.values),
        exporting=", exporting()" * (template.sizing is Sizing.EXPORTED),
        verdict=_VERDICTS[kind],
    )
