"""Works out a fake kernel for a custom operator from what its real kernel returns."""

from __future__ import annotations

import itertools
import keyword
from collections.abc import Iterable, Sequence
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fakekernels import layouts
from fakekernels.check.inputs.variants import vary
from fakekernels.check.model.calls import Call, Outcome, TensorMeta
from fakekernels.check.model.cases import Case, with_room
from fakekernels.check.reporting.repro import literal
from fakekernels.check.reporting.shrink import relaid_like, with_extent
from fakekernels.check.runners.fake import run_fake
from fakekernels.check.runners.real import run_real
from fakekernels.check.verdicts.compare import differences
from fakekernels.compat import OpOverload, schema_of

_LAYOUT_NAMES = {
    "contiguous": "always contiguous",
    "like": "follows argument {}",
    "column_major": "column-major",
    "channels_last": "always channels-last",
    "suggested": "takes the memory format of argument {}",
    "elementwise": "elementwise",
}
_SIZE_FORMS = ("{}", "{} // 2 + 1", "{} // 2", "2 * {}", "{} + 1", "{} - 1")
_LAYOUT_VARIANTS = ("permuted", "channels-last", "gapped", "expanded", "mixed")


class Suggestion(NamedTuple):
    layout: str
    code: str | None = None


class _Observation(NamedTuple):
    case: Case
    real: Outcome


def _observe(cases: Sequence[Case]) -> list[_Observation]:
    """The calls that were seen, then in other sizes and dtypes, and each of those in other layouts."""
    first, rng = cases[0], Random(0)
    metas, similar = first.call.tensors, list(cases)
    extents = sorted({size for meta in metas for size in meta.sizes})
    similar += [with_extent(first, old, 2 * extents[-1] + step) for old in extents if old > 1 for step in (2, 6)]
    for index, meta in enumerate(metas[:4]):
        for dim, size in enumerate(meta.sizes):  # One dim alone, to tell equal sizes apart.
            sizes = [*meta.sizes[:dim], size + 2, *meta.sizes[dim + 1 :]]
            grown = [relaid_like(each, sizes) if each.sizes == meta.sizes else each for each in metas]
            similar += [first.varied("resized", first.call.with_tensors(grown))] * (grown.index(grown[index]) == index)
    doubled = (meta._replace(dtype=torch.float64) if meta.dtype == torch.float32 else meta for meta in metas)
    similar.append(first.varied("float64", first.call.with_tensors(doubled)))
    varied = [case.varied(name, vary(case.call, name, rng)) for case in similar[:6] for name in _LAYOUT_VARIANTS * 2]
    padded = (
        case._replace(call=case.call.with_tensors(map(with_room, case.call.tensors))) for case in similar + varied
    )
    return [_Observation(case, real) for case in padded if (real := run_real(case).outcome).error is None]


