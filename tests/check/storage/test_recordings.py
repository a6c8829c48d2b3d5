import json
import lzma
import math
import tracemalloc

import pytest
import torch

from fakekernels.check.explain.counts import verdict_counts
from fakekernels.check.model.calls import Call, Outcome, Raised, TensorMeta
from fakekernels.check.recordings.diff import diff
from fakekernels.check.recordings.replay import replay
from fakekernels.check.storage import lines
from fakekernels.check.storage.recording import Build, Reader, writing
from fakekernels.errors import UsageError
from tests.support import ROOT, needs_gpu

COMMITTED = sorted((ROOT / "tests" / "recordings").glob("*.jsonl"))
SURVEY = sorted((ROOT / "tests" / "recordings" / "survey").glob("*.jsonl.xz"))
BUILD = Build("2.13.0", "cpu", "x86_64", "mkl", "lapack")
HEADER = lines.header("recording", 1, **BUILD._asdict())
END = '{"end":true}\n'


def relu_line(sizes="[2,3]", strides="[3,1]", op="aten.relu.default"):
    tensor = f'"tensor":["float32",{sizes},{strides}]'
    return f'{{"op":"{op}","args":[{{{tensor}}}],"outputs":[{{{tensor},"storage":1}}]}}\n'


@pytest.fixture
def file_of(tmp_path):
    def write(content, name="calls.jsonl"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("path", COMMITTED, ids=lambda path: path.stem)
def test_every_committed_recording_replays_clean(path):
    reader = Reader(path)
    tally = replay(reader)
    assert [str(finding) for finding in tally.findings] == []
    assert tally.calls.total() > 500
    assert all("has no aten.cholesky." in reason for reason in reader.skipped)  # It is gone from 2.14.


@pytest.mark.parametrize("path", SURVEY, ids=lambda path: path.name.split(".")[0])
def test_the_survey_opens(path, file_of):
    header, *calls, end = lzma.decompress(path.read_bytes()).splitlines(keepends=True)
    reader = Reader(file_of(b"".join([header, *calls[::20], end])))
    assert reader.build.device == "cuda"
    assert len({record.call.op for record in reader}) > 40


def test_diff_shows_how_mkl_and_pocketfft_differ(cli):
    folder = ROOT / "tests" / "recordings"
    status, output, _ = cli("diff", folder / "cpu-mkl.jsonl", folder / "cpu-pocketfft.jsonl")
    assert status == 1
    assert all(f"aten._fft_{kind}.default: stride" in output for kind in ("c2c", "r2c", "c2r"))
    assert cli("diff", folder / "cpu-mkl.jsonl", folder / "cpu-mkl.jsonl")[0] == 0


def test_replay_finds_stocks_faults(cli):
    status, output, _ = cli("replay", "--stock", ROOT / "tests" / "recordings" / "cpu-mkl.jsonl")
    assert status == 1
    assert "aten._fft_c2c.default: " in output


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_one_command_records_and_checks(cli, tmp_path, device):
    recorded = cli("record", "fft.rfft", "--device", device, "--rounds", 1, "-o", tmp_path / "new.jsonl")
    replayed = cli("replay", tmp_path / "new.jsonl")
    for status, output, _ in (recorded, replayed):
        assert status == 0
        assert "aten._fft_" not in output
    assert "aten._fft_r2c" in (tmp_path / "new.jsonl").read_text()
    assert f"torch {torch.__version__} on {device}" in replayed[1]


def test_a_cuda_line_replays_without_a_gpu(file_of):
    """The strides are those published in pytorch/pytorch#141426."""
    header = lines.header("recording", 1, **BUILD._replace(device="cuda", fft="cufft", linalg="cusolver")._asdict())

    def findings(strides):
        tensor = '{{"tensor":["complex64",[5,3,6],{}],"device":"cuda:0","storage":{}}}'.format
        args, output = f"[{tensor([18, 6, 1], 0)},[1],0,true]", tensor(strides, 1)
        line = f'{{"op":"aten._fft_c2c.default","args":{args},"outputs":[{output}]}}\n'
        return [each.kind.value for each in replay(Reader(file_of(header + line + END))).findings]

    assert findings([18, 1, 3]) == []
    assert findings([18, 6, 1]) == ["stride"]


def test_every_kind_of_argument_round_trips_as_strict_json(tmp_path):
    meta = TensorMeta(torch.complex64, (2, 3), (1, 2), offset=4, conj=True, device="cuda:1")
    scalars = [math.inf, -math.inf, math.nan, -0.0, 1.0, 1, True, complex(math.nan, -math.inf), None, "é\n", [1, [2.5]]]
    options = {"a": torch.bfloat16, "b": torch.channels_last, "c": torch.strided, "d": torch.device("cuda", 1)}
    call = Call("some.op.default", (meta, *scalars), options)
    outcomes = [Outcome((meta, None, "int"), (meta._replace(sizes=(1, 1)),)), Outcome(error=Raised("IndexError", "no"))]
    with writing(tmp_path / "calls.jsonl", BUILD) as writer:
        for outcome in outcomes:
            writer.add(call, outcome)
    for line in (tmp_path / "calls.jsonl").read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)
    assert [repr(record[1:]) for record in Reader(tmp_path / "calls.jsonl")] == [
        repr((call, each)) for each in outcomes
    ]


