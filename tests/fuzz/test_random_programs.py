import pytest

from fakekernels.rules.results import new
from tests.fuzz import compare
from tests.fuzz.programs import RandomProgram, random_program
from tests.support import planted


def test_a_seed_gives_one_program_that_eager_runs():
    programs = [random_program(seed) for seed in range(20)]
    assert programs == [random_program(seed) for seed in range(20)]
    assert all(each.runs() for each in programs)
    assert len(set(programs)) == 20


@pytest.mark.slow
def test_a_few_are_no_worse_than_on_stock():
    shares = dict.fromkeys(["export", "aot_eager", *compare.TRANSCRIBED], 1)
    tried, _, regressions = compare.try_programs(range(20), shares, jobs=1)
    assert (tried, regressions) == ({"fake": 20, "symbolic": 20, **shares}, [])


@pytest.mark.slow
def test_nor_are_they_in_a_context():
    shares = dict.fromkeys(["untaken-branch", "taken-branch", "dtensor", "jvp", "no-grad", "exported"], 1)
    tried, _, regressions = compare.try_programs(range(6), shares, jobs=1)
    assert (tried, regressions) == ({"fake": 6, "symbolic": 6, **shares}, [])


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    steps = ("v2", "v0.sin()"), ("v3", "v2.flip(0)"), ("v4", "v3 + 1")
    program = RandomProgram(("torch.randn(3, n).t()",) * 2, steps)
    monkeypatch.setattr(compare, "random_program", lambda seed: program)
    with planted("aten.flip.default", lambda on, x, dims: new(x.shape, x.dtype)):
        regression, _ = compare.try_programs(range(1), {}, jobs=1).regressions
    assert (regression.fault.split(":")[0], regression.program.steps) == ("layout", (("v3", "v0.flip(0)"),))
