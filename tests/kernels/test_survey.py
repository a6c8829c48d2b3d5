"""The CUDA rules against what an H200 returned. No GPU is needed, and a CPU build will do."""

import json
import lzma

import pytest

from fakekernels.check.drivers.replay import replay
from fakekernels.check.storage import fault_list
from fakekernels.check.storage.recording import Reader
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


def is_ruled_and_accepted(line):
    record = json.loads(line)
    return "outputs" in record and rule_for(record["op"], "cuda")


def is_inconsistent(finding):
    """The recording does not say which calls were error probes, and these kernels run on such calls unchecked."""
    return finding.kind == "too-strict" and covers(TRUSTING + ENCODING_SIZES, finding.op)


def needs_a_cuda_build(finding):
    """These rules rest on stock's fake, whose C++ cannot place a tensor on CUDA in a CPU build."""
    return finding.op.startswith("aten._unsafe_masked_index") and "not linked with support for cuda" in finding.fake


@pytest.mark.slow
@pytest.mark.parametrize("path", SURVEY, ids=lambda path: path.name.split(".")[0])
def test_calls_that_the_gpu_accepted_get_its_results(path, tmp_path):
    header, *lines, end = lzma.decompress(path.read_bytes()).splitlines(keepends=True)
    (tmp_path / "some.jsonl").write_bytes(b"".join([header, *filter(is_ruled_and_accepted, lines[::ONE_IN]), end]))
    tally, listed = replay(Reader(tmp_path / "some.jsonl")), fault_list.load()
    unlisted = [each for each in tally.findings if not (fault_list.excuse(each, listed) or is_inconsistent(each))]
    unlisted = [each for each in unlisted if not needs_a_cuda_build(each)]
    unknown = [each for each in unlisted if (each.op, each.kind, each.difference.where) not in SEEN_ONLY_ON_A_GPU]
    assert list(map(str, unknown)) == []
    assert len(+tally.calls) > 300
