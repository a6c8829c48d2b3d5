"""A report for a maintainer. Each claim in it comes from a run of the very scripts that it holds."""

from __future__ import annotations

import itertools
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch

from fakekernels.check.explain.fallbacks import inductor_fallbacks
from fakekernels.check.explain.findings import repro_of
from fakekernels.check.explain.repro import import_line
from fakekernels.check.explain.shrink import shrunk
from fakekernels.check.model.calls import Outcome
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.settings import Settings
from fakekernels.check.model.text import markdown_text, plain_text
from fakekernels.check.model.verdict import Kind
from fakekernels.check.runners.isolation import once
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.real import run_real
from fakekernels.check.upstream import scripts
from fakekernels.check.upstream.faults import Faults
from fakekernels.check.upstream.location import place_of_fake, places_of_bug
from fakekernels.check.upstream.runs import PATCHED, Run, run
from fakekernels.hooks.hook import Hook
from fakekernels.kernels.catalogue import rule_for
from fakekernels.schemas import is_custom

_MOST_EXAMPLES, _SECONDS_A_CALL = 4, 60
_BROKEN_SCRIPT = re.compile("ImportError|ModuleNotFoundError|NameError|SyntaxError")


class Report(NamedTuple):
    subject: str
    files: Mapping[str, str]  # Empty if there is nothing to report.
    summary: str
    is_inconclusive: bool = False


def _fenced(text: str, language: str = "text") -> str:
    """Longer than any run of backticks within, so that a library's words stay text."""
    fence = "`" * max([3, *(len(each) + 1 for each in re.findall("`+", text))])
    return f"{fence}{language}\n{plain_text(text.rstrip())}\n{fence}"


def _issue(title: str, sections: Mapping[str, Sequence[str]], settings: Settings) -> str:
    versions = (
        f"torch {torch.__version__} ({torch.version.git_version[:10]}), Python {platform.python_version()}, "
        f"{platform.system()} {platform.machine()}."
    )
    if settings.device_type == "cuda":
        is_dry = settings.label != settings.device
        how = f"{settings.label}: the wheel's host code ran, and no GPU" if is_dry else torch.cuda.get_device_name()
        versions += f" The real results are from {how}."
    parts = [f"# {title}"]
    for heading, paragraphs in {**sections, "Versions": [versions]}.items():
        parts += [f"## {heading}", *paragraphs] if paragraphs else []
    return "\n\n".join(parts) + "\n"


def _tests(faults: Faults, imports: Sequence[str]) -> Iterator[tuple[Finding, str]]:
    """Of each kind in turn, since an example's fault may need a switch or a state that its script lacks."""
    by_kind = {each.kind: each for each in reversed(faults.findings)}
    firsts = sorted(by_kind.values(), key=faults.findings.index)
    for finding in itertools.islice(firsts, _MOST_EXAMPLES):
        if finding.kind in scripts.TESTED_KINDS and not finding.dynamic:
            with quietly():
                small = shrunk(finding)
            if run(scripts.real_call(small, imports)).passes == (small.kind is Kind.TOO_LENIENT):
                continue  # Its test would fail, but not for the fake.
            for output in dict.fromkeys((None, scripts.output_of(small))):
                yield small, scripts.regression_test(small, imports, output)
        elif is_custom(finding.op):
            yield finding, repro_of(finding, imports)


def _first_failing(finding: Finding, imports: Sequence[str]) -> tuple[str, str, Run] | None:
    real: Outcome = once(lambda: run_real(finding.case).outcome, finding.case.call.device, _SECONDS_A_CALL)
    is_fallback = not finding.op.startswith("aten.") or finding.op in inductor_fallbacks()
    for symptom, program in scripts.programs(finding, real, imports, is_fallback):
        if not (shown := run(program)).passes and "eager runs" in shown.output:
            return symptom, program, shown
    return None


