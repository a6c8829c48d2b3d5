"""Run under the dry run as capability 9.0, by test_programs.py."""

import faulthandler
import os

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from fakekernels import dry_cuda

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def no_hang():
    faulthandler.dump_traceback_later(120, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


def rand(*sizes, **options):
    return torch.randn(*sizes, device="cuda", **options)


def layout(tensor):
    return tuple(tensor.shape), tensor.stride()


def test_the_device():
    assert dry_cuda.is_active() and dry_cuda.capability() == "9.0"
    assert torch.cuda.device_count() == 1 and torch.cuda.get_device_capability() == (9, 0)
    assert torch.zeros(3).pin_memory().is_pinned() and not torch.zeros(3).is_pinned()
    with pytest.raises(RuntimeError, match="out of memory"):
        torch.empty(2**40, device="cuda")
    assert rand(2).add(1).shape == (2,)


class TestPublishedResults:
    """Each expected value is from a real GPU, as quoted in that issue of pytorch/pytorch."""

    def test_144150(self):
        assert aten._fft_c2c(rand(5, 6, 7, dtype=torch.complex64), [0], 2, False).stride() == (1, 35, 5)

    def test_141426(self):
        transformed = aten._fft_c2c(rand(5, 3, 6, dtype=torch.complex128), [1], 1, True)
        assert transformed.stride() == aten._conj_physical(transformed).stride() == (18, 1, 3)

    def test_106623(self):
        assert torch.fft.fftn(rand(5, 5, 5, 5, 5, dtype=torch.complex64), dim=(1, 2, 3, 4)).stride(1) == 1

    def test_105068(self):
        assert torch.linalg.svd(rand(3, 3, dtype=torch.complex128))[2].is_conj()

    # These two reports give the real and the fake strides unlabelled. The real ones are taken to be the first.

    def test_128626(self):
        assert nn.Conv1d(1, 16, 3, padding=1).cuda()(rand(10, 100, 1).permute(0, 2, 1)).stride() == (1600, 1, 16)

    def test_139312(self):
        x = torch.empty_strided((4, 512, 96, 96), (1, 4, 196608, 2048), device="cuda")
        rows, columns = (torch.zeros(sizes, dtype=torch.int64, device="cuda") for sizes in ((192, 1), (192,)))
        assert aten._unsafe_index(x, [None, None, rows, columns]).stride() == (36864, 147456, 192, 1)


class TestLibraries:
    @staticmethod
    def trains(output, node):
        assert node in output.grad_fn.name()
        output.sum().backward()

    @pytest.mark.parametrize("benchmark", [False, True])
    def test_convolution_and_batch_norm(self, benchmark):
        model = nn.Sequential(nn.Conv2d(8, 8, 3 + benchmark), nn.BatchNorm2d(8)).cuda()
        with torch.backends.cudnn.flags(enabled=True, benchmark=benchmark):
            output = model(rand(2, 8, 9, 9).contiguous(memory_format=torch.channels_last))
            assert output.is_contiguous(memory_format=torch.channels_last)
            self.trains(output, "CudnnBatchNorm")

    @pytest.mark.parametrize("name", ["Flash", "Efficient", "Cudnn"])
    def test_attention(self, name):
        query = rand(2, 4, 128, 64, dtype=torch.bfloat16, requires_grad=True)
        with sdpa_kernel(getattr(SDPBackend, f"{name.upper()}_ATTENTION")):
            self.trains(F.scaled_dot_product_attention(query, query, query, is_causal=True), name)

    @pytest.mark.filterwarnings("error:RNN module weights")
    @pytest.mark.parametrize("kind, options", [(nn.LSTM, {"proj_size": 3}), (nn.GRU, {"dropout": 0.5}), (nn.RNN, {})])
    def test_recurrent_networks(self, kind, options):
        model = kind(4, 6, num_layers=2, bidirectional=True, **options).cuda()
        (storage,) = {each.untyped_storage().nbytes() for each in model.parameters()}
        assert storage == sum(each.nbytes for each in model.parameters())
        self.trains(model(rand(5, 2, 4))[0], "CudnnRnn")

    def test_cudnn_refuses_an_empty_tensor(self):
        """As the H200 of the survey did."""
        with pytest.raises(RuntimeError, match="cuDNN error"):
            torch.cudnn_batch_norm(rand(3, 0, 3, 4), *(rand(0) for _ in range(4)), True, 0.1, 1e-5)

    def test_ctc(self):
        scores = rand(6, 2, 4, requires_grad=True)
        targets = torch.ones(4, dtype=torch.int32)
        self.trains(F.ctc_loss(scores, targets, [6, 6], [2, 2], reduction="none"), "CudnnCtcLoss")

    def test_products(self):
        assert F.linear(rand(16, 32), rand(8, 32), rand(8)).shape == (16, 8)
        a, one = rand(16, 32).to(torch.float8_e4m3fn), rand(())
        assert torch._scaled_mm(a, a.T, one, one, out_dtype=torch.bfloat16).shape == (16, 16)

    @pytest.mark.filterwarnings("ignore")
    @pytest.mark.parametrize("library", ["default", "cusolver", "magma"])
    @pytest.mark.parametrize("sizes", [(4, 4), (3, 70, 70), (600, 600)])
    def test_linear_algebra(self, library, sizes):
        if library == "magma" and not torch.cuda.has_magma:
            pytest.skip("this build has no MAGMA")
        a = rand(*sizes, dtype=torch.complex64)
        torch.backends.cuda.preferred_linalg_library(library)
        try:
            results = [torch.linalg.lu_factor_ex(a)[0], torch.cholesky_solve(a, a), torch.linalg.qr(a)[0]]
        finally:
            torch.backends.cuda.preferred_linalg_library("default")
        assert all(each.mT.is_contiguous() for each in results)

    def test_a_kernel_compiled_at_run_time(self):
        assert torch.special.bessel_j0(rand(3, 2).T).stride() == (1, 2)

    def test_the_profiler_sees_the_host(self):
        with torch.profiler.profile() as profile:
            rand(3).sin()
        assert "aten::sin" in {event.name for event in profile.events()}

    def test_a_graph_is_captured(self):
        graph, x = torch.cuda.CUDAGraph(), rand(3)
        with torch.cuda.graph(graph):
            x.add_(1)
        graph.replay()


class TestValues:
    def test_uploads_read_back_and_results_read_as_zero(self):
        before = dry_cuda.computed_reads()
        x = torch.tensor([1.0, 2.0]).cuda()
        assert x.clone().tolist() == [1, 2]
        result = x + 1
        assert dry_cuda.computed_reads() == before
        assert result.tolist() == [0, 0]
        assert dry_cuda.computed_reads() == before + 1
        result.clone().cpu()
        assert dry_cuda.computed_reads() == before + 2

    def test_a_library_call_counts_as_a_kernel(self):
        x = torch.ones(4, 4).cuda()
        before = dry_cuda.computed_reads()
        (x @ x).cpu()
        assert dry_cuda.computed_reads() > before

    @pytest.mark.parametrize(
        "call, sizes",
        [
            (lambda x: x.nonzero(), (3, 2)),
            (lambda x: x.unique(return_counts=True)[1], (3,)),
            (lambda x: x.unique(), (3,)),
            (lambda x: x.unique(dim=0), (3, 5)),
            (lambda x: x.unique_consecutive(), (3,)),
            (lambda x: x.gt(0).unique(), (2,)),
            (lambda x: x.masked_select(x > 0), (3,)),
            (lambda x: x[x[:, 0] > 0], (3, 5)),
            (lambda x: x[0].long().bincount(), (3,)),
            (lambda x: x[0].byte().bincount(), (3,)),
            (lambda x: x.repeat_interleave(x[0].long(), dim=1), (4, 3)),
            (lambda x: torch.linalg.eig(x[:, :4])[1], (4, 4)),
            (lambda x: torch.linalg.eig(x[:1, :1])[1], (1, 1)),
            (lambda x: torch.linalg.inv(x[:, :4]), (4, 4)),
            (lambda x: torch.linalg.matrix_exp(x[:, :4].expand(3, 4, 4)), (3, 4, 4)),
        ],
    )
    def test_plausible_answers(self, call, sizes):
        x, before = rand(4, 5), dry_cuda.computed_reads()
        with dry_cuda.plausible_answers(3):
            assert call(x).shape == sizes
        assert dry_cuda.computed_reads() > before

    def test_answers_nest_end_and_spare_uploads(self):
        x, number = rand(4, 5), torch.tensor(7).cuda()
        with dry_cuda.plausible_answers(5):
            with dry_cuda.plausible_answers():
                assert len(x.nonzero()) == 2
            assert layout(x.nonzero()) == ((5, 2), (1, 5))
            x.long().flatten().cumsum(0)
            assert number.item() == 7
        assert len(x.nonzero()) == 0

    @pytest.mark.filterwarnings("ignore")
    @pytest.mark.parametrize("size", [5, 70, 700])
    def test_a_factorisation_that_polls_the_device_ends(self, size):
        factors, _, _ = torch.linalg.ldl_factor_ex(rand(size, size, dtype=torch.complex64), hermitian=True)
        assert layout(factors) == ((size, size), (1, size))


def test_a_forked_child_can_go_on(monkeypatch):
    x = rand(4, 4)
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: False)
    if not (child := os.fork()):
        try:
            os._exit(0 if torch.fft.fft(x @ rand(4, 4)).shape == (4, 4) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
