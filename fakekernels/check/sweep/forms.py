"""The other forms of a call: out=, in-place, functional and copying. Few of them have samples of their own."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from random import Random

import torch

from fakekernels.check.inputs.variants import contiguous, gapped, overlaps_itself, permuted, resized
from fakekernels.check.model.calls import Call, Outcome, TensorMeta
from fakekernels.check.model.cases import NO_VALUES, Case
from fakekernels.compat import OpOverload, operator_name_of, schema_of
from fakekernels.schemas import find_overload, is_composite, out_names, overloads_like


@functools.cache
def sibling_forms(op: str) -> tuple[OpOverload, ...]:
    """Overloads that take the same arguments as `op`, but mutate where it does not, or the reverse."""
    overload = find_overload(op)
    if out_names(overload):
        return ()
    name = operator_name_of(overload)
    stem = name.removesuffix("_")
    names = (stem, f"{stem}_functional") if name != stem else (f"{name}_", f"{name}_functional", f"{name}_copy")
    found = (form for other in names for form in overloads_like(overload, other))
    return tuple(form for form in found if not out_names(form) and not is_composite(form))


@functools.cache
def out_form(op: str) -> OpOverload | None:
    overload = find_overload(op)
    if out_names(overload):
        return None
    forms = overloads_like(overload, operator_name_of(overload))
    return next((form for form in forms if out_names(form) and not is_composite(form)), None)


def all_forms(op: str) -> list[str]:
    """Every overload that a case of `op` gives rise to."""
    plain = [op, *map(str, sibling_forms(op))]
    return plain + [str(form) for form in map(out_form, plain) if form]


def siblings(case: Case) -> Iterator[Case]:
    for form in sibling_forms(case.call.op):
        yield case._replace(call=case.call._replace(op=str(form)))


def _as_returned(meta: TensorMeta, rng: Random) -> TensorMeta:
    """Kernels write straight into a tensor that has their own layout."""
    return gapped(meta, rng) if overlaps_itself(meta) else meta._replace(offset=0)


def with_out(case: Case, real: Outcome, rng: Random) -> Case | None:
    """The out= form of a call that returned `real`: into empty tensors, or into fitting ones in some layout."""
    form = out_form(case.call.op)
    if form is None or not all(isinstance(meta, TensorMeta) and meta.layout == torch.strided for meta in real.outputs):
        return None
    names = out_names(form)
    takes_list = isinstance(schema_of(form).arguments[-1].type, torch.ListType)
    if takes_list and len(schema_of(case.call.overload).returns) > 1:  # Only the first list goes into `out`.
        real = real._replace(outputs=real.outputs[: len(case.call.args[0])])
    if not real.outputs or (len(names) != 1 if takes_list else len(names) != len(real.outputs)):
        return None
    relayout = rng.choice((None, None, None, permuted, gapped, contiguous, _as_returned))
    first_storage = len(case.call.tensors)
    outs = [
        (relayout(meta, rng) if relayout else resized(meta, (0,)))._replace(
            conj=False, neg=False, storage=first_storage + index
        )
        for index, meta in enumerate(real.outputs)
    ]
    accepted = {parameter.name for parameter in schema_of(form).arguments}
    kwargs = {name: value for name, value in case.call.kwargs.items() if name in accepted}
    kwargs.update({names[0]: outs} if takes_list else dict(zip(names, outs, strict=True)))
    variant = f"{case.variant}, {'into a fitting out' if relayout else 'out resized'}"
    call = Call(str(form), case.call.args, kwargs)
    return case._replace(call=call, values=case.values + (NO_VALUES,) * len(outs), variant=variant)
