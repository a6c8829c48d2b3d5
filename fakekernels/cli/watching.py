"""What `run`, `record` and `audit` share: the user's code runs in one process, and another hears of each verdict."""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any

from fakekernels.check.model.findings import Finding
from fakekernels.check.model.tally import Tally
from fakekernels.check.runners.spool import Spool
from fakekernels.check.runners.supervisor import Place, supervise
from fakekernels.check.storage.baseline import Baseline, known_of
from fakekernels.check.user.report import Fault
from fakekernels.cli import display
from fakekernels.cli.dry_cuda import options_for_program


class Listener:
    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self.tally = Tally()
        self.faults: list[Fault] = []  # Those findings that the other process has explained.
        self._announced: set[tuple[str, str]] = set()

    def follow(
        self, job: Callable[[argparse.Namespace, Spool], int], arguments: argparse.Namespace, spool: Spool
    ) -> int:
        """The program's exit status."""
        place = Place(arguments.owns_process, options_for_program(arguments))
        ending = supervise(functools.partial(job, arguments), spool, place, self.hear)
        self.tally.gaps += filter(None, (ending.cause, *spool.gaps()))
        return ending.status

    def hear(self, message: Any) -> None:
        if isinstance(message, Fault):
            self.faults.append(message)
        elif isinstance(message, Tally):
            self.tally.merge(message)
            for finding in message.findings:
                self._announce(finding)

    def _announce(self, finding: Finding) -> None:
        """At once, as a timeout may leave no time for the report."""
        if (key := (finding.op, finding.kind.value)) not in self._announced and not self.baseline.excuses(finding):
            self._announced.add(key)
            where = finding.case.origin and f", at {finding.case.origin}"
            display.say(f"fakekernels: found a fault ({finding.kind}) in {finding.op}{where}", sys.stderr)

    def settle_baseline(self) -> list[str]:
        """Updates it if that was asked for, and gives the notes on its stale entries."""
        found = set(map(known_of, self.tally.findings_by_pattern))
        self.baseline.update(found)
        return self.baseline.stale(found, +self.tally.calls)
