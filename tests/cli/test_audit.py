import json

import pytest
import torch

from tests.custom_ops import define
from tests.support import python


def _insisting(x, bits):
    torch._check(x.dtype == torch.int8, lambda: "x must be int8")
    torch._check(x.ndim == 2 and x.shape[1] == 7, lambda: "x needs 7 columns")
    return x.new_zeros(x.shape[0], (7 * bits + 7) // 8)


def _with_key(x, key):
    assert key == "known to the library alone"
    return x.contiguous() + 1


define("right", torch.sin, torch.empty_like, namespace="audited")
define("packs", _insisting, None, "(Tensor x, int bits) -> Tensor", namespace="audited")
keyed = define(
    "keyed", _with_key, lambda x, key: torch.empty_like(x), "(Tensor x, str key) -> Tensor", namespace="audited"
)
define("hidden", _with_key, None, "(Tensor x, str key) -> Tensor", namespace="unreachable")

SCRIPT = "import torch\ntorch.ops.audited.keyed(torch.ones(3, 4), 'known to the library alone')\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [])
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "use.py").write_text(SCRIPT)
    return tmp_path


def statuses(path):
    return {each["op"].split(".")[1]: each["status"] for each in json.loads(path.read_text())["operators"]}


def test_operators_are_reached_from_their_schemas_and_a_baseline_covers_the_findings(cli, folder):
    status, output, _ = cli("audit", "audited", "--json", "a.json", "--markdown", "a.md")
    assert (status, statuses(folder / "a.json")) == (1, {"keyed": "not reached", "packs": "no fake", "right": "right"})
    assert "3 operators: 1 right, 0 wrong, 1 no fake, 1 not reached." in output
    assert "| audited.packs.default | no fake |" in (folder / "a.md").read_text()
    (finding,) = json.loads((folder / "a.json").read_text())["operators"][1]["findings"]
    namespace = {}
    exec(finding["suggestion"].replace("@torch.library", "# "), namespace)
    x = torch.zeros(11, 7, dtype=torch.int8)
    assert namespace["_"](x, 13).shape == _insisting(x, 13).shape
    assert cli("audit", "audited", "--baseline", "known.jsonl", "--update-baseline", "--brief")[0] == 0
    status, output, _ = cli("audit", "audited", "--baseline", "known.jsonl", "--brief")
    assert (status, "missing (in the baseline)" in output) == (0, True)


@pytest.mark.parametrize("source", [("--script", "use.py"), ("--recording", "calls.jsonl")], ids=lambda each: each[0])
def test_a_harvested_call_is_varied(cli, folder, source):
    assert cli("record", "-o", "calls.jsonl", "--script", "use.py")[0] == 0
    assert cli("audit", "audited", "--json", "a.json", *source)[0] == 1
    assert statuses(folder / "a.json")["keyed"] == "wrong"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["audite"], "Near names: audited"),
        (["my-lib::right"], "is no namespace"),
        (["audited::rigth"], "matches no operator. Near names: audited.right"),
        (["aten"], "torch's own"),
        (["audited", "--import", "absent"], "cannot import absent"),
        (["audited", "--json", "absent/a.json"], "cannot write"),
        (["audited", "--baseline", "absent/b", "--update-baseline"], "cannot write"),
        (["audited", "--update-baseline"], "needs --baseline"),
        (["unreachable"], "nothing was checked"),
    ],
)
def test_bad_usage_is_named(cli, folder, args, message):
    status, _, error = cli("audit", *args)
    assert (status, message in error) == (2, True), error


def test_a_recorded_call_that_the_fake_refuses_is_a_finding(cli, folder):
    def picky(x):
        torch._check(x.shape[0] != 11)
        return torch.empty_like(x)

    define("picky", torch.sin, picky, namespace="recorded")
    (folder / "use.py").write_text("import torch\ntorch.ops.recorded.picky(torch.ones(11))\n")
    cli("record", "-o", "calls.jsonl", "--script", "use.py")
    status, output, _ = cli("audit", "recorded", "--recording", "calls.jsonl", "--brief")
    assert (status, "too-strict" in output) == (1, True)


def test_run_takes_variants_and_a_namespace(cli, folder):
    assert cli("run", "use.py")[0] == 0
    status, _, report = cli("run", "--variants", "--namespace", "audited", "use.py")
    assert (status, "use.py:2" in report, "aten." in report) == (1, True, False)
    assert cli("run", "--namespace", "other", "use.py")[0] == 2


@pytest.mark.slow
def test_torchs_own_quantisation_operators_need_no_import_and_no_example(tmp_path):
    only = "import torch.ao.quantization.fx._decomposed, sys\nfrom fakekernels.check.user import audit\n"
    only += "audit.operators_of = lambda _: ['quantized_decomposed.choose_qparams_per_token.default']\n"
    only += "from fakekernels.cli import main\nsys.exit(main(['audit', 'quantized_decomposed']))"
    done = python("-c", only, cwd=tmp_path, FAKEKERNELS="0")  # A rule of ours hides this fault.
    assert (done.returncode, "choose_qparams_per_token.default: dtype in output 0" in done.stdout) == (1, True)
