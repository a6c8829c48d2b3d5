"""Recording files: a header, one call a line, and a last line that shows that nothing was cut off."""

from __future__ import annotations

import platform
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from fakekernels import evidence, target, versions
from fakekernels.check.model.calls import Call, Outcome
from fakekernels.check.model.settings import judge_of
from fakekernels.check.storage import lines
from fakekernels.check.storage.codec import UnknownName, decode_record, encode_record
from fakekernels.check.storage.lines import DamagedFile
from fakekernels.errors import UsageError
from fakekernels.evidence.files import replacing

FORMAT_VERSION = 2


class Build(NamedTuple):
    """What made a recording."""

    torch: str
    device: str
    device_name: str
    fft: str
    linalg: str
    judge: str = evidence.REAL

    @classmethod
    def current(cls, device_name: str) -> Build:
        device = torch.device(device_name)
        name_of = getattr(torch.get_device_module(device), "get_device_name", lambda device: platform.machine())
        on = target.current(target.device_type(device))
        return cls(
            str(torch.__version__), on.device, name_of(device), on.fft.value, on.linalg.value, judge_of(on.device)
        )

    def as_target(self) -> target.Target:
        """A library that this release does not know is taken to be the one that it would use itself."""
        on = target.current(self.device)
        return on._replace(
            release=versions.minor_version(self.torch),
            fft=next((each for each in target.FFT if each.value == self.fft), on.fft),
            linalg=next((each for each in target.Linalg if each.value == self.linalg), on.linalg),
        )

    def __str__(self) -> str:
        where = self.device if self.judge == evidence.REAL else f"a {self.judge} of {self.device}"
        return f"torch {self.torch} on {where} ({self.device_name}; {self.fft}, {self.linalg})"


class Record(NamedTuple):
    line: int
    call: Call
    outcome: Outcome


class Writer:
    def __init__(self, file: Any) -> None:
        self._file = file
        self.count = 0
        self.left_out = 0

    def add(self, call: Call, outcome: Outcome) -> None:
        """A line that no reader would take is left out."""
        try:
            line = lines.dumps(encode_record(call, outcome))
            decode_record(lines.parse(line.encode()))
        except ValueError:
            self.left_out += 1
            return
        self._file.write(line)
        self.count += 1


def header_of(build: Build) -> str:
    """Only a dry run needs version 2, which keeps earlier releases from taking it for a GPU's."""
    details = build._asdict()
    if build.judge == evidence.REAL:
        del details["judge"]
    return lines.header("recording", FORMAT_VERSION if "judge" in details else 1, **details)


@contextmanager
def writing(path: Any, build: Build) -> Iterator[Writer]:
    with replacing(path) as file:
        file.write(header_of(build))
        writer = Writer(file)
        yield writer
        if not writer.count:
            raise UsageError(f"there was no call to record, so {path} was not written")
        file.write(lines.dumps({"end": True}))


class Reader:
    """Reads one line at a time. Calls that name something this torch lacks are counted in `skipped`."""

    _MOST_NAMES = 1000

    def __init__(self, path: Any) -> None:
        self.path = path
        self.skipped: Counter[str] = Counter()
        self._objects = lines.read(path, "recording", FORMAT_VERSION)
        self._line, header = next(self._objects)
        names = [name for name in Build._fields if name != "judge" or header["version"] > 1]
        details: list[Any] = [header.get(name) for name in names]
        if not all(isinstance(each, str) for each in details) or not re.match(r"\d{1,4}\.\d{1,4}(\.|$)", details[0]):
            raise DamagedFile(path, self._line, f"the header needs these as text: {', '.join(names)}")
        self.build = Build(*details)
        if self.build.judge not in (evidence.REAL, evidence.DRY_RUN):
            raise DamagedFile(path, self._line, f"the judge must be {evidence.REAL!r} or {evidence.DRY_RUN!r}")

    def skip(self, reason: str) -> None:
        self.skipped[reason if reason in self.skipped or len(self.skipped) < self._MOST_NAMES else "other reasons"] += 1

    def __iter__(self) -> Iterator[Record]:
        for line, fields in self._objects:
            self._line = line
            if fields == {"end": True}:
                for number, _ in self._objects:
                    raise DamagedFile(self.path, number, "text follows the end of the recording")
                return
            try:
                record = Record(self._line, *decode_record(fields))
            except UnknownName as error:
                self.skip(str(error))
            except ValueError as error:
                raise DamagedFile(self.path, self._line, str(error)) from None
            else:
                yield record
        raise DamagedFile(self.path, self._line, 'the recording is cut off: its last line must be {"end":true}')
