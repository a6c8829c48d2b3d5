"""The CUDA rules against what an H200 returned. No GPU is needed, and a CPU build will do."""

import json
import lzma

import pytest

import fakekernels
from fakekernels import target
from fakekernels.check.model.cases import Case
from fakekernels.check.model.findings import Finding
from fakekernels.check.runners.fake import rule_refuses, run_fake
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.storage import fault_list
from fakekernels.check.storage.recording import Reader
from fakekernels.check.verdicts.compare import differences
from fakekernels.check.verdicts.gravity import gravity
from fakekernels.check.verdicts.operators import ENCODING_SIZES, TRUSTING, covers
from fakekernels.kernels.catalogue import rule_for
from tests.support import ROOT

SURVEY = sorted((ROOT / "tests" / "recordings" / "survey").glob("cuda-*[0-9].jsonl.xz"))
ONE_IN = 16
# Faults that a dry run cannot show, so the list lacks them: cuDNN's reserve, and a stride when nothing is found.
SEEN_ONLY_ON_A_GPU = {
    ("aten._cudnn_rnn.default", "size", "output 3"),
    ("aten._cudnn_rnn.out", "size", "output 3"),
    ("aten.nonzero.default", "unit-stride", "output 0"),
}


def is_trusting(op):
    """These kernels run on arguments that do not fit each other, which the survey's error probes gave them."""
    return covers(TRUSTING + ENCODING_SIZES, op)


def is_chosen(number, line):
    """Of the accepted calls, all that a trusting kernel took, and a share of the others."""
    op = line.split(b'"', 4)[3].decode()
    return (number % ONE_IN == 0 or is_trusting(op)) and rule_for(op, "cuda") and "outputs" in json.loads(line)


def faults(call, real):
    return differences(call, real, run_fake(call, real))


def gravest(found):
    return max((gravity(each.kind) for each in found), default=0)


def has_misfit_weights(call):
    """cuDNN places the gradients by the layer's options, whatever sizes a probe has given the weights."""
    weights, mode, hidden = call.args[1], call.args[10], call.args[11]
    rows = hidden * {2: 4, 3: 3}.get(mode, 1)
    widths = {call.args[0].sizes[-1], hidden, 2 * hidden}
    return any(each.sizes[:1] != (rows,) or len(each.sizes) > 2 or set(each.sizes[1:]) - widths for each in weights)


def is_known(call, difference, listed):
    # These rules rest on stock's fake, whose C++ cannot place a tensor on CUDA in a CPU build.
    rests_on_stock = call.op.startswith(("aten._unsafe_masked_index", "aten._batch_norm_with_update"))
    needs_cuda = rests_on_stock and "support for cuda" in difference.fake
    if call.op == "aten._cudnn_rnn_backward.default" and difference.kind == "offset" and has_misfit_weights(call):
        return True
    is_listed = fault_list.excuse(Finding(Case(call, ()), difference, False, True), listed)
    return needs_cuda or is_listed or (call.op, difference.kind, difference.where) in SEEN_ONLY_ON_A_GPU


@pytest.mark.slow
@pytest.mark.parametrize("path", SURVEY, ids=lambda path: path.name.split(".")[0])
def test_calls_that_the_gpu_accepted_get_its_results_or_none_worse_than_stocks(path, tmp_path):
    header, *lines, end = lzma.decompress(path.read_bytes()).splitlines(keepends=True)
    chosen = [line for number, line in enumerate(lines) if is_chosen(number, line)]
    (tmp_path / "some.jsonl").write_bytes(b"".join([header, *chosen, end]))
    reader, listed = Reader(tmp_path / "some.jsonl"), fault_list.load()
    records = list(reader)
    with target.assume(reader.build.as_target()), quietly():
        wrong = [(call, real, found) for _, call, real in records if (found := faults(call, real))]
        unknown = [
            f"{call}: {each}"
            for call, _, found in wrong
            for each in found
            if not (is_known(call, each, listed) or (is_trusting(call.op) and rule_refuses(call)))
        ]
        with fakekernels.disabled():
            worse = [f"{call}: {found}" for call, real, found in wrong if gravest(found) > gravest(faults(call, real))]
    assert worse == []
    assert unknown == []
    assert len({each.call.op for each in records}) > 300
