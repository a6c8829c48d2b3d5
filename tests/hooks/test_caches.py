from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fakekernels
from tests.support import output_of


def tag():
    return torch.compiler.config.cache_key_tag


def test_each_rule_set_has_a_tag_of_its_own_in_every_thread():
    tags = []
    for switch in (fakekernels.disable, fakekernels.enable, lambda: fakekernels.enable(skip="relu")):
        switch()
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(tag).result() == tag()
        tags.append(tag())
    assert len(set(tags)) == 3


def test_the_users_own_tag_is_kept():
    ours = tag()
    with torch.compiler.config.patch(cache_key_tag="mine"):
        assert tag() == "mine" + ours
    assert tag() == ours
    fakekernels.disable()
    assert not tag()


@pytest.mark.slow
def test_compiled_graphs_on_disk_never_cross(tmp_path):
    code = """
        import torch, fakekernels
        from torch._dynamo.utils import counters

        for switch in (fakekernels.disable, fakekernels.enable) * 2:
            switch()
            torch.compiler.reset()
            torch.compile(torch.mm)(torch.ones(3, 3), torch.ones(3, 3))
            print(counters["inductor"]["fxgraph_cache_hit"], counters["aot_autograd"]["autograd_cache_hit"], end="; ")
    """
    assert output_of(code, TORCHINDUCTOR_CACHE_DIR=str(tmp_path)) == "0 0; 0 0; 1 1; 2 2;"
