"""The pytest plugin. It lies outside the package, whose import would patch torch in every pytest run."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import pytest

_PROPERTY = "fakekernels_findings"
_VERDICTS = "fakekernels_verdicts"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fakekernels")
    group.addoption("--fakekernels", action="store_true", help="fail tests that call an operator whose fake is wrong")
    group.addoption("--fakekernels-baseline", metavar="FILE", help="findings listed in FILE fail no test")
    group.addoption("--fakekernels-update", action="store_true", help="add this run's findings to the baseline")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "fakekernels_known(*ops): findings in these operators, or in any, are known")
    baseline, update = config.getoption("fakekernels_baseline"), config.getoption("fakekernels_update")
    if update and not baseline:
        raise pytest.UsageError("--fakekernels-update needs --fakekernels-baseline=FILE")
    if config.getoption("fakekernels"):
        path = baseline and os.path.join(config.invocation_params.dir, baseline)
        config.pluginmanager.register(_Checker(path, update), "fakekernels-checker")
    elif update:
        raise pytest.UsageError("--fakekernels-update needs --fakekernels")


class _Checker:
    def __init__(self, baseline: str | None, update: bool) -> None:
        from fakekernels.check.drivers.watch import Memory
        from fakekernels.check.model.tally import Tally
        from fakekernels.check.storage.baseline import load_baseline
        from fakekernels.errors import UsageError

        self._baseline, self._update, self._clean = baseline, update, Memory()
        self._tally = Tally()  # Only its verdicts, of all tests.
        try:
            self._known = load_baseline(baseline) if baseline and (os.path.exists(baseline) or not update) else set()
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        from fakekernels.check.drivers.watch import Watch
        from fakekernels.check.reporting.report import Report

        watch = Watch(clean=self._clean)
        try:
            with watch:
                result = yield
        finally:
            self._tally.verdicts.update(watch.tally.verdicts)
        watch.tally.drop(lambda finding: self._is_known(item, finding))
        if self._update and watch.tally.findings:
            # Under xdist this reaches the controller, which alone writes the file.
            item.user_properties.append((_PROPERTY, [[each.op, each.kind.value] for each in watch.tally.findings]))
        elif watch.tally.findings:
            pytest.fail(str(Report.of(watch.tally)), pytrace=False)
        return result

    def _is_known(self, item: pytest.Item, finding: Any) -> bool:
        from fakekernels.schemas import glob_of, matches_overload

        globs = [glob_of(op) for marker in item.iter_markers("fakekernels_known") for op in marker.args or ["*"]]
        return (finding.op, finding.kind.value) in self._known or any(
            matches_overload(finding.op, each) for each in globs
        )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        findings: Any = dict(report.user_properties).get(_PROPERTY, ())
        self._known |= {(op, kind) for op, kind in findings}

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from fakekernels.check.storage.baseline import save_baseline

        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput[_VERDICTS] = [[*each, count] for each, count in self._tally.verdicts.items()]
        elif self._update:
            save_baseline(self._baseline, self._known)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        from fakekernels.check.model.tally import Counted

        for *fields, count in getattr(node, "workeroutput", {}).get(_VERDICTS, ()):
            self._tally.verdicts[Counted(*fields)] += count

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        from fakekernels.check.model.tally import CALLS
        from fakekernels.check.reporting.counts import verdict_counts, verdict_line

        terminalreporter.write_line(f"fakekernels: {verdict_line(verdict_counts(self._tally)[CALLS])}")
