import shutil

import pytest
import torch

import fakekernels
from fakekernels import evidence, target
from fakekernels.check.storage import lines
from fakekernels.check.storage.recording import Build
from fakekernels.errors import UsageError
from fakekernels.evidence import DRY_RUN, REAL, Platform, Row, tables
from tests.support import ROOT, python

HERE = Platform.of(target.current("cpu"))
GPU = Platform("cuda", (2, 11), "cufft", "cusolver")
FFT = "aten._fft_c2c.default"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "evidence").mkdir()
    monkeypatch.setattr(tables, "FOLDER", tmp_path / "evidence")
    return tmp_path / "evidence"


def recording(path, strides, **header):
    build = Build("2.11.0", "cuda", "a GPU", "cufft", "cusolver")._replace(**header)
    tensor = '{{"tensor":["complex64",[5,3,6],{}],"device":"cuda:0","storage":{}}}'.format
    line = f'{{"op":"{FFT}","args":[{tensor([18, 6, 1], 0)},[1],0,true],"outputs":[{tensor(strides, 1)}]}}\n'
    path.write_text(lines.header("recording", 1, **build._asdict()) + line + '{"end":true}\n')
    return path


def test_the_committed_files_open():
    assert GPU in evidence.platforms()
    assert all(evidence.load(each) for each in evidence.platforms())


def test_check_renews_only_the_rules_that_it_checked(cli, folder):
    other = Row("aten.roll.default", REAL, 1, 2, 3, 4)
    evidence.renew(HERE, [other, Row("aten.flip.default", REAL, 0, 0, 0, 9)])
    assert cli("check", "flip", "--rounds", 1, "--jobs", 1, "--update-evidence")[0] == 0
    rows = {row.op: row for row in evidence.load(HERE)}
    assert rows[other.op] == other
    assert rows["aten.flip.default"].matched > rows["aten.flip.default"].wrong == 0


def test_recordings_of_one_target_add_up_and_a_repeat_changes_nothing(cli, folder, tmp_path):
    right, wrong = recording(tmp_path / "a", [18, 1, 3]), recording(tmp_path / "b", [18, 6, 1])
    magma = recording(tmp_path / "c", [18, 1, 3], linalg="magma")
    for _ in range(2):
        assert cli("replay", right, wrong, magma, "--update-evidence")[0] == 1
        assert evidence.load(GPU) == [Row(FFT, REAL, 1, 0, 0, 1)]
        assert evidence.load(GPU._replace(linalg="magma")) == [Row(FFT, REAL, 1, 0, 0, 0)]


def test_nothing_is_written_of_stocks_fakes_or_of_unknown_libraries(cli, folder, tmp_path):
    assert cli("replay", recording(tmp_path / "a", [18, 1, 3], fft="../other"), "--update-evidence")[0] == 2
    right = recording(tmp_path / "b", [18, 1, 3])
    with fakekernels.disabled():
        assert cli("replay", right, "--update-evidence")[0] == 2
    fakekernels.enable(skip=torch.ops.aten._fft_c2c)
    cli("replay", right, "--update-evidence")
    assert list(folder.iterdir()) == []


def test_the_stronger_judge_and_then_the_nearer_release_is_shown(folder):
    evidence.renew(GPU, [Row("a", REAL, 1, 0, 0, 0), Row("b", REAL, 1, 0, 0, 0), Row("c", REAL, 0, 1, 0, 0)])
    evidence.renew(GPU, [Row("a", DRY_RUN, 2, 0, 0, 0)])
    newer = GPU._replace(release=(2, 13))
    evidence.renew(newer, [Row("a", DRY_RUN, 3, 0, 0, 0), Row("b", REAL, 3, 0, 0, 0)])
    assert {op: row.matched for op, (_, row) in evidence.best(newer).items()} == {"a": 1, "b": 3}


def test_list_shows_the_judge(cli, folder):
    evidence.renew(GPU, [Row(FFT, REAL, 7, 0, 1, 0)])
    cpu, cuda = (line for line in cli("list", "--rules", FFT)[1].splitlines() if line.startswith(FFT))
    assert "from source" in cpu
    assert cuda.split()[-8:] == ["real", "2.11", "cufft", "cusolver", "7", "0", "1", "0"]
    assert "from source" in cli("list", FFT)[1]
    evidence.renew(HERE, [Row(FFT, REAL, 7, 0, 0, 0)])
    assert " real" in cli("list", FFT)[1]


@pytest.mark.parametrize(
    ("old", "new", "message"), [("format 1", "format 2", "not evidence of a format"), ("\t7", "\tx", ":3: expected")]
)
def test_a_damaged_or_newer_file_is_refused(folder, old, new, message):
    evidence.renew(GPU, [Row(FFT, REAL, 7, 0, 0, 0)])
    GPU.path.write_text(GPU.path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        evidence.load(GPU)


@pytest.mark.slow
def test_an_installed_package_is_not_written_to(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in site.rglob("*") if path.is_file()}

    def run(*words):
        variables = {"PYTHONPATH": str(site), "XDG_DATA_HOME": str(tmp_path / "data"), "PYTHONDONTWRITEBYTECODE": "1"}
        return python("-m", *words, cwd=tmp_path, **variables)

    shutil.copytree(ROOT / "fakekernels", (site := tmp_path / "site") / "fakekernels")
    listed = site / "fakekernels" / "fake_incorrect.tsv"
    listed.write_text("".join(line for line in listed.read_text().splitlines(True) if "channel_shuffle" not in line))
    before = contents()
    assert run("fakekernels", "list", "--update", "nn.functional.channel_shuffle").returncode == 0
    assert "aten.channel_shuffle.default" in run("fakekernels", "list", "channel_shuffle").stdout
    assert "only in a checkout" in run("fakekernels.kernels").stderr
    assert contents() == before
    assert len(list((tmp_path / "data").rglob("*.tsv"))) == 2
