from tests.support import python


def test_importing_and_loading_every_hook_gives_no_warning():
    """A private name that has gone warns. Some wait for Dynamo, Inductor or the control flow operators."""
    code = """
import warnings, torch
with warnings.catch_warnings():
    warnings.simplefilter("error")
    import fakekernels
warnings.filterwarnings("error", "fakekernels")
import torch._dynamo, torch._inductor.compile_fx, torch._inductor.compile_fx_subproc, torch._higher_order_ops
fakekernels.disable()
fakekernels.enable()
assert fakekernels.is_enabled()
"""
    done = python("-c", code)
    assert done.returncode == 0, done.stderr
