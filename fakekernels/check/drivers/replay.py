"""Holds the fake kernels against a recording. No real kernel runs, so the device need not be present."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from fakekernels import backends, versions
from fakekernels.check.model.calls import Call, Outcome
from fakekernels.check.model.cases import NO_VALUES, Case
from fakekernels.check.model.findings import Tally
from fakekernels.check.runners.fake import run_fake
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.storage import lines
from fakekernels.check.storage.lines import DamagedFile
from fakekernels.check.storage.recording import Build, Reader
from fakekernels.check.verdicts.compare import differences
from fakekernels.hooks.edits import replace_attribute
from fakekernels.schemas import is_composite, qualified

# Each piece of a split costs memory, even as a fake; no line has room for more outputs than this.
_MOST_PIECES = lines.MAX_LINE_BYTES // 16
_SPLITS = re.compile(r"aten\.(unsafe_)?(split|unbind)(_copy)?\.")


@contextmanager
def _as_built(build: Build) -> Iterator[None]:
    """The rules model the libraries and the torch release that made the recording."""
    with ExitStack() as undo:
        replace_attribute(versions, "TORCH", versions.minor_version(build.torch), undo)
        if build.device == "cpu" and build.fft in ("mkl", "pocketfft"):
            replace_attribute(backends, "cpu_fft", backends.FFT(build.fft), undo)
        if build.linalg in ("cusolver", "magma"):
            replace_attribute(backends, "cuda_linalg", backends.Linalg(build.linalg), undo)
        yield


def _obstacle(call: Call) -> str | None:
    """Why the call cannot be given to a fake kernel."""
    if not torch._C._dispatch_has_kernel(qualified(call.op)):
        return f"this torch has no {call.op}"
    if is_composite(call.overload):
        return f"{call.op} has no kernel of its own in this torch"
    if not call.tensors and "Tensor" not in str(
        call.overload._schema.returns and call.overload._schema.returns[0].type
    ):
        return f"{call.op} involves no tensor"
    if any(meta.layout != torch.strided for meta in call.tensors):
        return f"{call.op} on tensors that are not dense"
    if _SPLITS.match(call.op) and _piece_count(call) > _MOST_PIECES:
        return f"{call.op} into more than {_MOST_PIECES} pieces"
    return None


def _piece_count(call: Call) -> int:
    given = dict(zip((each.name for each in call.overload._schema.arguments), call.args, strict=False)) | call.kwargs
    try:
        return int(given["self"].sizes[given.get("dim", 0)] // max(given.get("split_size", 1), 1))
    except (AttributeError, IndexError, KeyError, TypeError):
        return 0  # The fake will refuse these arguments.


def replay(reader: Reader, *, dynamic: bool = False) -> Tally:
    tally = Tally()
    with _as_built(reader.build), quietly():
        for line, call, real in reader:
            if obstacle := _obstacle(call):
                reader.skip(obstacle)
                continue
            try:
                fake = run_fake(call, real, dynamic=dynamic)
            except (RuntimeError, TypeError, ValueError) as error:
                raise DamagedFile(
                    reader.path, line, f"no tensor can have this metadata: {Outcome.of_error(error)}"
                ) from None
            case = Case(call, (NO_VALUES,) * len(call.tensors), f"{reader.path}:{line}", "recorded")
            tally.enter(case, real, differences(call, real, fake), dynamic)
    return tally
