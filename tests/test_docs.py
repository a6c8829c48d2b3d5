"""The examples of the task pages run, in order, in an empty folder."""

import re
import shlex

import pytest

from fakekernels import versions
from fakekernels.check.recordings.replay import replay
from fakekernels.check.storage.baseline import load_baseline
from fakekernels.check.storage.recording import Reader
from tests.support import ROOT, python

MODULES = {"python": [], "fakekernels": ["-m", "fakekernels"], "pytest": ["-m", "pytest", "-p", "pytest_fakekernels"]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def run_command(line, folder):
    words = shlex.split(line.replace("--device cuda", "--device cpu"), comments=True)
    variables = dict([words.pop(0).split("=")]) if "=" in words[0] else {}
    return python(*MODULES[words[0]], *words[1:], cwd=folder, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **variables)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        "fix-a-crash.md",
        "test-a-custom-op.md",
        *(
            pytest.param(page, marks=pytest.mark.sweep)
            for page in ("guard-an-upgrade.md", "record-on-a-gpu.md", "audit-a-library.md")
        ),
    ],
)
def test_examples_run(page, tmp_path):
    session = ""
    for source in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", source):
            (tmp_path / named[1]).write_text(source)
        else:
            session += source
    commands = [line for block in blocks(page, "sh") for line in block.splitlines() if not line.startswith("#")]
    assert commands
    for line in [*([f"python -c {shlex.quote(session)}"] if session else []), *commands]:
        done = run_command(line, tmp_path)
        assert done.returncode == line.endswith("# exits 1"), f"{line}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"


def test_the_format_examples_open(tmp_path):
    for name, text in zip(("recording", "baseline"), blocks("files.md", "json"), strict=True):
        (tmp_path / name).write_text(text)
    tally = replay(Reader(tmp_path / "recording"))
    assert (tally.calls.total(), tally.findings) == (1, [])
    assert sorted(map(len, load_baseline(tmp_path / "baseline"))) == [2, 3]


def test_the_tables_of_figures_are_those_of_the_evidence():
    done = python(ROOT / "scripts" / "figures", "--check")
    assert done.returncode == 0, done.stderr


def test_every_link_between_pages_leads_to_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)}

    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
    links = [(page, *link) for page in pages for link in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text())]
    assert len(links) > 50
    assert [(page.name, to, at) for page, to, at in links if at not in anchors(page.parent / (to or page.name))] == []


@pytest.mark.slow
def test_the_readmes_crash_happens_on_stock_and_its_one_line_cures_it():
    program = blocks("../README.md", "python")[0]
    assert python("-c", program).returncode == 0
    if versions.TORCH == (2, 13):
        on_stock = python("-c", re.sub(r"import fakekernels.*", "", program))
        assert all(line.strip(" .") in on_stock.stderr for line in blocks("../README.md", "text")[0].splitlines())
