"""The conditions under which exemptions apply."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from fakekernels import dry_cuda
from fakekernels.check.inputs.variants import overlaps_itself, resized
from fakekernels.check.model.calls import Call, Outcome, TensorMeta
from fakekernels.check.model.cases import Case, reads_storage
from fakekernels.check.runners.compiled import graph_of, run_graph
from fakekernels.check.runners.fake import rule_refuses
from fakekernels.check.runners.pool import StepLost, Steps
from fakekernels.check.runners.real import data_decides
from fakekernels.check.verdicts.compare import NEEDS_DATA, declines
from fakekernels.check.verdicts.compare_compiled import value_differences
from fakekernels.check.verdicts.operators import ATTENTION, covers
from fakekernels.hooks.patch import is_enabled
from fakekernels.kernels.catalogue import rule_for
from fakekernels.layouts.dense import is_channels_last, is_row_major
from fakekernels.schemas import find_overload

# Torch moves refusals between these from release to release. Any other type is a rule that tripped.
_DELIBERATE = ("RuntimeError", "NotImplementedError", "IndexError", "TypeError")


class Trial(NamedTuple):
    """A case, and as much as is known of its results."""

    case: Case
    real: Outcome = Outcome()
    fake: Outcome = Outcome()
    steps: Steps | None = None  # Given if the real kernel may be run again.
    eager_values: list[Any] | None = None  # Given if compiled code has other ones.

    @property
    def call(self) -> Call:
        return self.case.call


Condition = Callable[[Trial], bool]


def always(trial: Trial) -> bool:
    return True


def runs_dry(trial: Trial) -> bool:
    return dry_cuda.is_active()


def arguments(holds: Callable[..., bool]) -> Condition:
    """`holds` takes the call's positional arguments."""
    return lambda trial: holds(*trial.call.args)


def refused_with(words: str) -> Condition:
    return lambda trial: trial.real.error is not None and words in trial.real.error.message


def fft_dims_are_wrong(x: Any, dims: list[int], *rest: Any) -> bool:
    return len(set(dims)) != len(dims) or not all(0 <= dim < len(x.sizes) for dim in dims)