def _failing_test(faults: Faults, imports: Sequence[str], has_rule: bool) -> tuple[Finding, str, Run, str] | None:
    """If any passes patched, that one: no fake can pass a test of a size that a library decides."""
    first = None
    for finding, test in _tests(faults, imports):
        if not (on_stock := run(test)).passes and not _BROKEN_SCRIPT.match(on_stock.error):
            if not has_rule or run(PATCHED + test).passes:
                return finding, test, on_stock, "the test fails on stock" + ", and passes patched" * has_rule
            first = first or (finding, test, on_stock, "the test fails on stock, and patched too")
    return first


def _described(finding: Finding, faults: Faults) -> list[str]:
    with quietly():
        place = once(lambda: place_of_fake(finding.case.call), finding.case.call.device, _SECONDS_A_CALL)
    kinds = ", ".join(dict.fromkeys(each.kind.value for each in faults.findings))
    return [
        f"The fake kernel differs from the real one: {finding.kind}, in {finding.difference.where}. "
        "A tensor is written as `dtype[sizes]/[strides]`.",
        _fenced(f"call  {finding.case.call}\nreal  {finding.real}\nfake  {finding.fake}\nfrom  {place}"),
        f"Its kinds of fault, on {faults.calls:,} calls: {kinds}.",
    ]


def of_operator(faults: Faults, imports: Sequence[str], settings: Settings) -> Report:
    """The patch must be off."""
    op, head = faults.op, "".join(map(import_line, imports))
    if not faults.calls:
        return Report(op, {}, f"no call of it could be checked on {settings.label}. {faults.obstacle}".strip(), True)
    if not faults.findings:
        return Report(op, {}, f"nothing to report: its fake is right on all {faults.calls:,} calls on {settings.label}")
    if (failing := _failing_test(faults, imports, bool(rule_for(op, settings.device_type)))) is None:
        return Report(op, {}, f"no script reproduces this fault on its own:\n{faults.findings[0]}", True)
    finding, test, on_stock, summary = failing
    files = {f"test_{scripts.name_of(op)}.py": test}
    sections = {"The fault": _described(finding, faults)}
    if shown := _first_failing(finding, imports):
        symptom, files["program.py"], ending = shown
        how = f"This runs in eager, and ends in {symptom}."
        sections["As users meet it"] = [how, _fenced(files["program.py"], "python"), _fenced(ending.error)]
    sections["Regression test"] = [_fenced(test, "python"), "It fails with:", _fenced(on_stock.error)]
    code, note = faults.correction()
    if code and run(f"{head}{code}\n{test}").passes:
        files["correction.py"] = head + code
        sections["Correction"] = [f"The test passes once this has run. {note}", _fenced(head + code, "python")]
        summary += ". It passes with the correction"
    else:
        summary += f". No correction: {'the one that was tried fails the test' if code else note}"
    title = f"The fake kernel of {markdown_text(op)} is wrong on {settings.device_type.upper()}: {finding.kind}"
    return Report(op, {"issue.md": _issue(title, sections, settings), **files}, summary)


def of_workaround(hook: Hook, settings: Settings) -> Report:
    """The patch must be off."""
    if not hook.is_needed:
        return Report(hook.name, {}, f"nothing to report: torch {torch.__version__} does not have this bug")
    program, test = scripts.workaround_program(hook), scripts.workaround_test(hook)
    shown, on_stock, patched = map(run, (program, test, PATCHED + test))
    if shown.passes or on_stock.passes or not patched.passes:
        outcome = f"fails with the workaround too: {patched.error}" if not patched.passes else "passes on stock"
        return Report(hook.name, {}, f"its repro {outcome}", True)
    places = "".join(f"\n- {markdown_text(each)}" for each in places_of_bug(hook))
    known = f" It has been reported as {hook.upstream}." if hook.upstream else ""
    sections = {
        "The fault": [f"{markdown_text(hook.why)}{known}\n{places}".rstrip()],
        "As users meet it": [_fenced(program, "python"), _fenced(shown.error)],
        "Regression test": [_fenced(test, "python")],
    }
    issue = _issue(markdown_text(f"A bug in {hook.edits}"), sections, settings)
    files = {"issue.md": issue, "program.py": program, f"test_{hook.name}.py": test}
    return Report(hook.name, files, "the test fails on stock, and passes patched")
