import pytest
import torch

from tests.models import MODELS, train_step
from tests.support import addressing


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_a_compiled_training_step_matches_eager(name, dynamic):
    module, x = MODELS[name]()
    torch.compiler.reset()
    eager, compiled = train_step(module, x), train_step(torch.compile(module, dynamic=dynamic, fullgraph=True), x)
    assert addressing(compiled[0]) == addressing(eager[0])
    torch.testing.assert_close(compiled, eager, rtol=2e-3, atol=2e-3)
