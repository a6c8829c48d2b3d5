import torch

from fakekernels import compat
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import Difference, Exempt, Kind, Match, Mismatch
from fakekernels.check.verdicts.exemption_use import misuses
from fakekernels.check.verdicts.exemptions import EXEMPTIONS, Allows, Inputs
from fakekernels.check.verdicts.operators import ATTENTION, covers
from fakekernels.schemas import dotted
from tests.support import ROOT

NOT_IN_EVERY_RELEASE = {"_upsample_lanczos2d_aa_backward"}


def test_every_named_operator_exists():
    ops = [dotted(name) for name in compat.all_operator_names()]
    named = {*ATTENTION, *(name for each in EXEMPTIONS for name in each.operators or ())} - NOT_IN_EVERY_RELEASE
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        named = {name for name in named if "::" not in name}
    assert [name for name in sorted(named) if not any(covers([name], op) for op in ops)] == []


def test_a_name_covers_its_own_operator_only():
    assert covers(["convolution"], "aten.convolution.out")
    assert not covers(["convolution"], "mine.convolution.default")
    assert not covers(["convolution"], "aten.convolution_backward.default")
    assert not covers(["bincount.out"], "aten.bincount.default")


def test_names_are_distinct_and_documented():
    names, page = [each.name for each in EXEMPTIONS], (ROOT / "docs" / "checker.md").read_text()
    assert len(set(names)) == len(names)
    assert [name for name in names if f"`{name}`" not in page] == []


def test_none_excuses_the_metadata_of_a_programs_valid_call():
    allowed = {each.allows for each in EXEMPTIONS if each.inputs is Inputs.ALL}
    assert allowed == {Allows.NO_ANSWER, Allows.ERROR_TYPE, Allows.ANY_VALUES}


def test_a_full_run_fails_on_an_exemption_that_is_unused_or_swallows_an_overload():
    def complaints(names, matches, release=(2, 13)):
        tally = Tally()
        tally.count(Match(), "aten.relu.default", times=matches)
        for name in names:
            tally.count(Exempt(name), "aten.relu.default", times=2)
        return list(misuses(tally, "cpu", release))

    names = {each.name for each in EXEMPTIONS}
    assert complaints(names, 2) == []
    assert complaints(names - {"unchecked sizes"}, 2) == ["The exemption `unchecked sizes` is unused"]
    assert complaints({"unchecked sizes"}, 2, (2, 11)) == []
    assert complaints({"unchecked sizes"}, 1, (2, 11)) == [
        "The exemption `unchecked sizes` swallows 2 of the 3 calls of aten.relu.default"
    ]


def test_a_missing_fake_that_is_found_is_not_swallowed():
    tally = Tally()
    tally.count(Exempt("no fake for a refused call"), "aten.relu.default", times=2)
    assert len(list(misuses(tally, "cuda", (2, 11)))) == 1
    tally.count(Mismatch((Difference(Kind.MISSING, "call", "", ""),)), "aten.relu.default")
    assert list(misuses(tally, "cuda", (2, 11))) == []