def spectrum_does_not_fit(x: Any, dims: list[int], normalization: int, length: int) -> bool:
    return fft_dims_are_wrong(x, dims) or (bool(dims) and x.sizes[dims[-1]] not in (length // 2 + 1, length))


def helper_sizes_differ(b: Any, factor: Any, *rest: Any) -> bool:
    return len(b.sizes) < 2 or factor.sizes != (*b.sizes[:-1], b.sizes[-2])


def last_offset_may_be_short(weight: Any, indices: Any, offsets: Any, *options: Any) -> bool:
    return options[4:5] == (True,) and (indices.numel < 2 or offsets.numel < 2)


def any_overlaps(*args: Any) -> bool:
    return any(overlaps_itself(each) for each in args if isinstance(each, TensorMeta))


def formats_differ(grad: Any, x: Any, weight: Any, *rest: Any) -> bool:
    return x.device == "cpu" and not any(
        all(is_in(each.sizes, each.strides) for each in (x, weight)) for is_in in (is_row_major, is_channels_last)
    )


def statistics_are_negated(*args: Any) -> bool:
    return any(each is not None and each.neg for each in args[3:5])


def library_decides(
    x: Any, weight: Any, bias: Any, steps: Any, padding: Any, dilation: Any, transposed: bool, *rest: Any
) -> bool:
    is_thin = transposed and 1 in x.sizes[2:] and any(padding)
    return is_thin or (bias is not None and bias.dtype != x.dtype)


def transposed_gradient_is_left_to_cudnn(trial: Trial) -> bool:
    grad, x, weight, _, steps, padding, dilation, transposed, extra, groups, _ = trial.call.args
    if not (runs_dry(trial) and transposed and len(grad.sizes) == len(x.sizes) == len(weight.sizes) > 2):
        return False
    x, weight = (torch.empty(each.sizes, device="meta") for each in (x, weight))
    try:
        return torch.convolution(x, weight, None, steps, padding, dilation, True, extra, groups).shape != grad.sizes
    except Exception:  # Host code refuses such a call too.
        return False


def indices_overlap(*args: Any) -> bool:
    return overlaps_itself(args[4])


def dtypes_differ(x: Any, other: Any, *rest: Any) -> bool:
    return isinstance(other, TensorMeta) and torch.promote_types(x.dtype, other.dtype) != x.dtype


def planes_differ(grad: Any, x: Any) -> bool:
    return len(grad.sizes) == len(x.sizes) and grad.sizes[:-2] != x.sizes[:-2]


def changes_view_with_bits(trial: Trial) -> bool:
    call = trial.call
    return torch.Tag.inplace_view in call.overload.tags and any(meta.conj or meta.neg for meta in call.tensors[:1])


def writes_to_overlap(trial: Trial) -> bool:
    metas = zip(trial.call.tensors, trial.call.written(), strict=True)
    return any(is_written and overlaps_itself(meta) for meta, is_written in metas)


def reads_empty_storage(trial: Trial) -> bool:
    return reads_storage(trial.call.overload) and not all(meta.numel for meta in trial.call.tensors)


def is_random(trial: Trial) -> bool:
    return torch.Tag.nondeterministic_seeded in trial.call.overload.tags and not covers(ATTENTION, trial.call.op)


def result_is_data(trial: Trial) -> bool:
    # A complex number has no symbolic form.
    has_no_answer = trial.fake.error is not None and trial.fake.error.type in (*NEEDS_DATA, "NotImplementedError")
    return has_no_answer and torch.Tag.data_dependent_output in trial.call.overload.tags


def fake_declines(trial: Trial) -> bool:
    return trial.fake.error is not None and declines(trial.fake.error)


def has_no_rule(trial: Trial) -> bool:
    is_deferred = trial.fake.error is not None and trial.fake.error.type == "FakeTensorDeviceMismatchError"
    return is_deferred or rule_for(trial.call.op, trial.call.device) is None


def rule_refuses_deliberately(trial: Trial) -> bool:
    rule, error = rule_for(trial.call.op, trial.call.device), trial.fake.error
    return rule is not None and not rule.exact_errors and error is not None and error.type in _DELIBERATE


def is_left_to_stock(trial: Trial) -> bool:
    has_both_results = trial.fake.outputs and not (trial.real.error or trial.fake.error)
    return bool(has_both_results) and is_enabled() and rule_refuses(trial.call)


def triton_would_multiply(trial: Trial) -> bool:
    is_outer = [meta.sizes[2:] for meta in trial.call.tensors[:1]] == [(1,)]
    return runs_dry(trial) and is_outer and refused_with("not implemented for")(trial)


def cpu_scalar_is_refused(trial: Trial) -> bool:
    on_cpu = [meta for meta in trial.call.tensors if meta.device == "cpu"]
    has_scalar = trial.call.device != "cpu" and bool(on_cpu) and not any(meta.sizes for meta in on_cpu)
    return has_scalar and trial.real.error is not None


def out_stays_empty(trial: Trial) -> bool:
    return not trial.real.error and trial.real.outputs[0].sizes == (0,) == trial.call.kwargs["out"].sizes


def residuals_are_dropped(trial: Trial) -> bool:
    if trial.real.error:
        return False
    options = trial.call.kwargs
    *batch, rows, columns = trial.call.args[0].sizes
    may_have_some = options.get("driver") in ("gelsd", "gelss") and rows > columns
    return may_have_some and (bool(batch) or "residuals" in options) and trial.real.outputs[1].sizes == (0,)


def other_data_fares_otherwise(trial: Trial) -> bool:
    if trial.steps is None or trial.real.error is None:
        return False
    try:
        return trial.steps.run(lambda: data_decides(trial.case, trial.real), real=True)
    except StepLost:
        return True  # With other data the kernel got past its checks.


def data_outgrows_out(trial: Trial) -> bool:
    rule = rule_for(trial.call.op, trial.call.device)
    if rule is None or torch.Tag.dynamic_output_shape not in find_overload(rule.base).tags:
        return False
    pairs = zip(trial.call.tensors, trial.real.inputs_after, strict=False)
    return any(old.sizes not in ((0,), new.sizes) for old, new in pairs)


def returns_negative_size(trial: Trial) -> bool:
    return any(size < 0 for each in trial.real.outputs for size in getattr(each, "sizes", ()))


def eager_depends_on_layout(trial: Trial) -> bool:
    metas = trial.call.tensors
    if trial.eager_values is None or any(map(overlaps_itself, metas)):  # Such a tensor does not hold the same values.
        return False
    plain = trial.case._replace(call=trial.call.with_tensors(resized(meta, meta.sizes) for meta in metas))
    try:
        return bool(value_differences([], run_graph([plain], graph_of([plain]))[0].values, trial.eager_values))
    except Exception:
        return False
