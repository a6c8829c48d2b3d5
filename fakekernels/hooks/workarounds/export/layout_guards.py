"""Export guards on whether each tensor is contiguous, and on whether `contiguous` and `reshape` copy.

So a crop must always remove something, and one window in the example stays one. Where the sizes leave that open, the
program gets a copy in place of the guard. Only a write can tell that from eager's alias, and then the guard comes back.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from fakekernels import compat
from fakekernels.dispatch.caller import size_constraints
from fakekernels.hooks.conform.explicit_layouts import reads_memory
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook
from fakekernels.kernels.tensor.views import inferred_sizes
from fakekernels.layouts.dense import is_always_row_major, is_in_format, is_plain_despite_unit
from fakekernels.layouts.premises import Premises, is_known
from fakekernels.layouts.symbolic import Ints, any_unbacked, examples, has_unit_example, is_identical
from fakekernels.layouts.view import view_strides

aten = torch.ops.aten
_COPIES = "fakekernels_copies"  # Of a graph while it is traced: by each copy's node, the sizes that reshape was given.
_FORMATS = torch.contiguous_format, torch.channels_last, torch.channels_last_3d


def _is_backed_fake(x: Any) -> bool:
    is_symbolic = type(x) is compat.FakeTensor and x.layout is torch.strided and compat.has_symbolic_sizes(x)
    return is_symbolic and not any_unbacked(*x.shape, *x.stride())


def _has_named_dims(shape_env: Any) -> bool:
    return any(hasattr(each, "vr") for each in size_constraints(shape_env))


def _is_marginal(sizes: Ints) -> bool:
    return not all(type(size) is int or is_known(size > 1) for size in sizes)


def _may_close_a_gap(x: Tensor) -> bool:
    """Whether a dim follows on from the next at some sizes and not at others."""
    dims = [(size, stride) for size, stride in zip(x.shape, x.stride(), strict=True) if not is_identical(size, 1)]
    steps = [(outer, size * inner) for (_, outer), (size, inner) in zip(dims, [*dims[1:], (1, 1)], strict=False)]
    return not all(is_identical(one, other) or is_known(one != other) or is_known(one == other) for one, other in steps)


def _node_of(x: Tensor) -> Any:
    return compat.get_proxy_slot(x, compat.get_proxy_mode().tracer, None).proxy.node


def _copy(x: Tensor, sizes: Ints | None = None) -> Tensor:
    copy = x.clone(memory_format=torch.contiguous_format)
    node = _node_of(copy)
    vars(node.graph).setdefault(_COPIES, {})[node] = sizes
    return copy if sizes is None else copy.view(sizes)


def _viewed(x: Tensor, sizes: Ints) -> Tensor:
    """The program still reshapes, since its inputs may come in other layouts than the example's."""
    _node_of(view := x.view(sizes)).target = aten.reshape.default
    return view


def _contiguous_as_it_is(x: Any) -> Tensor:
    with x.fake_mode.shape_env.suppress_guards():
        return x.contiguous()


def _is_always_a_view(x: Tensor, sizes: Ints) -> bool:
    premises = Premises(lambda shape_env: False)
    with premises, contextlib.suppress(RuntimeError):
        return view_strides(x.shape, x.stride(), inferred_sizes(x, sizes)) is not None and not premises.cases
    return False


def _without_guards(func: Any, x: Tensor, rest: Any) -> Callable[[], Tensor] | None:
    """What to trace in place of a call that might add guards."""
    if func is Tensor.contiguous:
        if rest or not (_is_marginal(x.shape) or _may_close_a_gap(x)):
            return None
        return functools.partial(_contiguous_as_it_is if is_always_row_major(x.shape, x.stride()) else _copy, x)
    sizes = rest[0] if len(rest) == 1 and isinstance(rest[0], (tuple, list)) else rest
    if not sizes or not all(type(size) in (int, torch.SymInt) for size in sizes) or any_unbacked(*sizes):
        return None
    if not (_is_marginal([*x.shape, *sizes]) or _may_close_a_gap(x)):
        return None
    return functools.partial(_viewed if _is_always_a_view(x, sizes) else _copy, x, list(sizes))


