"""A rule refuses nothing that eager runs, models no release that torch is not yet, and has no side effect."""

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounter
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

from fakekernels import compat, target, versions
from tests.support import addressing, aten, metadata, nhwc, on_fakes, output_of, swapped

ones = torch.ones


def normalised(x, weight):
    return F.batch_norm(x, None, None, weight, weight, training=True)


def sampled_backward(gradient):
    images, grid = gradient.new_ones(1, 1, 4, 4), gradient.new_zeros(1, 2, 2, 2)
    return aten.grid_sampler_2d_backward(gradient, images, grid, 0, 0, False, [True, True])


RUN = {
    "weights shaped for broadcasting": (normalised, lambda: (nhwc(2, 3, 4, 4), ones(3, 1, 1))),
    "a running maximum of nothing": (lambda x: x.cummax(1), lambda: (ones(0),)),
    "a gradient with room to spare": (sampled_backward, lambda: (ones(1, 1, 2, 3),)),
}


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("name", RUN)
def test_a_direct_call_that_eager_runs_is_not_refused(name, static):
    function, make = RUN[name]
    assert addressing(on_fakes(function, *make(), static=static)) == addressing(function(*make()))


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (normalised, (swapped(2, 3, 4), ones(3, 1))),
        (lambda x: x.cummax(1), (ones(2),)),
        (lambda *args: aten.reflection_pad1d_backward(*args, [1, 1]), (ones(2, 7), ones(2, 4))),
    ],
)
def test_what_eager_does_check_is_still_refused_by_the_rule(function, args):
    with pytest.raises((RuntimeError, IndexError)):
        function(*args)
    with pytest.raises((RuntimeError, IndexError), match="refused by fakekernels"):
        on_fakes(function, *args)


def on_release(release, device="cpu"):
    return target.assume(target.current(device)._replace(release=release))


@pytest.mark.slow
@pytest.mark.skipif(versions.TORCH >= versions.GROUP_NORM_REFUSES_EMPTY_EXTENTS, reason="eager must take the call")
@pytest.mark.parametrize("version", ["2.14.0a0+git1234", "2.14.0.dev20260101"])
def test_a_snapshot_is_warned_of_and_gets_stocks_answer_where_its_release_differs_from_the_last(version):
    code = f"""
        import torch, warnings
        torch.__version__ = type(torch.__version__)({version!r})
        with warnings.catch_warnings(record=True) as caught:
            import fakekernels

        def run():
            empty, transposed = torch.empty(2, 4, 0), torch.empty(3, 4).t()
            return torch.group_norm(empty, 2).shape, torch.nn.functional.logsigmoid(transposed).stride()

        expected = run()
        with torch._subclasses.FakeTensorMode():
            print(any("untested" in str(each.message) for each in caught), run() == expected)
    """
    assert output_of(code) == "True True"


def test_on_a_later_release_than_we_know_only_stock_refuses():
    x = ones(1, 2, 4, 4, 4).bfloat16()
    with on_release((versions.NEWEST_TESTED[0], versions.NEWEST_TESTED[1] + 1)):
        assert on_fakes(lambda x: F.avg_pool3d(x, 2), x).shape == (1, 2, 2, 2, 2)


def fake_cuda(mode, x):
    return compat.wrap_meta(
        mode, torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta"), torch.device("cuda:0")
    )


def test_an_outer_product_of_integers_is_left_to_torchs_triton_kernel():
    with on_release(versions.BMM_OF_OUTER_PRODUCTS_IN_TRITON, "cuda"), FakeTensorMode() as mode:
        thin, wide = (fake_cuda(mode, ones(2, 3, depth, dtype=torch.int64)) for depth in (1, 2))
        assert aten.bmm(thin, aten.transpose(thin, 1, 2)).shape == (2, 3, 3)
        with pytest.raises(NotImplementedError, match="refused by fakekernels"):
            aten.bmm(wide, aten.transpose(wide, 1, 2))


def test_asking_for_the_capability_initialises_no_gpu(monkeypatch):
    monkeypatch.setattr(target, "_has_gpu", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", pytest.fail)
    assert target.current("cuda").capability is None


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, torch itself is asked")
@pytest.mark.parametrize(("extra", "is_kept"), [([1, 0], True), ([0, 1], False)])
def test_cudnn_compares_output_padding_and_stride_dim_by_dim(extra, is_kept):
    """From torch's source: cuDNN does not serve a padding as large as its own dim's stride."""
    images, weight = nhwc(2, 4, 5, 5), nhwc(4, 3, 2, 2)
    with FakeTensorMode() as mode:
        args = fake_cuda(mode, images), fake_cuda(mode, weight), None, [2, 1], [0, 0], [2, 2], True, extra, 1
        assert (aten.convolution(*args).stride(1) == 1) == is_kept


def test_a_depthwise_convolution_by_winograd_is_left_to_stock(monkeypatch):
    """From torch's source: only Apple's processors choose that kernel, whose result is contiguous."""
    args = nhwc(2, 4, 6, 6), nhwc(4, 1, 3, 3), None, 1, 0, 1, 4
    assert metadata(on_fakes(F.conv2d, *args)) == metadata(F.conv2d(*args))
    for owner, name in ((compat, "select_conv_backend"), (torch._C, "_select_conv_backend")):
        monkeypatch.setattr(owner, name, lambda *_, **__: torch._C._ConvBackend.Winograd3x3Depthwise)
    FakeTensorMode.cache_clear()
    try:
        assert on_fakes(F.conv2d, *args).is_contiguous()
    finally:
        FakeTensorMode.cache_clear()


def test_a_roll_by_a_changing_shift_is_compiled_once_for_all():
    torch.compiler.reset()
    counter, x = CompileCounter(), nhwc(2, 3, 6, 8)
    roll = torch.compile(lambda x, shift: x.roll(shift, 3), backend=counter)
    for shift in (2, 3, 7, 0, -1, 8):
        assert_close(roll(x, shift), x.roll(shift, 3))
    assert counter.frame_count == 2


@pytest.mark.slow
def test_a_large_max_pool_whose_indices_nothing_reads_stays_fused():
    from torch._inductor.utils import run_and_get_code

    def function(x):
        return F.max_pool2d(x.mT.relu(), 7, 1, 3) + 1

    x = torch.randn(1, 2, 9, 9)
    result, (code,) = run_and_get_code(torch.compile(function), x)
    assert_close(result, function(x))
    assert "= torch.ops.aten.max_pool2d_with_indices" not in code
