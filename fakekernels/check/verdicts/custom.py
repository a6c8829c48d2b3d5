"""What is asked of a custom operator alone. Torch's own keep their schemas, and their rules have a sweep to answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fakekernels.check.inputs.variants import FEWER_DIMS, relaid_like
from fakekernels.check.model.calls import Call, Outcome, TensorMeta, leaves
from fakekernels.check.model.verdict import Difference, Kind
from fakekernels.check.runners.fake import run_fake
from fakekernels.check.verdicts import compare
from fakekernels.check.verdicts.conditions import Trial
from fakekernels.compat import schema_of
from fakekernels.schemas import is_composite


def differences(call: Call, real: Outcome, fake: Outcome) -> list[Difference]:
    """Beyond those of metadata, for a call that both sides accept."""
    found = [
        Difference(Kind.NUMBER, f"output {at}", repr(one), repr(other))
        for at, (one, other) in enumerate(zip(real.numbers, fake.numbers, strict=False))
        if one is not None and other is not None and one != other and one == one
    ]
    if fake.broken_bound:
        found.append(Difference(Kind.BOUND, "a size that depends on data", str(real), fake.broken_bound))
    if size := next((size for size in sorted(fake.pinned) if _pins_needlessly(call, fake, size)), None):
        found.append(Difference(Kind.SPECIALISED, "a symbolic size", "any size", f"only {size}, and so for each other"))
    return found


def _pins_needlessly(call: Call, fake: Outcome, size: int) -> bool:
    """A fake may insist on a size, or have as many outputs. But then it does not take another and pin that too."""
    metas = (relaid_like(meta, [2 * each if each == size else each for each in meta.sizes]) for meta in call.tensors)
    other = run_fake(call.with_tensors(metas), Outcome(), dynamic=True)
    return 2 * size in other.pinned and len(other.outputs) == len(fake.outputs)


def breaches(call: Call, real: Outcome) -> list[Difference]:
    """Where the real kernel does what its schema does not declare. Compilers believe the schema."""
    if is_composite(call.overload):  # They look inside it instead.
        return []
    owners = [each for each, value in call.named() for leaf in leaves(value) if isinstance(leaf, TensorMeta)]
    metas = call.tensors
    writable = {meta.storage for meta, is_written in zip(metas, call.written(), strict=True) if is_written}
    found = [
        Difference(Kind.UNDECLARED_MUTATION, f"argument {owners[at].name}", "writes to it", "its schema does not")
        for at, (meta, after) in enumerate(zip(metas, real.inputs_after, strict=True))
        if meta.storage not in writable and (at in real.overwritten or meta[:4] != after[:4])
    ]
    return found + list(_aliases(call, real, [each.name for each in owners]))


def _aliases(call: Call, real: Outcome, names: Sequence[str]) -> Iterator[Difference]:
    if any(each.alias_info for each in schema_of(call.overload).returns):
        return
    holders = {meta.storage: f"argument {name}" for meta, name in zip(real.inputs_after, names, strict=True)}
    for at, output in enumerate(real.outputs):
        if isinstance(output, TensorMeta) and output.numel and output.storage >= 0:
            if holder := holders.get(output.storage):
                yield Difference(
                    Kind.UNDECLARED_ALIAS, f"output {at}", f"shares memory with {holder}", "its schema does not"
                )
            holders[output.storage] = f"output {at}"


def consequential(trial: Trial, found: Sequence[Difference]) -> list[Difference]:
    """In a variant, without those in metadata that addresses nothing."""
    if not trial.case.is_varied:
        return list(found)
    empty = {f"output {at}" for at, each in enumerate(trial.real.outputs) if not getattr(each, "numel", 1)}
    return [
        each
        for each in found
        if each.kind is not Kind.UNIT_STRIDE and not (each.kind in (Kind.OFFSET, Kind.ALIASING) and each.where in empty)
    ]


def addresses_alike(trial: Trial) -> bool:
    if trial.real.error or trial.fake.error:
        return False
    found = compare.differences(trial.call, trial.real, trial.fake) + differences(trial.call, trial.real, trial.fake)
    return not consequential(trial, found)


def is_outside_contract(trial: Trial) -> bool:
    return trial.case.is_probe and (trial.fake.is_deliberate or trial.case.variant.startswith(FEWER_DIMS))
