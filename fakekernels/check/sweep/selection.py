"""Which samples and overloads a check covers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from fakekernels.check.model import group
from fakekernels.check.model.cases import Case
from fakekernels.check.model.text import near_names
from fakekernels.check.sweep import forms
from fakekernels.check.sweep.sources import all_sources
from fakekernels.compat import all_operator_names
from fakekernels.errors import UsageError
from fakekernels.kernels.catalogue import ruled_overloads
from fakekernels.schemas import dotted, find_overload, is_composite, matches_overload

NAMESPACES = ("aten.", "mkldnn.", "mkl.")
OTHER_NAMESPACES = (*group.NAMESPACES, "prims.", "quantized.", "quantized_decomposed.")  # In our own samples alone.


@functools.cache
def known_overloads() -> tuple[str, ...]:
    """Aten's, and those of other namespaces that have a rule."""
    return tuple(sorted({*aten_overloads(), *ruled_overloads()}))


@functools.cache
def aten_overloads() -> tuple[str, ...]:
    """The overloads that can have a fake kernel of their own."""
    names = (dotted(name) for name in all_operator_names() if name.startswith("aten::"))
    return tuple(sorted(name for name in names if not is_composite(find_overload(name))))


@dataclass(frozen=True)
class Selection:
    """Sources whose every call is checked, and overloads that are checked wherever they are called."""

    sources: frozenset[str]
    overloads: frozenset[str] = frozenset()

    @classmethod
    def matching(cls, globs: Sequence[str]) -> Selection:
        sources: set[str] = set()
        overloads: set[str] = set()
        for glob in globs or ["*"]:
            by_source = {name for name in all_sources() if fnmatchcase(name, glob)}
            by_overload = set() if by_source else {op for op in known_overloads() if matches_overload(op, glob)}
            if not by_source and not by_overload:
                hint = near_names(glob, [*all_sources(), *known_overloads()])
                raise UsageError(f"{glob!r} matches no OpInfo and no aten overload.{hint}")
            sources |= by_source
            overloads |= by_overload
        return cls(frozenset(sources), frozenset(overloads))

    def leads_to_overload(self, op: str) -> bool:
        return not self.overloads.isdisjoint(forms.all_forms(op))

    def covers(self, case: Case) -> bool:
        return case.origin in self.sources or case.call.op in self.overloads
