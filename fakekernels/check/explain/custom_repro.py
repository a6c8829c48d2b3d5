"""A script that shows one finding in a custom operator. It needs only torch and the operator's library."""

from __future__ import annotations

from collections.abc import Sequence

from fakekernels.check.explain.repro import common_parts, import_line
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.verdict import Kind

_HEAD = """\
import torch
{imports}
def inputs():
{inputs}
    return [{names}]

def call({names}):
    return torch.utils._pytree.tree_leaves(torch.ops.{op}({arguments}))

"""

_ON_FAKES = """\
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, statically_known_true

xs = inputs()
mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes={static}, allow_fallback_kernels=False)
fakes = [mode.from_tensor(x) for x in xs]
real = call(*xs) + xs
try:
    with mode:
        fake = call(*fakes) + fakes
except Exception as error:
    raise AssertionError(f"the real kernel runs, but the fake raises {{error!r}}") from error

"""

_METADATA = """\
def facts(ts):
    memory = [t.untyped_storage()._cdata if torch.is_tensor(t) else None for t in ts]
    return [
        [t.dtype, t.device, t.ndim, *t.shape, *(s for s, n in zip(t.stride(), r.shape) if n > {least}),
         t.storage_offset(), t.is_conj(), t.is_neg(), memory.index(m)] if torch.is_tensor(t) else [t]
        for t, r, m in zip(ts, real + ts, memory)
    ]

# A size that depends on data agrees with any.
differ = [statically_known_true(a != b) or getattr(getattr(a != b, "node", None), "hint", None)
          for one, other in zip(facts(real), facts(fake)) for a, b in zip(one, other)]
assert len(real) == len(fake) and not any(differ), f"\\nreal {{facts(real)}}\\nfake {{facts(fake)}}"
"""

_CHECKS = {
    Kind.SPECIALISED: _ON_FAKES
    + """\
fixed = [n for x in fakes for n in x.shape if isinstance(n, torch.SymInt) and n.node.expr.is_number]
assert not fixed, f"the fake has specialised the sizes {{fixed}}"
""",
    Kind.BOUND: _ON_FAKES
    + """\
for r, f in zip(real, fake):
    for actual, size in zip(getattr(r, "shape", [r]), getattr(f, "shape", [f])):
        assert not statically_known_true(size != actual), f"the real size is {{actual}}, which the fake rules out"
""",
    Kind.UNDECLARED_MUTATION: """\
from torch._subclasses.schema_check_mode import SchemaCheckMode

xs = inputs()
with SchemaCheckMode():
    call(*xs)
""",
    Kind.KERNEL_CRASH: "call(*inputs())  # This crashes or hangs.\n",
    Kind.AUTOGRAD: """\
outputs = call(*(x.requires_grad_(wanted) for x, wanted in zip(inputs(), {requires_grad})))
has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(torch.ops.{op}.name(), "Autograd")
assert has_kernel or not any(getattr(t, "requires_grad", 0) for t in outputs), "it has no autograd kernel"
""",
    Kind.COMPILE_ERROR: """\
from torch._functorch.aot_autograd import aot_function

for function in (call, aot_function(call, lambda graph, _: graph, dynamic=True)):  # The second fails.
    function(*(x.requires_grad_(wanted) for x, wanted in zip(inputs(), {requires_grad})))
""",
}
_CHECKS[Kind.UNDECLARED_ALIAS] = _CHECKS[Kind.UNDECLARED_MUTATION]


def custom_repro_script(finding: Finding, imports: Sequence[str]) -> str:
    parts = common_parts(finding.case, patched=False)
    if imports:
        parts["imports"] = "".join(map(import_line, imports))
    script = _HEAD + _CHECKS.get(finding.kind, _ON_FAKES + _METADATA)
    least = -1 if finding.kind is Kind.UNIT_STRIDE else 1
    return script.format(**parts, static=not finding.dynamic, least=least, requires_grad=list(finding.requires_grad))
