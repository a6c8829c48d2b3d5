"""The runs behind `check`, `coverage` and `list --update`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from random import Random

from fakekernels import dry_cuda, target, versions
from fakekernels.check.explain.fallbacks import inductor_fallbacks
from fakekernels.check.model.calls import dtype_name
from fakekernels.check.model.settings import Settings, judge_of
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.text import near_names
from fakekernels.check.runners.compiled import require_compiler
from fakekernels.check.storage import fault_list
from fakekernels.check.storage.evidence import update_evidence
from fakekernels.check.sweep.coverage import Fallback, judge_all
from fakekernels.check.sweep.inductor import compile_gathered
from fakekernels.check.sweep.overloads import Progress, check_gathered, gather, no_progress
from fakekernels.check.sweep.selection import Selection
from fakekernels.check.verdicts.exemption_use import misuses
from fakekernels.check.verdicts.status import require_calls
from fakekernels.errors import UsageError
from fakekernels.evidence import Platform
from fakekernels.evidence.files import updating
from fakekernels.evidence.places import to_write
from fakekernels.hooks.patch import enable, is_enabled
from fakekernels.schemas import matches_overload


def measure(
    globs: Sequence[str],
    all_settings: Sequence[Settings],
    sides: Sequence[bool],
    compiled: bool,
    sample: int | None = None,
    progress: Progress = no_progress,
) -> list[Tally]:
    """A tally for each side, on the same calls. A side is whether the fakes are stock's."""
    selection, tallies = Selection.matching(globs), [Tally() for _ in sides]
    if compiled:
        require_compiler()
    for settings in all_settings:
        lost, earlier = Tally(), tallies[-1].calls.total()
        gathered = gather(selection, settings, lost, progress)
        if sample is not None:
            ordered = sorted(gathered, key=lambda cases: cases[0].call.op)
            gathered = Random(settings.seed).sample(ordered, min(sample, len(ordered)))
        for tally, stock in zip(tallies, sides, strict=True):
            tally.merge(lost)
            check = compile_gathered if compiled else check_gathered
            check(selection, dataclasses.replace(settings, stock=stock), gathered, tally, progress)
        if tallies[-1].calls.total() == earlier:
            tallies[-1].unmet.append(f"No call was checked in {dtype_name(settings.dtype)}")
    if not tallies[0].verdicts and not tallies[0].mishaps:
        dtypes = " or ".join(dtype_name(each.dtype) for each in all_settings)
        raise UsageError(f"no sample makes a {dtypes} call of {' '.join(globs)}; try another --dtype")
    if not (globs or sample or compiled) and _has_defaults(all_settings) and not sides[-1] and is_enabled():
        tallies[-1].gaps += misuses(tallies[-1], all_settings[0].device_type, versions.TORCH)
    for glob in globs if sample is None else ():
        own = Selection.matching([glob])
        ops = own.overloads.union(*(tallies[-1].sampled.get(source, ()) for source in own.sources))
        require_calls(tallies[-1], glob, ops.__contains__, ", as none was compiled" * compiled)
    return tallies


def _has_defaults(all_settings: Sequence[Settings]) -> bool:
    first = all_settings[0]
    is_usual_device = first.device == "cpu" or dry_cuda.capability() == dry_cuda.DEFAULT_CAPABILITY
    return is_usual_device and list(all_settings) == [Settings(first.stock, first.device, jobs=first.jobs)]


def measure_fallbacks(
    settings: Settings, globs: Sequence[str] = (), progress: Progress = no_progress
) -> tuple[list[Fallback], Tally]:
    chosen = inductor_fallbacks()
    if globs:
        for glob in globs:
            if not any(matches_overload(op, glob) for op in chosen):
                raise UsageError(f"{glob!r} matches no Inductor fallback.{near_names(glob, chosen)}")
        chosen = frozenset(op for op in chosen if any(matches_overload(op, glob) for glob in globs))
    selection, tally = Selection(frozenset(), chosen), Tally()
    check_gathered(selection, settings, gather(selection, settings, tally, progress), tally, progress)
    for glob in globs:
        require_calls(tally, glob, functools.partial(matches_overload, glob=glob))
    return judge_all(chosen, tally, settings), tally


def update_fault_list(globs: Sequence[str], compiled: bool, device: str, progress: Progress = no_progress) -> Tally:
    """A run on fake tensors renews the evidence too."""
    enable()
    settings = Settings(device=device, rounds=1) if compiled else Settings(device=device)
    stock, patched = measure(globs, [settings], [True, False], compiled, progress=progress)
    checked = {*stock.calls, *patched.calls, *patched.not_captured}
    with updating(to_write(fault_list.PATH)):
        known = fault_list.load()
        fresh = fault_list.measured(stock, patched, known, compiled, settings.device_type)
        fault_list.save(fault_list.updated(known, fresh, checked, compiled, settings.device_type))
    if not compiled:
        update_evidence(patched, Platform.of(target.current(settings.device_type)), judge_of(settings.device_type))
    return patched


def update_symbolic_faults(globs: Sequence[str], device: str, progress: Progress = no_progress) -> Tally:
    enable()
    settings = Settings(device=device, dynamic=True, rounds=1)
    (patched,) = measure(globs, [settings], [False], compiled=False, progress=progress)
    with updating(to_write(fault_list.PATH)):
        fault_list.save(fault_list.with_symbolic_faults(fault_list.load(), patched, settings.device_type))
    return patched
