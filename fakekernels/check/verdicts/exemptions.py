"""Every case in which the real kernel is no standard for a fake. What one of them spares is counted under its name."""

from __future__ import annotations

import enum
import functools
from typing import NamedTuple

from fakekernels.check.model.cases import Case
from fakekernels.check.verdicts import conditions as when
from fakekernels.check.verdicts import custom, operators
from fakekernels.check.verdicts.conditions import Condition, Trial, arguments, refused_with
from fakekernels.schemas import is_custom


class Inputs(enum.Enum):
    ALL = "any call"
    GENERATED = "calls that the checker makes, and not those of a program or a recording"
    PROBES = "generated calls whose arguments may be inconsistent"
    VARIED = "calls of a custom operator on arguments that the checker chose"

    def include(self, case: Case) -> bool:
        if self is Inputs.VARIED:
            return case.is_varied and is_custom(case.call.op)
        return self is Inputs.ALL or (not case.is_observed and (self is Inputs.GENERATED or case.is_probe))


class Allows(enum.Enum):
    NO_CALL = "the call is not made"
    NO_RESHAPING = "the call is varied in layout only, and not in sizes or by probes"
    NO_TRACE = "a trace is not judged at these sizes"
    NO_ANSWER = "the fake may decline"
    ERROR_TYPE = "the fake may refuse with another type of exception"
    TOO_STRICT = "the fake may refuse what the real kernel runs"
    ANY_RESULT = "the fake may differ in any way"
    ANY_VALUES = "compiled code may give other values"


class Exemption(NamedTuple):
    name: str
    operators: tuple[str, ...] | None  # None for any, where the condition reads a schema, a rule or the outcome.
    inputs: Inputs
    allows: Allows
    reason: str
    condition: Condition = when.always


ALL, GENERATED, PROBES, VARIED = Inputs
ANY_OPERATOR = None

