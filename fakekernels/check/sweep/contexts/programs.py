"""The contexts in which a fake call stands for something else than one eager call, or its strides are relied on.

Each runs a subject, in eager or traced as the subject says, and returns tensors to compare.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export.passes import move_to_device_pass

from fakekernels import compat
from fakekernels.check.sweep.contexts.subject import (
    Boxed,
    Module,
    Subject,
    gradients,
    mesh_on,
    operator_sized_by,
    total,
)

Results = Sequence[Tensor]
OnStock = Callable[[], Results]  # The rest of a run, which takes place without the patch.


class Context(NamedTuple):
    run: Callable[[Subject], Results | OnStock]
    is_for_refused: bool = False  # It takes calls that eager refuses; the others take valid ones.
    has_values: bool = True
    takes_many: bool = False  # Whether several calls can be tried in one function, which is quicker.


def users_fake(subject: Subject) -> Results:
    op, flag, inputs = operator_sized_by(subject.function), torch.ones(()), subject.inputs()
    if not subject.is_eager:
        with compat.FakeTensorMode(shape_env=compat.ShapeEnv(), static_shapes=True) as mode:
            op(mode.from_tensor(flag), list(map(mode.from_tensor, inputs)))
    return [flag]


def _branch(subject: Subject, is_taken: bool) -> Results:
    function = subject.function

    def program(flag: Tensor, start: Tensor, *inputs: Tensor) -> Results:
        return [torch.cond(flag, lambda: total(function(*inputs), start), lambda: start.clone(), ())]

    return subject.compiled(program)(torch.tensor(is_taken), torch.zeros(()), *subject.inputs())


def untaken_branch(subject: Subject) -> Results:
    return _branch(subject, False)


def refusing_branch(subject: Subject) -> Results:
    return _branch(subject, True)


def unstarted_loop(subject: Subject) -> Results:
    function = subject.function

    def program(count: Tensor, start: Tensor, *inputs: Tensor) -> Results:
        return torch.while_loop(lambda n, x: n > 0, lambda n, x: (n - 1, total(function(*inputs), x)), (count, start))

    return subject.compiled(program)(torch.tensor(0), torch.zeros(()), *subject.inputs())


def _memory(results: Results) -> list[Tensor]:
    return [x.as_strided((x.numel(),), (1,)) for x in results]


def taken_branch(subject: Subject) -> Results:
    """Stock takes the two branches to agree in layout."""
    function, relying = subject.function, subject.relying()

    def program(flag: Tensor, inputs: Results, blanks: Results) -> Results:
        results = torch.cond(flag, lambda: function(*inputs), lambda: [x.clone() for x in blanks], ())
        return [*relying(results), *_memory(results)]

    return subject.compiled(program)(torch.tensor(True), subject.inputs(), subject.blanks())


def loop_body(subject: Subject) -> Results:
    function, relying = subject.function, subject.relying()

    def program(count: Tensor, inputs: Results, blanks: Results) -> Results:
        _, *results = torch.while_loop(lambda n, *_: n > 0, lambda n, *_: (n - 1, *function(*inputs)), (count, *blanks))
        return [*relying(results), *_memory(results)]

    return subject.compiled(program)(torch.tensor(1), subject.inputs(), subject.blanks())


def _on_dtensors(subject: Subject, dim: int | None, gathers: bool) -> Results:
    """No compiler takes part, so plain tensors are the standard. The first input is sharded along `dim`."""
    from torch.distributed.tensor import DTensor, Replicate, Shard

    inputs = subject.inputs()
    if dim is not None and inputs[0].shape[dim] < 2:
        raise ValueError("there is nothing to shard")
    if subject.is_eager:
        return subject.flattened()(*inputs)
    mesh = mesh_on(inputs[0].device.type)
    spread = [DTensor.from_local(x, mesh, [Replicate()]) for x in inputs]
    if dim is not None:
        whole = inputs[0]
        shard = whole.chunk(2, dim)[0].clone()
        spread[0] = DTensor.from_local(shard, mesh, [Shard(dim)], shape=whole.shape, stride=whole.stride())
    results: Any = subject.function(*spread)
    results = [x.redistribute(mesh, [Replicate()]) for x in results] if gathers else results
    flattened: Any = subject.relying()(results)
    return [x.full_tensor() for x in flattened]


def jagged(subject: Subject) -> Results:
    """The results are the values of returned jagged tensors, whose ragged dim is then moved."""
    function, (first, *rest) = subject.function, subject.with_gradient()
    rows = [meta.sizes[0] for meta in subject.results[:1]]

    def program(first: Tensor, offsets: Tensor, *rest: Tensor) -> Any:
        nested = torch.nested.nested_tensor_from_jagged(function(first, *rest)[0], offsets)
        return nested.unsqueeze(2).transpose(1, 2)

    values = subject.compiled(program)(first, torch.tensor([0, 1, *rows], device=first.device), *rest).values()
    return [values.contiguous(), *gradients([values], first)]


def subclass(subject: Subject) -> Results:
    function = subject.function
    first, *rest = map(Boxed, subject.inputs())
    if first.is_floating_point():
        first.requires_grad_()
    results = subject.traced(lambda *inputs: [x.unsqueeze(0).movedim(0, -1) for x in function(*inputs)])(first, *rest)
    return [x.held.contiguous() for x in results]


def jvp(subject: Subject) -> Results:
    function, relying = subject.function, subject.relying()

    def program(tangent: Tensor, first: Tensor, *rest: Tensor) -> Results:
        results, tangents, *_ = torch.func.jvp(lambda x: function(x, *rest), (first,), (tangent,))
        return [*relying(results), *relying(tangents)]

    inputs = subject.inputs()
    return subject.traced(program)(inputs[0].clone(), *inputs)


def vmap(subject: Subject) -> Results:
    flattened, (first, *rest) = subject.flattened(), subject.inputs()
    batch = first.new_empty_strided([2, *first.shape], [first.untyped_storage().nbytes(), *first.stride()])
    program = subject.traced(lambda batch, *rest: torch.vmap(lambda x: flattened(x, *rest))(batch))
    return program(batch.copy_(first), *rest)


def double_backward(subject: Subject) -> Results:
    flattened = subject.flattened()

    def program(first: Tensor, *rest: Tensor) -> Results:
        slope = torch.func.grad(lambda x: flattened(x, *rest)[0].abs().square().sum())
        return [torch.func.grad(lambda x: slope(x).abs().square().sum())(first).contiguous()]

    return subject.traced(program)(*subject.inputs())


def retained_graph(subject: Subject) -> Results:
    inputs = subject.with_gradient()
    results = subject.traced(subject.flattened())(*inputs)
    return [x.contiguous() for _ in range(2) for x in gradients(results, inputs[0], retain_graph=True)]


def autocast(subject: Subject) -> Results:
    """The backward is traced under the forward's autocast, and run outside it."""
    inputs = subject.with_gradient()
    with torch.autocast(inputs[0].device.type, torch.bfloat16):
        results = subject.compiled(subject.flattened(), decomposed=True)(*inputs)
    return [*results, *(x.contiguous() for x in gradients(results, inputs[0]))]


