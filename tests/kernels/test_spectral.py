"""FFT and linear algebra, on CPU and on a GPU where there is one."""

import pytest
import torch

import fakekernels
from fakekernels.check.model.settings import Settings
from fakekernels.cli.check import measure
from fakekernels.kernels.catalogue import all_rules
from tests.support import aten, metadata, needs_gpu, on_fakes

DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dtype", "dynamic"), [(torch.float32, False), (torch.complex64, False), (torch.float32, True)]
)
def test_own_samples_show_no_fault_in_any_variant(device, dtype, dynamic):
    settings = Settings(device=device, dtype=dtype, dynamic=dynamic, rounds=1 if dynamic else 3)
    (tally,) = measure(["fft.own.*", "linalg.own.*"], [settings], [False], compiled=False)
    spectral = {rule.op for rule in all_rules() if rule.exact_errors}
    assert [str(finding) for finding in tally.findings if finding.op in spectral] == []
    assert len(spectral & set(+tally.accepted)) > 20


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="pocketfft's results are always contiguous")
def test_tied_batch_dims_are_ordered_as_the_real_kernel_orders_them():
    x = torch.randn(4, 1, 1, dtype=torch.complex64).expand(4, 2, 3)
    real = aten._fft_c2c(x, [0], 0, True)
    assert real.stride() == (1, 4, 8)
    assert metadata(on_fakes(aten._fft_c2c, x, [0], 0, True)) == metadata(real)


def test_a_complex_solve_from_the_right_has_the_conjugate_bit():
    def solve(a, b):
        return torch.linalg.solve(a, b, left=False)

    args = torch.randn(5, 5, dtype=torch.complex64), torch.randn(4, 5, dtype=torch.complex64)
    assert solve(*args).is_conj()
    assert metadata(on_fakes(solve, *args)) == metadata(solve(*args))


@pytest.mark.parametrize("driver", ["gels", "gelsy", "gelsd", "gelss"])
def test_only_the_residuals_of_lstsq_by_svd_depend_on_data(driver):
    a, b = torch.randn(5, 3), torch.randn(5, 4)
    real, fake = (
        torch.linalg.lstsq(a, b, driver=driver),
        on_fakes(lambda *args: torch.linalg.lstsq(*args, driver=driver), a, b),
    )
    assert metadata([fake[0], *fake[2:]]) == metadata([real[0], *real[2:]])
    assert isinstance(fake.residuals.shape[0], torch.SymInt) == (driver in ("gelsd", "gelss"))


def test_a_resized_out_takes_the_kernels_own_layout():
    def into_empty(a):
        return torch.linalg.qr(a, out=(a.new_empty(0), a.new_empty(0)))

    fakekernels.testing.assert_fake_matches(into_empty, (torch.randn(4, 3),))
    assert on_fakes(into_empty, torch.randn(4, 3))[0].stride() == into_empty(torch.randn(4, 3))[0].stride() == (1, 4)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (lambda a: torch.linalg.svd(a, driver="gesvd"), [torch.randn(3, 3)]),
        (torch.ormqr, [torch.randn(4, 3), torch.randn(2), torch.randn(4, 2)]),
        (torch.linalg.eigh, [torch.randn(3, 3).half()]),
        (torch.linalg.inv, [torch.ones(3, 3, dtype=torch.int64)]),
        (torch.linalg.lstsq, [torch.randn(4, 3), torch.randn(5, 2)]),
        (torch.linalg.ldl_solve, [torch.eye(2).half(), torch.tensor([1, 2]), torch.ones(2, 0).half()]),
        (lambda x: aten._fft_r2c(x, [0], 0, True), [torch.randn(4).half()]),
    ],
)
def test_refusals_have_eagers_exception_type(function, args):
    with pytest.raises(RuntimeError) as real:
        function(*args)
    with pytest.raises(RuntimeError) as fake:
        on_fakes(function, *args)
    assert fake.type is real.type
