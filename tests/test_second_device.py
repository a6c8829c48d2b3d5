"""A rule for another device needs no change to the hooks or the checker. A recording from a GPU judges it."""

import json
import lzma
from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import fakekernels
from fakekernels.kernels import catalogue
from fakekernels.rules import registry
from fakekernels.rules.define import Family
from fakekernels.rules.results import contiguous_like, like
from tests.support import ROOT, aten

OP = "aten._log_softmax_backward_data.default"
SURVEY = ROOT / "tests" / "recordings" / "survey" / "cuda-float32.jsonl.xz"


@pytest.fixture
def add_rule():
    def add(device, layout):
        @Family(__name__, "SoftMax.cu", frozenset({device}))("_log_softmax_backward_data", out=None)
        def log_softmax_backward_data(on, grad_output, output, dim, input_dtype):
            assert on.device == device
            return layout(grad_output, input_dtype)

        fakekernels.disable()
        fakekernels.enable()

    with mock.patch.dict(registry.loaded, {OP: {"cpu": catalogue.rule_for(OP, "cpu")}}):
        fakekernels.disable()
        fakekernels.enable()
        yield add
        fakekernels.disable()


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """The calls of the overload that the GPU accepted."""
    with lzma.open(SURVEY, "rt") as survey:
        header, *lines = (line for at, line in enumerate(survey) if at == 0 or f'"{OP}"' in line)
    path = tmp_path_factory.mktemp("gpu") / "log_softmax.jsonl"
    calls = [line for line in lines if "error" not in json.loads(line)]
    path.write_text("".join([header, *calls, json.dumps({"end": True}), "\n"]))
    return path


@pytest.mark.parametrize(("layout", "status"), [(None, 1), (like, 1), (contiguous_like, 0)])
def test_the_checker_judges_a_new_cuda_rule(add_rule, recording, cli, layout, status):
    if layout:
        add_rule("cuda", layout)
    found, output, errors = cli("replay", recording)
    assert (found, errors) == (status, "")
    assert (OP in output) == bool(status)


def test_a_rule_serves_a_device_that_the_package_never_names(add_rule):
    def backward(grad):
        return aten._log_softmax_backward_data(grad, grad, 0, torch.float32)

    def strides():
        with FakeTensorMode():
            grad = torch.empty_strided((3, 4), (1, 3), device="lazy")
            graph = make_fx(backward, {aten._log_softmax_backward_data.default: lambda grad, *_: -grad})(grad)
            return backward(grad).stride(), graph(grad).stride()

    assert strides()[1] == (1, 3)
    add_rule("lazy", contiguous_like)
    assert strides() == ((4, 1), (4, 1))
