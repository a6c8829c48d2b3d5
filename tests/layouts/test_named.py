import pytest
import torch

from fakekernels import layouts
from tests.support import metadata, nhwc, on_fakes, swapped

CASES = {
    "contiguous": (layouts.contiguous, lambda x: x.contiguous()),
    "column_major": (layouts.column_major, lambda x: x.mT.contiguous().mT),
    "channels_last": (layouts.channels_last, lambda x: x.contiguous(memory_format=torch.channels_last)),
    "like": (layouts.like, torch.clone),
    "suggested": (layouts.suggested, lambda x: torch.nn.functional.max_pool2d(x, 1)),
    "elementwise": (lambda x: layouts.elementwise(x[0, 0], x), lambda x: x[0, 0] * x),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("static", [True, False])
def test_named_layouts_are_those_of_real_kernels(name, static):
    named, real = CASES[name]
    for x in (torch.randn(2, 3, 4, 5), nhwc(2, 3, 4, 5), swapped(2, 3, 4, 5), nhwc(2, 3, 4, 10)[..., ::2]):
        assert metadata(on_fakes(named, x, static=static)) == metadata(real(x))


def test_sizes_and_dtype_can_be_given():
    result = layouts.like(swapped(3, 4), [5, 6], dtype=torch.int8)
    assert metadata(result) == metadata(torch.empty(6, 5, dtype=torch.int8).t())


@pytest.mark.parametrize("named", [layouts.like, layouts.suggested, layouts.channels_last])
def test_sizes_of_the_wrong_length_are_refused(named):
    with pytest.raises(ValueError, match=r"got (sizes )?\[7\]"):
        named(torch.empty(2, 3), [7])
