"""The pytest plugin. It lies outside the package, whose import would patch torch in every pytest run."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

_NAME, _RESULTS = "fakekernels-checker", "fakekernels_results"
_FURTHER_OPTIONS = ("baseline", "update", "variants", "namespace")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fakekernels")
    group.addoption("--fakekernels", action="store_true", help="fail tests that call an operator whose fake is wrong")
    group.addoption("--fakekernels-baseline", metavar="FILE", help="findings listed in FILE fail no test")
    group.addoption("--fakekernels-update", action="store_true", help="add this run's findings to the baseline")
    group.addoption("--fakekernels-variants", action="store_true", help="also try custom operators in their variants")
    group.addoption("--fakekernels-namespace", action="append", metavar="NAME", help="check only its operators")


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, Any]:
    """A conftest.py may make calls. It may also set variables for torch, so the watch waits for torch's import."""
    if not getattr(given := early_config.known_args_namespace, "fakekernels", False):
        return (yield)
    if "torch" in sys.modules:
        _start(early_config, given)
        return (yield)
    package: Any = importlib.util.find_spec("fakekernels")
    path = os.path.join(os.path.dirname(package.origin), "startup", "site", "sitecustomize.py")
    spec: Any = importlib.util.spec_from_file_location("fakekernels_startup", path)
    spec.loader.exec_module(hook := importlib.util.module_from_spec(spec))

    def start() -> None:
        with contextlib.suppress(pytest.UsageError):  # It comes again, outside the conftest's import.
            _start(early_config, given)

    sys.meta_path.insert(0, finder := hook.AfterImport(start, "torch", "fakekernels"))
    try:
        return (yield)
    finally:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(finder)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "fakekernels_known(*ops): findings in these operators, or in any, are known")
    _start(config, config.option)


def _start(config: pytest.Config, given: Any) -> None:
    options = {name: getattr(given, f"fakekernels_{name}") for name in _FURTHER_OPTIONS}
    if options["update"] and not options["baseline"]:
        raise pytest.UsageError("--fakekernels-update needs --fakekernels-baseline=FILE")
    if not given.fakekernels and (name := next((name for name, value in reversed(options.items()) if value), None)):
        raise pytest.UsageError(f"--fakekernels-{name} needs --fakekernels")
    if given.fakekernels and not config.pluginmanager.has_plugin(_NAME):
        options["baseline"] = options["baseline"] and os.path.join(config.invocation_params.dir, options["baseline"])
        config.pluginmanager.register(checker := _Checker(**options), _NAME)
        checker.watch(config)


class _Checker:
    def __init__(self, baseline: str | None, update: bool, variants: bool, namespace: list[str] | None) -> None:
        from fakekernels.check.user.watch.pytest_suite import Suite
        from fakekernels.errors import UsageError

        try:
            self._suite = Suite(baseline, update, variants, namespace or ())
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        self._has_run_tests = False
        self._lines: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_finish(self) -> Generator[None, Any, Any]:
        """Calls at a module's import, or in a list of parameters, belong to no test."""
        self._suite.set_aside([])
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """The calls of its fixtures count as the test's. One that skips or fails cannot fail for its findings."""
        known = _known_in(item)
        try:
            result = yield
        except BaseException:
            self._suite.set_aside(known)
            raise
        if item.get_closest_marker("xfail"):  # A failure would be expected, and so hidden.
            self._suite.set_aside(known)
        elif report := self._suite.judge(known):
            pytest.fail(report, pytrace=False)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Any, Any]:
        return (yield from self.pytest_runtest_call(item))

    def pytest_runtest_logreport(self) -> None:
        self._has_run_tests = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._suite.add_worker(getattr(node, "workeroutput", {}).get(_RESULTS))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        self._suite.leave_children()  # The workers watch for themselves.

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(session.config, "workeroutput"):  # Under xdist only the controller reports, and writes the file.
            session.config.workeroutput[_RESULTS] = self._suite.as_worker()
        elif self._has_run_tests or not (session.exitstatus or session.config.option.collectonly):
            has_passed, self._lines = self._suite.conclude()
            if not has_passed and not session.exitstatus:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self._lines:
            terminalreporter.write_line(line)

    def watch(self, config: pytest.Config) -> None:
        """One watch for all: a fixture's modes and threads may outlive a test."""
        config.add_cleanup(self._suite.close)
        self._suite.start(getattr(config.pluginmanager.get_plugin("capturemanager"), "suspend_global_capture", str))


def _known_in(item: pytest.Item) -> list[Any]:
    return [op for marker in item.iter_markers("fakekernels_known") for op in marker.args or ["*"]]
