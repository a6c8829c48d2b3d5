"""Draws the further calls that an overload is tried on, from those that the real kernel has accepted."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any

from fakekernels.check.inputs.probes import PROBES
from fakekernels.check.inputs.variants import (
    CPU_SCALAR,
    LAYOUTS,
    OTHER_RANK,
    OTHER_SIZES,
    RANKS,
    SHRUNK_TO,
    rank_of,
    vary,
    with_cpu_scalar,
    with_other_sizes,
    with_rank,
)
from fakekernels.check.model.calls import Call
from fakekernels.check.model.cases import Case

# Variants of a larger call cost much and show nothing new.
MAX_VARIED_ELEMENTS = 20_000
_TRIES_A_RANK = 4
RESHAPING = (*SHRUNK_TO, OTHER_SIZES, *PROBES)  # The variants that only a pliable operator is tried in.


def _is_small(case: Case) -> bool:
    return sum(meta.numel for meta in case.call.tensors) <= MAX_VARIED_ELEMENTS


def drawn(cases: Sequence[Case], rng: Random) -> Iterator[Case]:
    """Without end. Most samples have one or two dims, and most faults need more; so each rank gets an equal share."""
    by_rank = defaultdict(list)
    for case in list(filter(_is_small, cases)) or cases:
        by_rank[rank_of(case.call)].append(case)
    groups = [group for rank, group in by_rank.items() for _ in range(1 if rank < 2 else 3)]
    while groups:
        yield rng.choice(rng.choice(groups))


def _richness(case: Case) -> tuple[bool, int]:
    """Dims of size 0 or 1 hide most faults of layout."""
    sizes = max((meta.sizes for meta in case.call.tensors), key=len)
    return min(sizes, default=0) > 1, 0 if 0 in sizes else sum(size > 1 for size in sizes)


def in_each_rank(cases: Sequence[Case], accepts: Callable[[Case], bool] | None, rng: Random) -> Iterator[Case]:
    """A valid call with each number of dims from 2 to 5, as far as the operator takes them.

    Without `accepts` to try new ones on, only the given calls are looked at.
    """
    small = [case for case in cases if _is_small(case) and case.call.tensors]
    rich = sorted(rng.sample(small, len(small)), key=_richness, reverse=True)
    for ndim in RANKS:
        given = next((case for case in rich if rank_of(case.call) == ndim and _richness(case)[0]), None)
        if given is None and rich and accepts:
            starts = rng.choices(rich[:8], k=_TRIES_A_RANK)
            tries = (case.varied(OTHER_RANK, with_rank(case.call, ndim, rng), is_probe=True) for case in starts)
            given = next(filter(accepts, tries), None)
        if given is not None:
            yield given


def variants_of(cases: Sequence[Case], rounds: int, rng: Random, is_pliable: bool) -> Iterator[Case]:
    """Seeded variants of one overload's valid calls: `rounds` of each layout, of other sizes and of each probe."""
    layouts = {name: functools.partial(_in_layout, name) for name in LAYOUTS if is_pliable or name not in SHRUNK_TO}
    changes: dict[str, Any] = {**layouts, OTHER_SIZES: with_other_sizes, **PROBES} if is_pliable else layouts
    if is_pliable and cases and cases[0].call.device != "cpu":
        changes[CPU_SCALAR] = with_cpu_scalar
    for (name, change), case in zip([*changes.items()] * rounds, drawn(cases, rng), strict=False):
        yield case.varied(name, change(case.call, rng), is_probe=name not in LAYOUTS)


def _in_layout(name: str, call: Call, rng: Random) -> Call:
    return vary(call, name, rng)
