"""The pytest plugin. It lies outside the package, whose import would patch torch in every pytest run."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import pytest

_PROPERTY = "fakekernels_findings"
_VERDICTS = "fakekernels_verdicts"
_FURTHER_OPTIONS = ("baseline", "update", "variants", "namespace")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fakekernels")
    group.addoption("--fakekernels", action="store_true", help="fail tests that call an operator whose fake is wrong")
    group.addoption("--fakekernels-baseline", metavar="FILE", help="findings listed in FILE fail no test")
    group.addoption("--fakekernels-update", action="store_true", help="add this run's findings to the baseline")
    group.addoption("--fakekernels-variants", action="store_true", help="also try custom operators in their variants")
    group.addoption("--fakekernels-namespace", action="append", metavar="NAME", help="check only its operators")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "fakekernels_known(*ops): findings in these operators, or in any, are known")
    options = {name: config.getoption(f"fakekernels_{name}") for name in _FURTHER_OPTIONS}
    if options["update"] and not options["baseline"]:
        raise pytest.UsageError("--fakekernels-update needs --fakekernels-baseline=FILE")
    if config.getoption("fakekernels"):
        options["baseline"] = options["baseline"] and os.path.join(config.invocation_params.dir, options["baseline"])
        config.pluginmanager.register(_Checker(**options), "fakekernels-checker")
    elif given := next((name for name, value in reversed(options.items()) if value), None):
        raise pytest.UsageError(f"--fakekernels-{given} needs --fakekernels")


class _Checker:
    def __init__(self, baseline: str | None, update: bool, variants: bool, namespace: list[str] | None) -> None:
        from fakekernels.check.drivers.watch import Watch
        from fakekernels.check.model.tally import Tally
        from fakekernels.check.storage.baseline import open_baseline
        from fakekernels.errors import UsageError

        self._baseline, self._update, self._variants = baseline, update, variants
        self._watch = Watch(namespaces=namespace or ())
        self._tally = Tally()  # Only its counts, of all tests.
        self._explored: dict[tuple[str, str], Any] = {}  # The findings in the variants of each example.
        self._has_run_tests = False
        self._failures: list[str] = []
        try:
            self._known = open_baseline(baseline, update) if baseline else set()
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, Any, Any]:
        """One watch for all: a fixture's modes and threads may outlive a test."""
        from fakekernels.check.drivers.scope import seeing_everything

        with seeing_everything(self._watch), self._watch:
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """The calls of its fixtures count as the test's."""
        try:
            result = yield
        finally:
            tally = self._take_tally()
        self._judge(item, tally)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Any, Any]:
        return (yield from self.pytest_runtest_call(item))

    def _take_tally(self) -> Any:
        from fakekernels.check.drivers.explore import explore_example
        from fakekernels.compat import disable_current_modes

        tally = self._watch.take_tally()
        for example in tally.all_examples() if self._variants else ():
            if (key := (example.case.call.op, example.signature)) not in self._explored:
                with disable_current_modes():
                    part = explore_example(example, False, self._watch.namespaces)
                self._explored[key] = part.findings
                tally.merge(part)
            else:
                for finding in self._explored[key]:
                    tally.add(finding)
        self._tally.verdicts.update(tally.verdicts)
        self._tally.calls.update(tally.calls)
        self._tally.mishaps += tally.mishaps
        return tally

    def _judge(self, item: pytest.Item, tally: Any) -> None:
        from fakekernels.check.reporting.report import Report
        from fakekernels.compat import disable_current_modes

        tally.drop(lambda finding: self._is_known(item, finding))
        if self._update and tally.findings:
            # Under xdist this reaches the controller, which alone writes the file.
            item.user_properties.append((_PROPERTY, [[each.op, each.kind.value] for each in tally.findings]))
        elif tally.findings:
            with disable_current_modes():
                pytest.fail(str(Report.of(tally)), pytrace=False)

    def _is_known(self, item: pytest.Item, finding: Any) -> bool:
        from fakekernels.schemas import glob_of, matches_overload

        globs = [glob_of(op) for marker in item.iter_markers("fakekernels_known") for op in marker.args or ["*"]]
        return (finding.op, finding.kind.value) in self._known or any(
            matches_overload(finding.op, each) for each in globs
        )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._has_run_tests = True
        found: Any = [value for name, value in report.user_properties if name == _PROPERTY]
        self._known |= {(op, kind) for findings in found for op, kind in findings}

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from fakekernels.check.reporting.report import unchecked_in
        from fakekernels.check.storage.baseline import save_baseline
        from fakekernels.errors import UsageError

        if hasattr(session.config, "workeroutput"):
            verdicts = [[*each, count] for each, count in self._tally.verdicts.items()]
            session.config.workeroutput[_VERDICTS] = verdicts, dict(self._tally.calls), self._tally.mishaps
            return
        self._failures = unchecked_in(self._tally) if self._has_run_tests else []
        try:
            if self._update:
                save_baseline(self._baseline, self._known)
        except UsageError as error:
            self._failures.append(str(error))
        if self._failures and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        from fakekernels.check.model.tally import Counted

        verdicts, calls, mishaps = getattr(node, "workeroutput", {}).get(_VERDICTS, ((), {}, []))
        self._tally.verdicts.update({Counted(*fields): count for *fields, count in verdicts})
        self._tally.calls.update(calls)
        self._tally.mishaps += mishaps

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        from fakekernels.check.model.tally import CALLS
        from fakekernels.check.model.text import plain_text
        from fakekernels.check.reporting.counts import verdict_counts, verdict_line

        lines = [verdict_line(verdict_counts(self._tally)[CALLS]), *self._tally.mishaps[:5]]
        for line in [*lines, *(f"not a pass. {each}." for each in self._failures)]:
            terminalreporter.write_line(plain_text(f"fakekernels: {line}"))
