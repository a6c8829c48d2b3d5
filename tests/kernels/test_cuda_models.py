"""The CUDA rules without a GPU: published results, torch's own fakes, and what a recording cannot show."""

from contextlib import nullcontext
from random import Random

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import fakekernels
from fakekernels import target, versions
from fakekernels.check.model.calls import TensorMeta
from fakekernels.check.runners.fake import make_fakes, new_mode
from tests.support import aten, metadata


def on_fake_cuda(op, sizes, dtype, *args, strides=None):
    with FakeTensorMode():
        strides = strides or torch.empty(sizes, device="meta").stride()
        return op(torch.empty_strided(sizes, strides, dtype=dtype, device="cuda"), *args)


@pytest.mark.parametrize(
    ("sizes", "dims", "published"),
    [
        pytest.param((5, 6, 7), [0], (1, 35, 5), id="pytorch-144150"),
        pytest.param((5, 3, 6), [1], (18, 1, 3), id="pytorch-141426"),
    ],
)
def test_published_strides_of_one_pass(sizes, dims, published):
    assert on_fake_cuda(aten._fft_c2c, sizes, torch.complex64, dims, 0, True).stride() == published


def test_published_innermost_dim_after_two_passes():
    """pytorch/pytorch#106623."""
    assert on_fake_cuda(aten._fft_c2c, (5,) * 5, torch.complex64, [1, 2, 3, 4], 0, True).stride(1) == 1


def test_published_conjugate_bit_of_svd():
    """pytorch/pytorch#105068."""
    assert on_fake_cuda(aten._linalg_svd, (4, 4), torch.complex64)[2].is_conj()


def test_a_symbolic_half_transform_stays_open_to_every_power_of_two():
    mode = new_mode()
    (x,) = make_fakes(mode, [TensorMeta(torch.complex32, (3, 8), (8, 1), device="cuda:0")], dynamic=True)
    with mode:
        length = aten._fft_c2c(x, [1], 0, True).shape[1].node.expr
    assert length.is_Symbol
    assert all(guard.expr.subs(length, 32) for guard in mode.shape_env.guards)


@pytest.mark.parametrize("dims", [[1], [1, 2], [0, 1]], ids=str)
def test_a_full_spectrum_keeps_out_no_length_that_stock_takes(dims):
    def takes_a_length_of_2():
        mode = new_mode()
        (x,) = make_fakes(mode, [TensorMeta(torch.float32, (3, 8, 5), (40, 5, 1), device="cuda:0")], dynamic=True)
        values = {size.node.expr: 2 if dim == dims[-1] else size.node.hint for dim, size in enumerate(x.shape)}
        with mode, torch._dispatch.python.enable_python_dispatcher():
            aten._fft_r2c(x, dims, 0, False)
        return all(guard.expr.subs(values) for guard in mode.shape_env.guards)

    with fakekernels.disabled():
        stock = takes_a_length_of_2()
    assert takes_a_length_of_2() >= stock


@pytest.mark.parametrize(("release", "is_refused"), [((2, 14), True), ((2, 15), False)])
def test_an_empty_batch_is_transformed_from_2_15(release, is_refused):
    with (
        target.assume(target.current("cuda")._replace(release=release)),
        pytest.raises(RuntimeError, match="empty") if is_refused else nullcontext(),
    ):
        assert on_fake_cuda(aten._fft_c2c, (3, 0, 4), torch.complex64, [0], 0, True).stride() == (4, 4, 1)


@pytest.mark.skipif(versions.TORCH < (2, 16), reason="earlier releases model cuFFT only in part")
def test_stock_agrees_wherever_no_strides_tie():
    """Stock breaks ties by index, and ignores the copy of a real input at an odd offset; neither arises here."""
    rng = Random(0)
    for _ in range(25):
        sizes = [rng.randint(2, 5) for _ in range(rng.randint(1, 6))]
        order, dims = (
            rng.sample(range(len(sizes)), len(sizes)),
            rng.sample(range(len(sizes)), rng.randint(1, len(sizes))),
        )
        strides = torch.empty_permuted(sizes, order, device="meta").stride()
        for op, dtype, option in (
            (aten._fft_c2c, torch.complex64, True),
            (aten._fft_r2c, torch.float32, True),
            (aten._fft_c2r, torch.complex64, 2 * sizes[dims[-1]] - 1),
        ):
            ours = on_fake_cuda(op, sizes, dtype, dims, 0, option, strides=strides)
            with fakekernels.disabled():
                stock = on_fake_cuda(op, sizes, dtype, dims, 0, option, strides=strides)
            assert metadata(ours) == metadata(stock), (op, sizes, strides, dims)