def test_an_interrupted_write_keeps_the_old_file(file_of):
    path = file_of("old")
    with pytest.raises(KeyboardInterrupt), writing(path, BUILD):
        raise KeyboardInterrupt
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


def test_a_bom_crlf_and_blank_lines_change_nothing(file_of):
    text = HEADER + relu_line() + END
    saved = "\ufeff\r\n" + text.replace("\n", "\r\n \r\n").rstrip()
    assert [each[1:] for each in Reader(file_of(saved))] == [each[1:] for each in Reader(file_of(text))] != []


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("", ":1: not a fakekernels recording"),
        (HEADER.replace('"version":1', '"version":3'), ":1: format version 3 is newer"),
        (HEADER.replace('"version":1', '"version":2').replace('"real"', '"guess"'), ":1: the judge must be"),
        ('{"format":"fakekernels-recording","version":1}', ":1: the header needs"),
        (HEADER.encode("utf-16"), ":1: the file is UTF-16"),
        (HEADER + relu_line()[:40], ":2: invalid JSON"),
        (HEADER + relu_line(), ":2: the recording is cut off"),
        (HEADER + END + relu_line(), ":3: text follows the end"),
        (HEADER.encode() + b'{"op":"\xff"}', ":2: the line is not UTF-8"),
        (HEADER + "[1]", ":2: each line must hold a JSON object"),
        (HEADER + relu_line("[NaN]"), ":2: NaN is not strict JSON"),
        (HEADER + relu_line("[2,-3]"), ":2: expected sizes and strides"),
        (HEADER + relu_line("[2]"), ":2: expected as many strides"),
        (HEADER + relu_line(f"[{2**62},3]"), ":2: expected a tensor that 64 bits can address"),
        (HEADER + relu_line(op="__import__('os').getcwd()"), ':2: expected "op"'),
        (HEADER + '{"op":"a.b.c","args":[{"torch":"load"}],"outputs":[],"op":1}', ":2: an object repeats a key"),
        (HEADER + '{"args":' + "[" * 100_000, ":2: the line is nested deeper than 16"),
        (HEADER + " " * (lines.MAX_LINE_BYTES + 9), ":2: the line is longer than 1048576"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) and value.startswith(":") else "",
)
def test_damage_is_reported_with_file_line_and_cause(file_of, content, error):
    path = file_of(content)
    with pytest.raises(UsageError) as caught:
        list(Reader(path))
    assert str(caught.value).startswith(f"{path}{error}")


def test_an_operator_that_this_torch_lacks_is_reported_and_skipped(cli, file_of):
    lacking = relu_line(op="aten.from_the_future.default") + relu_line().replace("float32", "float3")
    status, output, _ = cli("replay", file_of(HEADER + lacking + relu_line() + END))
    assert status == 0
    assert "this torch has no aten.from_the_future.default" in output
    assert "this torch has no float3" in output
    assert cli("replay", file_of(HEADER + lacking + END))[0] == 2


def test_reading_neither_allocates_by_sizes_nor_runs_a_real_kernel(file_of):
    ran = []
    torch.library.custom_op(
        "planted::spy", lambda x: ran.append(1) or x.clone(), mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    huge = relu_line(f"[{2**20},{2**30}]", f"[{2**30},1]")
    reader = Reader(
        file_of(HEADER + huge + huge.replace("relu.default", "unbind.int") + relu_line(op="planted.spy.default") + END)
    )
    tally = replay(reader)
    assert ([each.op for each in tally.findings], tally.calls.total(), ran) == (["planted.spy.default"], 2, [])
    assert verdict_counts(tally)["calls"]["not run"] == {"a split into more than 65536 pieces": 1}


def test_memory_does_not_grow_with_the_number_of_calls(file_of):
    def peak(count):
        path = file_of(HEADER + "".join(relu_line(f"[{size},3]") for size in range(2, count)) + END)
        tracemalloc.start()
        replay(Reader(path))
        diff(Reader(path), Reader(path))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(2400) < peak(600) + 300_000  # Both hold two batches at once.


def test_names_from_a_file_stay_plain_text(cli, file_of):
    header = lines.header("recording", 1, **BUILD._replace(device_name="\x1b[2J[bold]x")._asdict())
    _, output, _ = cli("replay", file_of(header + relu_line() + END))
    assert "\\x1b[2J[bold]x" in output
