import pytest

from tests.support import output_of, python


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


LIBRARYS = [
    "import fakekernels.layouts as layouts",
    "from fakekernels import layouts",
    "from fakekernels.layouts import named as layouts",
    "layouts = importlib.import_module('fakekernels.layouts')",
]
USERS = [
    "import fakekernels",
    "from fakekernels import is_enabled",
    "import fakekernels as f",
    "import fakekernels.testing",
]


@pytest.mark.parametrize(("library", "user"), list(zip(LIBRARYS, USERS, strict=True)))
def test_a_library_that_imports_the_layouts_patches_nothing_until_the_user_imports_the_package(library, user):
    code = f"""
        import importlib, sys, torch
        from torch._subclasses.fake_tensor import FakeTensorMode

        def is_patched():
            with FakeTensorMode():
                return torch.nn.functional.logsigmoid(torch.empty(3, 4).t()).is_contiguous()

        {library}
        {library}
        with FakeTensorMode():
            print(layouts.column_major(torch.empty(2, 3)).stride(), is_patched())
        {user}
        print(is_patched(), type(sys.modules["fakekernels"]) is type(sys))
    """
    assert output_of(code).splitlines() == ["(1, 2) False", "True True"]
