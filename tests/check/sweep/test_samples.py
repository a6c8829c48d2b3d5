import pytest
import torch

from fakekernels.check.runners.pool import Steps
from fakekernels.check.sweep.samples import OWN_SOURCES
from fakekernels.check.sweep.sources import harvest


@pytest.mark.parametrize("name", sorted(name for name in OWN_SOURCES if not name.startswith("own.cuda.")))
def test_eager_does_what_our_samples_expect(name):
    """Among them are group norm's empty extents, which only some releases accept."""
    result = harvest(name, "cpu", torch.float32, 0, lambda op: True, Steps())
    assert result.tally.mishaps == []
    assert result.cases or (name == "own.mkldnn" and not torch.backends.mkldnn.is_available())
