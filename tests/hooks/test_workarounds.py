import re

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.utils import run_and_get_code

import fakekernels
from fakekernels import versions
from fakekernels.hooks import install, workarounds
from tests.support import output_of, python, swapped

pytestmark = pytest.mark.by_release
by_name = pytest.mark.parametrize("hook", workarounds.HOOKS, ids=lambda hook: hook.name)


def on():
    return {hook.name for hook in install.all_hooks() if install.is_on(hook)}


@pytest.mark.slow
@by_name
def test_the_repro_passes_patched(hook):
    torch.compiler.reset()
    assert hook.repro() is None


@pytest.mark.slow
@by_name
def test_the_repro_fails_on_stock_until_the_release_that_fixes_it(hook):
    """In a process of its own, since some read or write out of bounds."""
    code = f"from {hook.repro.__module__} import *; torch.manual_seed(0); print('started', flush=True); repro()"
    done = python("-c", code, FAKEKERNELS="0")
    assert "started" in done.stdout
    assert (done.returncode != 0) == hook.is_needed, done.stderr[-2000:]


@by_name
def test_one_is_skipped_by_name(hook):
    before = on()
    fakekernels.enable(skip=hook.name)
    assert before - on() == ({hook.name} if hook.is_needed else set())


def test_skipping_one_brings_its_bug_back():
    fakekernels.enable(skip="rnn_export_length")
    with pytest.raises(Exception, match=r"(?i)specializ"):
        workarounds.export.rnn_length.repro()


def test_one_goes_with_the_rules_of_its_operators_and_all_go_together():
    before, every = on(), {hook.name for hook in workarounds.HOOKS}
    fakekernels.enable(skip="avg_pool*")
    assert before - on() == {"avg_pool_gradient"}
    fakekernels.enable(skip="workarounds")
    assert before - on() == before & every
    fakekernels.enable(skip="rules")
    assert on() - every == {"compile_caches", "compile_worker"}
    with pytest.raises(ValueError, match="Near names: rnn_export_length"):
        fakekernels.enable(skip="rnn_export_lenght")


def test_each_choice_of_them_has_its_own_compile_cache():
    before = torch.compiler.config.cache_key_tag
    fakekernels.enable(skip="avg_pool_gradient")
    assert torch.compiler.config.cache_key_tag != before


def test_with_everything_skipped_nothing_is_edited():
    code = """
        import sys, torch, torch._inductor.compile_fx
        from torch._subclasses.fake_tensor import FakeTensorMode
        before = dict(vars(FakeTensorMode)), list(sys.meta_path)
        import fakekernels
        print(before == (dict(vars(FakeTensorMode)), sys.meta_path), fakekernels.hooks.install._state.edits._steps)
    """
    assert output_of(code, FAKEKERNELS_SKIP="*") == "True []"


@pytest.mark.slow
def test_and_the_generated_code_is_stocks():
    def generated():
        torch.compiler.reset()
        compiled = torch.compile(lambda x: (F.logsigmoid(x), F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)))
        _, sources = run_and_get_code(
            lambda: sum(map(torch.sum, compiled(swapped(2, 6, 4).requires_grad_()))).backward()
        )
        return [line for source in sources for line in source.splitlines() if not re.match(r"\s*#", line)]

    patched = generated()
    fakekernels.enable(skip="*")
    skipped = generated()
    fakekernels.disable()
    assert generated() == skipped != patched


def test_the_list_shows_every_hook(cli):
    fakekernels.enable(skip="lstm_workspace")
    status, output, _ = cli("list", "--hooks")
    assert status == 0
    assert re.findall(r"^  (\w+) \(", output, re.MULTILINE) == [hook.name for hook in install.all_hooks()]
    assert "lstm_workspace (off)" in output and "pytorch/pytorch#197434" in output
    assert ("max_pool_indices (not needed" in output) == (versions.TORCH >= (2, 15))
    assert cli("list", "--hooks", "--open")[0] == 2