# The first that applies gives its name.
# fmt: off
EXEMPTIONS = (
    Exemption("view of a tensor with a lazy bit", ANY_OPERATOR, GENERATED, Allows.NO_CALL,
        "a fallback above every kernel, fake or real, changes a resolved copy and writes it back",
        when.changes_view_with_bits),
    Exemption("gradient with other planes", ("_adaptive_avg_pool2d_backward",), GENERATED, Allows.NO_CALL,
        "the kernel writes as many planes as the gradient has", arguments(when.planes_differ)),
    Exemption("promoted target", ("_add_relu_",), GENERATED, Allows.NO_CALL,
        "the kernel swaps the C++ handle of its target for a promoted temporary", arguments(when.dtypes_differ)),
    Exemption("unchecked FFT dims", ("_fft_c2c", "_fft_r2c"), GENERATED, Allows.NO_CALL,
        "dims index C++ arrays unchecked", arguments(when.fft_dims_are_wrong)),
    Exemption("unchecked FFT length", ("_fft_c2r",), GENERATED, Allows.NO_CALL,
        "dims and the output length reach the FFT library unchecked", arguments(when.spectrum_does_not_fit)),
    Exemption("unchecked LAPACK sizes", ("_cholesky_solve_helper",), GENERATED, Allows.NO_CALL,
        "LAPACK gets the sizes unchecked", arguments(when.helper_sizes_differ)),
    Exemption("short last offset", ("_embedding_bag", "_embedding_bag_forward_only"), GENERATED, Allows.NO_CALL,
        "with include_last_offset, indices past the last offset are summed beyond the result",
        arguments(when.last_offset_may_be_short)),
    Exemption("overlap in oneDNN", ("mkldnn::_linear_pointwise", "gelu_backward"), GENERATED, Allows.NO_CALL,
        "oneDNN cannot describe overlapping memory", arguments(when.any_overlaps)),
    Exemption("mixed convolution formats", ("_slow_conv2d_backward",), GENERATED, Allows.NO_CALL,
        "the CPU's kernel needs input and weight dense and in one format", arguments(when.formats_differ)),
    Exemption("negated statistics", ("native_batch_norm", "cudnn_batch_norm"), GENERATED, Allows.NO_CALL,
        "the kernel updates a copy of lazily negated statistics", arguments(when.statistics_are_negated)),
    Exemption("the processor decides", ("convolution",), GENERATED, Allows.NO_CALL,
        "oneDNN takes a bias of another dtype, or an empty transposed result, on some processors and thread counts",
        arguments(when.library_decides)),
    Exemption("gradient left to cuDNN", ("convolution_backward",), GENERATED, Allows.NO_CALL,
        "only cuDNN compares the gradient of a transposed convolution with its input, and the stand-in takes any",
        when.transposed_gradient_is_left_to_cudnn),
    Exemption("overlapping indices", ("fractional_max_pool2d_backward", "fractional_max_pool3d_backward"),
        GENERATED, Allows.NO_CALL, "indices are read as if contiguous", arguments(when.indices_overlap)),

    Exemption("encoded sizes", operators.ENCODING_SIZES, GENERATED, Allows.NO_RESHAPING,
        "one argument, such as a packed weight, encodes the sizes of another, and nothing compares them"),
    Exemption("sizes left to cuDNN", operators.CHECKED_BY_CUDNN, GENERATED, Allows.NO_RESHAPING,
        "only cuDNN compares the arguments, and its stand-in takes any", when.runs_dry),

    Exemption("write to overlapping memory", ANY_OPERATOR, GENERATED, Allows.NO_TRACE,
        "the result is undefined", when.writes_to_overlap),
    Exemption("empty storage", ANY_OPERATOR, GENERATED, Allows.NO_TRACE,
        "our empty tensor has no storage, whereas a program's may be a view of any", when.reads_empty_storage),
    Exemption("data resizes out", ANY_OPERATOR, GENERATED, Allows.NO_TRACE,
        "an out tensor that is not empty was resized to what data decided", when.data_outgrows_out),

    Exemption("the result is data", ANY_OPERATOR, ALL, Allows.NO_ANSWER,
        "the result is a Python value that depends on data", when.result_is_data),

    Exemption("no fake for a refused call", ANY_OPERATOR, ALL, Allows.ERROR_TYPE,
        "a fake that is missing is found on valid calls", when.fake_declines),
    Exemption("stock's exception type", ANY_OPERATOR, ALL, Allows.ERROR_TYPE,
        "stock's fakes do not promise eager's exception type", when.has_no_rule),
    Exemption("another common exception type", ANY_OPERATOR, ALL, Allows.ERROR_TYPE,
        "only the FFT and linear algebra rules promise eager's type, which changes between releases",
        when.rule_refuses_deliberately),

    Exemption("segment lengths", ("segment_reduce", "_segment_reduce_backward"), GENERATED, Allows.ANY_RESULT,
        "the lengths must sum to a size", refused_with("to sum to data.size")),
    Exemption("repeat counts", ("repeat_interleave",), GENERATED, Allows.ANY_RESULT,
        "the repeats must sum to output_size", refused_with("allocated size does not match")),
    Exemption("zero points", operators.FAKE_QUANTISING, GENERATED, Allows.ANY_RESULT,
        "the zero points must lie in the quantised range", refused_with("`zero_point` must be between")),
    Exemption("pivots", ("lu_unpack",), GENERATED, Allows.ANY_RESULT,
        "the pivots must name rows", refused_with("pivots passed to lu_unpack")),
    Exemption("out stays empty", ("masked_select.out", "repeat_interleave.Tensor_out", "bincount.out"),
        GENERATED, Allows.ANY_RESULT, "an empty out tensor that data leaves empty keeps its stride",
        when.out_stays_empty),
    Exemption("deficient rank", ("linalg_lstsq",), GENERATED, Allows.ANY_RESULT,
        "a batch with a matrix of deficient rank has no residuals, so even their number of dims depends on data",
        when.residuals_are_dropped),
    Exemption("CPU scalar refused", ANY_OPERATOR, GENERATED, Allows.ANY_RESULT,
        "fakes, stock's and ours, take a CPU scalar beside the tensors of another device, but only some kernels do",
        when.cpu_scalar_is_refused),
    Exemption("no kernel for the device", ANY_OPERATOR, GENERATED, Allows.ANY_RESULT,
        "fakes serve every device, but the overload has no kernel for this one", refused_with("Could not run 'aten::")),
    Exemption("no kernel for this GPU", ("_scaled_mm",), GENERATED, Allows.ANY_RESULT,
        "fakes serve every GPU, but float8 needs capability 8.9", refused_with("with compute capability >=")),
    Exemption("hidden Triton kernel", ("bmm.default",), GENERATED, Allows.ANY_RESULT,
        "torch's kernel for outer products takes integers, but a dry run lacks it", when.triton_would_multiply),
    Exemption("left to stock", operators.TRUSTING, PROBES, Allows.ANY_RESULT,
        "the kernel has run on arguments that do not fit each other, and the rule leaves such a call to stock",
        when.is_left_to_stock),
    Exemption("data decides the refusal", ANY_OPERATOR, GENERATED, Allows.ANY_RESULT,
        "inputs of all zeros or all ones pass, or are refused in other words", when.other_data_fares_otherwise),
    Exemption("nothing addressed", ANY_OPERATOR, VARIED, Allows.ANY_RESULT,
        "compiled code ignores the strides of size-1 dims, and the layout of an empty result", custom.addresses_alike),

    Exemption("outside the fake's contract", ANY_OPERATOR, VARIED, Allows.TOO_STRICT,
        "the fake refuses other sizes, dtypes or options by a check of its own, or was written for more dims",
        custom.is_outside_contract),
    Exemption("unchecked sizes", operators.TRUSTING, PROBES, Allows.TOO_STRICT,
        "the kernel expects what a wrapper has checked or a forward has saved, and may go out of bounds otherwise"),
    Exemption("negative size", ANY_OPERATOR, PROBES, Allows.TOO_STRICT,
        "the kernel returns a tensor with a negative size", when.returns_negative_size),

    Exemption("dry run", ANY_OPERATOR, ALL, Allows.ANY_VALUES, "no kernel runs", when.runs_dry),
    Exemption("random values", ANY_OPERATOR, ALL, Allows.ANY_VALUES,
        "Inductor draws other random numbers", when.is_random),
    Exemption("uninitialised values", operators.UNINITIALISED, ALL, Allows.ANY_VALUES,
        "the kernel leaves a part of its results unwritten"),
    Exemption("eager depends on layout", ANY_OPERATOR, GENERATED, Allows.ANY_VALUES,
        "some private kernels take a layout for granted, and their values change with that of their input",
        when.eager_depends_on_layout),
)
# fmt: on


def exemption_for(allows: Allows, trial: Trial) -> Exemption | None:
    candidates = _covering(allows, trial.call.op)
    return next((each for each in candidates if each.inputs.include(trial.case) and each.condition(trial)), None)


def names_allowing(*allowed: Allows) -> set[str]:
    return {each.name for each in EXEMPTIONS if each.allows in allowed}


@functools.cache
def _covering(allows: Allows, op: str) -> list[Exemption]:
    alike = (each for each in EXEMPTIONS if each.allows is allows)
    return [each for each in alike if each.operators is None or operators.covers(each.operators, op)]