def _told_apart(node: Node) -> list[Tensor]:
    """The operands of which it could tell a copy from an alias. A higher-order operator might do anything."""
    if isinstance(node.target, compat.OpOverload):
        arguments = compat.schema_of(node.target).arguments
        given = dict(zip((each.name for each in arguments), node.args, strict=False)) | dict(node.kwargs)
        operands = [given.get(each.name) for each in arguments if each.is_write or reads_memory(node)]
    else:
        operands = [*node.all_input_nodes] if isinstance(node.target, compat.HigherOrderOperator) else []
    values = (each.meta.get("val") for each in compat.tree_leaves(operands) if isinstance(each, Node))
    return [x for x in values if isinstance(x, Tensor) and x.layout is torch.strided]


def _guard_where_told(module: GraphModule, note_metadata: Callable[[Tensor], Any]) -> None:
    """Stock's guards come back for the tensors that share such memory, and for those that they were made from."""
    copies: dict[Node, Any] = vars(module.graph).pop(_COPIES, {})
    told = {x.untyped_storage() for node in module.graph.nodes for x in _told_apart(node)}
    for node in list(module.graph.nodes) if told else ():
        values = [x for each in (node, *node.all_input_nodes) if _is_backed_fake(x := each.meta.get("val"))]
        if told.isdisjoint(x.untyped_storage() for x in values):
            continue
        for x in values:
            if not is_always_row_major(x.shape, x.stride()):
                note_metadata(x)
        if node in copies:
            _ask_again(node, copies[node])
    if told and copies:
        module.recompile()


def _ask_again(copy: Any, sizes: Ints | None) -> None:
    if sizes is None:
        copy.target, copy.kwargs = aten.contiguous.default, {}
        return
    copy.args[0].meta["val"].reshape(sizes)  # For its guards.
    view = next(each for each in copy.users if each.target is aten.view.default)
    view.target, view.args = aten.reshape.default, (copy.args[0], view.args[1])


def install(choice: Choice, edits: Edits) -> None:
    stock_redirect, stock_trace, stock_metadata = map(
        compat.current, ("redirect_in_export", "trace_graph", "node_metadata")
    )

    def redirect(self: Any, func: Any, args: Any, kwargs: Any) -> Any:
        may_copy = func is Tensor.contiguous or func is Tensor.reshape or func is torch.reshape
        if may_copy and not kwargs and _is_backed_fake(args[0]) and compat.get_proxy_mode():
            with compat.disable_proxy_modes_tracing(), compat.DisableTorchFunction():
                instead = _without_guards(func, args[0], args[1:])
            if instead:
                return instead, (), {}
        return stock_redirect(self, func, args, kwargs)

    @functools.wraps(stock_trace)
    def trace_graph(tracer: Any, /, *args: Any, **kwargs: Any) -> Any:
        module = stock_trace(tracer, *args, **kwargs)
        if torch.compiler.is_exporting():
            with compat.disable_current_modes(), compat.DisableTorchFunction(), torch.no_grad():
                _guard_where_told(module, stock_metadata)
        return module

    def node_metadata(result: Any, include_contiguity: bool = True) -> Any:
        if not (include_contiguity and torch.compiler.is_exporting()):
            return stock_metadata(result, include_contiguity)
        with compat.DisableTorchFunction():
            if not _is_backed_fake(result):
                return stock_metadata(result, include_contiguity)
            if has_unit_example(result.shape) and _has_named_dims(result.fake_mode.shape_env):
                return stock_metadata(result, include_contiguity)  # A later trace may fix that size. This one says so.
            if is_plain_despite_unit(result.shape, result.stride()):
                with result.fake_mode.shape_env.suppress_guards():
                    result.is_contiguous()  # It remembers the answer, which holds at all sizes, for the C++ composites.
            layout = examples(result.shape), examples(result.stride())
            memory_format = next((each for each in _FORMATS if is_in_format(*layout, each)), None)
            return stock_metadata(result, False)._replace(memory_format=memory_format)

    edits.replace("redirect_in_export", redirect)
    edits.replace("trace_graph", trace_graph)
    edits.replace("node_metadata", node_metadata)


def repro() -> None:
    class Model(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.pad(x, (0, -x.shape[1] % 3))[:, : x.shape[1]].contiguous()

    program = torch.export.export(Model(), (torch.ones(2, 4),), dynamic_shapes=({1: torch.export.Dim.DYNAMIC},))
    torch.testing.assert_close(program.module()(torch.ones(2, 6)), torch.ones(2, 6))


HOOK = Hook(
    "export_layout_guards",
    WORKAROUND,
    install,
    edits="export's handler of torch functions, a node's tensor_meta, and the end of a trace",
    why="It guards on whether contiguous() and reshape() copy, and so refuses sizes that eager takes.",
    waits_for=compat.EXPORT,
    repro=repro,
)
