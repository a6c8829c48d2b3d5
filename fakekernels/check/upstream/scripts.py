"""The programs of a report, in plain torch."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Iterator, Sequence

from fakekernels import compat
from fakekernels.check.explain.repro import common_parts, import_line
from fakekernels.check.model.calls import Outcome, TensorMeta
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.verdict import Kind
from fakekernels.compat import schema_of
from fakekernels.hooks.hook import Hook

_CALL = """\
import torch
{imports}{more}{switches}

def inputs():
{inputs}
    return [{names}]


def call({names}):
    return torch.ops.{op}({arguments})
"""
_PROGRAM = """

def program(*xs):
    result = call(*xs)
    return {body}


eager = program(*inputs())
print("eager runs")
compiled = torch.compile(program{options})(*inputs())
"""
_TEST_IMPORTS = """\
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._internal.common_utils import run_tests, TestCase
from torch.utils._pytree import tree_leaves
"""
_TEST = """

class Test{title}(TestCase):
    def test_{name}(self):
{body}

if __name__ == "__main__":
    run_tests()
"""
_FAKES = """\
mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_fallback_kernels=False)
fakes = [mode.from_tensor(x) for x in inputs()]
"""
# The test suite's modules forbid setting a backend's flag in the usual way.
_WITHOUT_ONEDNN = """\
others = [mode.from_tensor(x) for x in inputs()]
with mode, contextlib.suppress(Exception):
    call(*others)  # The dispatch cache must not repeat this answer.
self.addCleanup({switch}, True)
{switch}(False)
"""
_REFUSED = """\
for context, xs in ((contextlib.nullcontext(), inputs()), (mode, fakes)):
    with context, self.assertRaises(Exception):
        call(*xs)
"""
_COMPARED = """\
xs = inputs()
expected = tree_leaves((call(*xs), xs))
with mode:
    actual = tree_leaves((call(*fakes), fakes))
self.assertEqual(len(actual), len(expected))
for fake, real in zip(actual{only}, expected{only}):
    self.assertEqual(isinstance(fake, torch.Tensor), isinstance(real, torch.Tensor))
    if isinstance(real, torch.Tensor):
        self.assertEqual((fake.dtype, fake.device, fake.ndim), (real.dtype, real.device, real.ndim))
        if all(isinstance(size, int) for size in fake.shape):  # Data decides any other.
            self.assertEqual(fake.shape, real.shape)
"""
_ADDRESSING = """\
            dims = [dim for dim in range(real.ndim) if real.size(dim) > 1 and real.numel()]
            self.assertEqual([fake.stride(dim) for dim in dims], [real.stride(dim) for dim in dims])
"""
_FURTHER = {
    Kind.UNIT_STRIDE: "fake.stride(), real.stride()",
    Kind.OFFSET: "fake.storage_offset(), real.storage_offset()",
    Kind.CONJ: "fake.is_conj(), real.is_conj()",
    Kind.NEG: "fake.is_neg(), real.is_neg()",
    Kind.ALIASING: "*([torch._C._is_alias_of(t, x) for x in ts if torch.is_tensor(x)] for t, ts in ((fake, actual), (real, expected)))",  # noqa: E501
}
_OF_RESULTS = (Kind.SIZE, Kind.DTYPE, Kind.STRIDE, Kind.MISSING, Kind.TOO_STRICT, Kind.MUTATION, Kind.DEVICE)
TESTED_KINDS = (*_OF_RESULTS, *_FURTHER, Kind.TOO_LENIENT)  # The gravest first.


def _call(finding: Finding, imports: Sequence[str], **replaced: str) -> str:
    parts = common_parts(finding.case, patched=False) | {"more": ""} | replaced
    return _CALL.format(**parts | ({"imports": "".join(map(import_line, imports))} if imports else {}))


def name_of(subject: str) -> str:
    """For a file or a test."""
    return re.sub(r"\W+", "_", subject.removeprefix("aten.").removesuffix(".default")).strip("_")


def _test(subject: str, head: str, body: str, owner: str) -> str:
    name = name_of(subject)
    test = _TEST.format(title=name.title().replace("_", ""), name=name, body=textwrap.indent(body, " " * 8))
    return f'# Owner(s): ["{owner}"]\n{head}{test}'


def real_call(finding: Finding, imports: Sequence[str]) -> str:
    return f"{_call(finding, imports)}\n\ncall(*inputs())\n"


def output_of(finding: Finding) -> int | None:
    found = re.fullmatch(r"output (\d+)", finding.difference.where)
    return int(found[1]) if found else None


def regression_test(finding: Finding, imports: Sequence[str], output: int | None = None) -> str:
    """It compares that output, or all outputs and arguments."""
    if finding.kind is Kind.TOO_LENIENT:
        body = _REFUSED
    else:
        further = f"            self.assertEqual({_FURTHER[finding.kind]})\n" if finding.kind in _FURTHER else ""
        body = _COMPARED.format(only="" if output is None else f"[{output}:{output + 1}]") + _ADDRESSING + further
    if not finding.case.onednn:
        body = _WITHOUT_ONEDNN.format(switch=compat.source_of("set_onednn_enabled")[1]) + body
    head = "import contextlib\n\n" * ("contextlib" in body) + _call(finding, imports, more=_TEST_IMPORTS, switches="")
    return _test(finding.op, head, _FAKES + body, "module: meta tensors")


def programs(finding: Finding, real: Outcome, imports: Sequence[str], is_fallback: bool) -> Iterator[tuple[str, str]]:
    """Ways in which a user may meet the fault, each with what that is. Only a run tells which of them fail."""

    def program(body: str, options: str = ', backend="aot_eager", fullgraph=True', end: str = "") -> str:
        return _call(finding, imports) + _PROGRAM.format(body=body, options=options) + end

    if real.error:
        return
    if is_fallback and finding.kind in (Kind.SIZE, Kind.STRIDE):
        read = "[x * 1 for x in torch.utils._pytree.tree_leaves(result) if torch.is_tensor(x)]"
        yield "a failed assertion in compiled code", program(read, "")
    output = output_of(finding)
    meta = None if output is None else real.outputs[output]
    if not isinstance(meta, TensorMeta):
        yield "a call that cannot be traced", program("result")
        return
    is_single = [str(each.type) for each in schema_of(finding.case.call.overload).returns] == ["Tensor"]
    x = "result" if is_single else f"torch.utils._pytree.tree_leaves(result)[{output}]"
    if finding.kind is Kind.STRIDE:
        order = sorted(range(len(meta.sizes)), key=lambda dim: -meta.strides[dim])
        yield "a refused view", program(f"{x}{f'.permute({order})' * (order != sorted(order))}.view(-1)")
    same = 'assert compiled == eager, f"compiled code sees {compiled}, and eager {eager}"\n'
    yield "a wrong answer in compiled code", program(f"(y := {x}).dtype, y.shape, y.stride()", end=same)


def _repro_of(hook: Hook) -> str:
    assert hook.repro is not None
    source = inspect.getsource(hook.repro)
    return textwrap.dedent(source.partition("\n")[2]).replace(": Any = ", " = ")


def workaround_program(hook: Hook) -> str:
    return f"import torch\n\ntorch.manual_seed(0)\n{_repro_of(hook)}"


def workaround_test(hook: Hook) -> str:
    head = "import torch\nfrom torch.testing._internal.common_utils import run_tests, TestCase\n"
    return _test(hook.name, head, _repro_of(hook), "oncall: pt2")
