"""Keeps the exemptions few and narrow. A full run fails on one that is idle, or that swallows an overload."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from fakekernels.check.model.tally import CALLS, Tally
from fakekernels.check.model.verdict import Mismatch
from fakekernels.check.verdicts.exemptions import EXEMPTIONS, Allows, Inputs

# The runs that the figures come from, by device and release. Other kernels refuse other calls.
_REFERENCE = {"cpu": (2, 13), "cuda": (2, 16)}
_ONLY_ON = {
    "cpu": {
        *("promoted target", "segment lengths", "repeat counts", "zero points", "out stays empty"),
        "mixed convolution formats",
    },
    "cuda": {
        *("gradient left to cuDNN", "sizes left to cuDNN", "CPU scalar refused", "no kernel for the device"),
        "no fake for a refused call",
    },
}
# These wait for another dtype, GPU or seed, as others do for symbolic sizes, the compiler or a custom operator.
_NOT_BY_DEFAULT = {"hidden Triton kernel", "no kernel for this GPU", "pivots", "deficient rank", "negative size"}
_NOTHING_TO_CHECK = {"the result is data", "no kernel for the device"}  # They hold for whole overloads.


def misuses(tally: Tally, device: str, release: tuple[int, int]) -> Iterator[str]:
    """`tally` is of all overloads, with the rules on and at the default options."""
    calls = [(each, count) for each, count in tally.verdicts.items() if each.unit == CALLS and count > 0]
    by_name = {each.name: each for each in EXEMPTIONS}
    totals, spared = Counter[str](), Counter[tuple[str, str]]()
    for each, count in calls:
        exemption = by_name.get(each.reason)
        if exemption is None or exemption.allows is not Allows.NO_RESHAPING:  # That one counts variants never drawn.
            totals[each.op] += count
            spared[each.op, each.reason] += count if exemption and each.reason not in _NOTHING_TO_CHECK else 0
    wrong = {each.op for each, _ in calls if each.status == Mismatch.status}
    for (op, name), count in sorted(spared.items()):
        is_found_missing = name == "no fake for a refused call" and op in wrong  # Then nothing is hidden.
        if 2 * count > totals[op] and not is_found_missing:
            yield f"The exemption `{name}` swallows {count} of the {totals[op]} calls of {op}"
    if _REFERENCE.get(device) == release:
        elsewhere = _NOT_BY_DEFAULT.union(*(names for other, names in _ONLY_ON.items() if other != device))
        for name in sorted(by_name.keys() - elsewhere - {each.reason for each, _ in calls}):
            if by_name[name].inputs is not Inputs.VARIED and by_name[name].allows not in (
                Allows.NO_TRACE,
                Allows.ANY_VALUES,
            ):
                yield f"The exemption `{name}` is unused"