class _Fitter:
    """Each candidate is a Python expression over the arguments, built here from the schema's names."""

    def __init__(self, observations: Sequence[_Observation]) -> None:
        self.observations = observations
        self.parameters = schema_of(observations[0].case.call.overload).arguments
        self.names = [
            each.name + "_" * (keyword.iskeyword(each.name) or each.name in ("torch", "layouts"))
            for each in self.parameters
        ]
        self.scopes = [self._scope(each.case.call) for each in observations]
        self.tensors = [name for name in self._accessors() if self._always(f"isinstance({name}, torch.Tensor)")]

    def _scope(self, call: Call) -> dict[str, Any]:
        metas = (
            torch.empty_strided(meta.sizes, meta.strides, dtype=meta.dtype, device="meta") for meta in call.tensors
        )
        args, kwargs = call.bind(metas)
        values = [*args, *(kwargs.get(each.name, each.default_value) for each in self.parameters[len(args) :])]
        return {"torch": torch, "layouts": layouts, **dict(zip(self.names, values, strict=True))}

    def _accessors(self) -> list[str]:
        return [*self.names, *(f"{name}[0]" for name in self.names if isinstance(self.scopes[0][name], list))]

    def _values(self, expression: str) -> list[Any] | None:
        try:
            return [eval(expression, scope) for scope in self.scopes]
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):
            return None

    def _always(self, expression: str) -> bool:
        return all(self._values(expression) or [False])

    def _first(self, candidates: Iterable[str], wanted: list[Any], form: str = "{}") -> str | None:
        return next((each for each in candidates if self._values(form.format(each)) == wanted), None)

    def _sizes(self, outputs: Sequence[TensorMeta]) -> str | None:
        shapes = [f"{name}.shape" for name in self.tensors]
        whole = [*shapes, f"torch.broadcast_shapes({', '.join(shapes)})", *self.names]
        if found := self._first(whole, [meta.sizes for meta in outputs], "tuple({})"):
            return found
        ndim = len(outputs[0].sizes)
        if any(len(meta.sizes) != ndim for meta in outputs):
            return None
        dims = [f"{name}.shape[{dim}]" for name in self.tensors for dim in range(eval(f"{name}.ndim", self.scopes[0]))]
        numbers = [*dims, *(name for name in self.names if type(self.scopes[0][name]) is int)]
        candidates = [form.format(each) for form in _SIZE_FORMS for each in numbers]
        sizes = [
            self._first([*candidates, str(outputs[0].sizes[dim])], [meta.sizes[dim] for meta in outputs])
            for dim in range(ndim)
        ]
        return None if None in sizes else f"[{', '.join(map(str, sizes))}]"

    def fit(self, index: int) -> tuple[str, str | None] | None:
        """The name of the layout of one output, and an expression for it if its sizes and dtype can be told too."""
        outputs = [each.real.outputs[index] for each in self.observations]
        if all(each is None for each in outputs):
            return "None", "None"
        if not all(isinstance(each, TensorMeta) for each in outputs):
            return None
        for scope, meta in zip(self.scopes, outputs, strict=True):
            scope["_sizes"] = meta.sizes
        sizes, dtypes = self._sizes(outputs), [meta.dtype for meta in outputs]
        for layout, source in itertools.product(_LAYOUT_NAMES, self.tensors):
            if layout == "elementwise":
                operands = [source, *(name for name in self.tensors if name != source)]
            else:
                operands = [source] if sizes == f"{source}.shape" else [source, "_sizes"]
            predicted = self._values(f"layouts.{layout}({', '.join(operands)})")
            if predicted and all(map(_has_layout, outputs, predicted)):
                related = (f"{source}.dtype", *(f"{each}.dtype" for each in self.tensors), *self.names)
                converted = (f"{source}.dtype.to_real()", f"{source}.dtype.to_complex()")
                dtype = self._first((*related, str(dtypes[0]), *converted), dtypes)
                operands = [sizes or "" if each == "_sizes" else each for each in operands]
                operands += [] if dtype == f"{source}.dtype" else [f"dtype={dtype}"]
                name = _LAYOUT_NAMES[layout].format(self.names.index(source.removesuffix("[0]")))
                return name, f"layouts.{layout}({', '.join(operands)})" if sizes and dtype else None
        return None

    def signature(self) -> str:
        parts = []
        for name, parameter in zip(self.names, self.parameters, strict=True):
            parts += ["*"] * (parameter.kwarg_only and "*" not in parts)
            parts.append(f"{name}={literal(parameter.default_value)}" if parameter.has_default_value() else name)
        return ", ".join(parts)


def _has_layout(real: TensorMeta, predicted: Tensor) -> bool:
    return real.sizes == tuple(predicted.shape) and real.strides == predicted.stride()


def suggest(cases: Sequence[Case], dynamic: bool) -> Suggestion:
    """`cases` are calls of one operator."""
    observations = _observe(cases)
    if not observations or len({len(each.real.outputs) for each in observations}) != 1:
        return Suggestion("no named layout fits: the number of outputs varies, or the call cannot be repeated")
    op, fitter = observations[0].case.call.overload, _Fitter(observations)
    fits = [fitter.fit(index) for index in range(len(observations[0].real.outputs))]
    names = [fit[0] if fit else "no named layout fits" for fit in fits]
    layout = names[0] if len(names) == 1 else "; ".join(f"output {index}: {name}" for index, name in enumerate(names))
    if None in fits:
        return Suggestion(layout)
    results = [fit[1] for fit in fits if fit and fit[1]]
    if len(results) != len(fits):
        return Suggestion(f"{layout} (but the sizes or the dtype follow from no simple formula)")
    is_list = [isinstance(each.type, torch.ListType) for each in schema_of(op).returns] == [True]
    body = f"def _({fitter.signature()}):\n    return {f'[{_joined(results)}]' if is_list else _joined(results)}\n"
    if not _holds(body, op, observations, dynamic):
        return Suggestion(f"{layout} (but a fake written that way still differs, in aliasing, offset or bits)")
    decorator = f"@torch.library.register_fake({op.name()!r}, allow_override=True)"
    return Suggestion(layout, f"import torch\nfrom fakekernels import layouts\n\n{decorator}\n{body}")


def _joined(results: Sequence[str]) -> str:
    return ", ".join(results)


def _holds(body: str, op: OpOverload, observations: Sequence[_Observation], dynamic: bool) -> bool:
    """Runs the very text that will be printed, on fake tensors, in place of the registered fake."""
    namespace: dict[str, Any] = {"torch": torch, "layouts": layouts}
    exec(body, namespace)
    return not any(
        differences(case.call, real, run_fake(case.call, real, dynamic=dynamic, kernel=namespace["_"]))
        for case, real in observations
    )
