"""Watches a test suite, test by test. The pytest plugin drives it."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from fakekernels.check.explain.counts import verdict_counts, verdict_line
from fakekernels.check.model.calls import is_defined
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.tally import CALLS, Tally
from fakekernels.check.model.text import plain_text
from fakekernels.check.runners.registered import registered_fake
from fakekernels.check.runners.spool import temporary_spool
from fakekernels.check.runners.supervisor import exit_noticed
from fakekernels.check.storage.baseline import Baseline, Known, known_of
from fakekernels.check.user.report import Fault, Report
from fakekernels.check.user.try_variants import explore_example
from fakekernels.check.user.watch.calls import Watch
from fakekernels.check.user.watch.children import children_unwatched, gathered, watching_children
from fakekernels.check.user.watch.threads_and_subgraphs import seeing_everything
from fakekernels.check.verdicts.status import require_namespaces, status_of
from fakekernels.compat import disable_current_modes
from fakekernels.errors import UsageError
from fakekernels.schemas import glob_of, matches_overload

_MOST_MISHAPS = 5


class Suite:
    def __init__(self, baseline: str | None, updates: bool, variants: bool, namespaces: Sequence[str]) -> None:
        self._baseline, self._is_exact, self._variants = Baseline(baseline, updates), bool(baseline), variants
        self._watch, self._stack = Watch(namespaces=namespaces), ExitStack()
        self._tally = Tally()  # Only its counts, of all tests.
        self._found: set[Known] = set()
        self._aside: dict[tuple[str, ...], Fault] = {}  # Those for which no test could be failed.
        self._explored: dict[Any, list[Finding]] = {}  # The findings in the variants of each example.

    def start(self, uncapture: Callable[[], Any]) -> None:
        self._spool = self._stack.enter_context(temporary_spool())
        children = watching_children(self._watch, self._spool)
        for context in (exit_noticed(uncapture), children, seeing_everything(self._watch), self._watch):
            self._stack.enter_context(context)

    def leave_children(self) -> None:
        self._stack.enter_context(children_unwatched())

    def close(self) -> None:
        self._stack.close()

    def judge(self, known: Sequence[Any]) -> str:
        """The report on the calls since the last time, if it has new findings in other operators than the `known`."""
        report = self._report(known)
        return "" if report is None else str(report)

    def set_aside(self, known: Sequence[Any]) -> None:
        """Likewise, but the findings fail the whole run at its end."""
        report = self._report(known)
        self._aside |= {(each.op, each.kind, each.source): each for each in (() if report is None else report.findings)}

    def _report(self, known: Sequence[Any]) -> Report | None:
        globs = list(map(glob_of, known))
        with disable_current_modes():
            tally = self._take_tally()
            tally.drop(lambda finding: any(matches_overload(finding.op, each) for each in globs))
            self._found |= set(map(known_of, tally.findings_by_pattern))
            tally.drop(self._baseline.excuses)
            return Report.of(tally) if tally.findings else None

    def _take_tally(self) -> Tally:
        tally = gathered(self._spool, self._watch.take_tally())
        for example in tally.all_examples() if self._variants else ():
            if not is_defined((call := example.case.call).op):
                tally.gaps.append(f"No variant of {call.op} was checked: only a child process has defined it")
                continue
            # With a baseline, a test's findings must not depend on the tests before it.
            key = registered_fake(call.overload), example.signature, repr(call) * self._is_exact
            if key not in self._explored:
                tally.merge(part := explore_example(example, False, self._watch.namespaces))
                self._explored[key] = part.findings_by_pattern
            else:
                for finding in self._explored[key]:
                    tally.add(finding)
        self._tally.merge(Tally(tally.verdicts, tally.calls, mishaps=tally.mishaps, gaps=tally.gaps))
        return tally

    def as_worker(self) -> bytes:
        self.set_aside([])
        return pickle.dumps((self._tally, self._found, self._aside))

    def add_worker(self, results: bytes | None) -> None:
        lost: Any = Tally(gaps=["A worker ended before its report"]), set(), {}
        tally, found, aside = pickle.loads(results) if results else lost
        self._tally.merge(tally)
        self._found |= found
        self._aside |= aside

    def conclude(self) -> tuple[bool, list[str]]:
        """Whether the run has passed, apart from its tests, and the lines of the summary."""
        self.set_aside([])
        require_namespaces(tally := self._tally, self._watch.namespaces)
        try:
            self._baseline.update(self._found)
        except UsageError as error:
            tally.gaps.append(str(error))
        status = status_of(tally, bool(self._aside))
        causes = [
            *status.causes,
            *["The findings above come from an import, or from a test that did not pass"] * bool(self._aside),
        ]
        notes = [*tally.mishaps[:_MOST_MISHAPS], *self._baseline.stale(self._found, +tally.calls)]
        lines = [verdict_line(verdict_counts(tally)[CALLS]), *notes, *(f"not a pass. {each}." for each in causes)]
        faults = [f"{each}\n" for each in self._aside.values()]
        return not status.code, [*faults, *(plain_text(f"fakekernels: {line}") for line in lines)]