def written_after_no_grad(subject: Subject) -> Results:
    """Autograd forbids this write to a view, and so shows a result that has become one. So does a later eager write."""
    function = subject.function

    def program(shift: Tensor, *inputs: Tensor) -> Any:
        with torch.no_grad():
            inside, outside = function(*inputs), function(*inputs)
        return [x.add_(shift) for x in inside if x.is_floating_point()], outside

    shift = torch.ones((), requires_grad=True)
    inside, outside = subject.compiled(program, decomposed=True)(shift, *subject.inputs())
    return [*inside, *(x.add_(shift) for x in outside if x.is_floating_point())]


def _shipped(subject: Subject, inputs: Results) -> Callable[[], Any]:
    file = io.BytesIO()
    torch.export.save(torch.export.export(Module(subject.flattened()), tuple(inputs)), file)
    return lambda: torch.export.load(io.BytesIO(file.getvalue()))


def exported(subject: Subject) -> Results | OnStock:
    """Then loaded and decomposed without the patch."""
    if subject.is_eager:
        return subject.flattened()(*subject.inputs())
    load = _shipped(subject, subject.inputs())
    return lambda: load().run_decompositions().module()(*subject.inputs())


def moved(subject: Subject) -> Results | OnStock:
    """Exported, and run on the other device without the patch. If there is no GPU, stock's meta kernels stand in."""
    inputs = subject.inputs()
    other = "cpu" if inputs[0].is_cuda else "cuda" if torch.cuda.is_available() else "meta"
    there = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=other).copy_(x) for x in inputs]
    if subject.is_eager:
        return subject.flattened()(*there)
    load = _shipped(subject, inputs)
    return lambda: move_to_device_pass(load(), other).module()(*there)


CONTEXTS = {
    "users-fake": Context(users_fake, is_for_refused=True),
    "untaken-branch": Context(untaken_branch, is_for_refused=True, takes_many=True),
    "unstarted-loop": Context(unstarted_loop, is_for_refused=True, takes_many=True),
    "refusing-branch": Context(refusing_branch, is_for_refused=True),
    "taken-branch": Context(taken_branch, takes_many=True),
    "loop-body": Context(loop_body, takes_many=True),
    "dtensor": Context(lambda subject: _on_dtensors(subject, None, False)),
    "dtensor-rows": Context(lambda subject: _on_dtensors(subject, 0, True), has_values=False),
    "dtensor-columns": Context(lambda subject: _on_dtensors(subject, 1, False), has_values=False),
    "jagged": Context(jagged),
    "subclass": Context(subclass),
    "jvp": Context(jvp),
    "vmap": Context(vmap),
    "double-backward": Context(double_backward),
    "retained-graph": Context(retained_graph),
    "autocast": Context(autocast),
    "no-grad": Context(written_after_no_grad, takes_many=True),
    "exported": Context(exported, takes_many=True),
    "moved": Context(moved, has_values=False, takes_many=True),
}
