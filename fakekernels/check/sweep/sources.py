"""Where calls come from: PyTorch's OpInfo samples and error inputs, and our own samples."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from fakekernels import compat
from fakekernels.check.inputs.seeds import seed_everything
from fakekernels.check.model.cases import Case
from fakekernels.check.model.tally import SAMPLES, Tally
from fakekernels.check.model.verdict import NotRun
from fakekernels.check.runners.capture import Capture, run_backward
from fakekernels.check.runners.pool import StepLost, Steps
from fakekernels.check.sweep.samples import OWN_SOURCES
from fakekernels.check.sweep.samples.base import Sample

Source = Callable[[str, torch.dtype], Iterator[Sample]]


@functools.cache
def all_sources() -> dict[str, Source]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        op_db = compat.op_db
    # Importing op_db froze the backend flags of the whole process.
    torch.backends.flags_frozen.__globals__[compat.place_of("allow_backend_flags")[1]] = True
    sources: dict[str, Source] = {info.full_name: functools.partial(_opinfo_samples, info) for info in op_db}
    return sources | OWN_SOURCES


def _opinfo_samples(info: Any, device: str, dtype: torch.dtype) -> Iterator[Sample]:
    device_type = torch.device(device).type
    if dtype not in info.supported_dtypes(device_type):
        return
    differentiable = info.supports_autograd and dtype in info.supported_backward_dtypes(device_type)
    # The public wrappers would reseed the generator before every sample.
    for sample in info.sample_inputs_func(info, device, dtype, differentiable):
        yield Sample(info.op, (sample.input, *sample.args), sample.kwargs, refused=None)
    if info.error_inputs_func is not None:
        for error_input in info.error_inputs_func(info, device):
            sample = error_input.sample_input
            yield Sample(info.op, (sample.input, *sample.args), sample.kwargs, refused=None)


@dataclass
class Harvest:
    """The calls that one source made."""

    source: str
    samples: int = 0
    cases: dict[str, Case] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)  # What was lost or left out.


def harvest(
    name: str, device: str, dtype: torch.dtype, seed: int, wanted: Callable[[str], bool], steps: Steps
) -> Harvest:
    """Run a source's samples, forward and backward, and keep the calls they make."""
    seed_everything(seed, name)
    capture = Capture(name, wanted)
    result = Harvest(name, cases=capture.cases, tally=capture.tally)
    samples: list[Sample] = []
    survivors = 0
    try:
        steps.run(lambda: samples.extend(all_sources()[name](device, dtype)))
    except Exception as error:
        result.tally.mishaps.append(f"{name}: making sample {len(samples)} failed: {error}")
        result.tally.count(NotRun("making it failed"), unit=SAMPLES)
    for number, sample in enumerate(samples):
        result.samples += 1
        try:
            refusal = steps.run(functools.partial(_run_sample, sample, capture))
        except StepLost as lost:
            result.tally.mishaps.append(f"{name}: sample {number} {lost}")
            result.tally.count(NotRun("it crashed or hung"), unit=SAMPLES)
            continue
        survivors += refusal is None
        if sample.refused is not None and sample.refused != (refusal is not None):
            result.tally.mishaps.append(
                f"{name}: sample {number} was unexpectedly {f'refused: {refusal}' if refusal else 'accepted'}"
            )
    result.tally.sampled[name] = {case.call.op for case in result.cases.values()}
    if not survivors and any(each.unit == SAMPLES for each in result.tally.verdicts):
        result.tally.gaps.append(f"No sample of {name} ran: {result.tally.mishaps[-1].partition(': ')[2]}")
    return result


def _run_sample(sample: Sample, capture: Capture) -> Exception | None:
    """A refused call has been captured like any other, so its exception is only handed back."""
    with capture:
        try:
            result = sample.function(*sample.args, **sample.kwargs)
        except Exception as refusal:
            return refusal
        with contextlib.suppress(Exception):
            run_backward(result, (sample.args, sample.kwargs))
    return None
