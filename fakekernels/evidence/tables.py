"""Evidence files: for each overload and judge, how many calls matched, were exempt, were not run or were wrong."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from fakekernels.errors import UsageError
from fakekernels.evidence.files import replacing, updating
from fakekernels.evidence.places import to_read, to_write, users_copy
from fakekernels.target import Target
from fakekernels.versions import Version

FOLDER = Path(__file__).parent
REAL, DRY_RUN = JUDGES = "real", "dry run"  # The stronger one first.
FROM_SOURCE = "from source"  # No judge has seen the rule.
_FORMAT_LINE = "# fakekernels evidence, format 1. Written by check and replay with --update-evidence"
_COLUMNS = "overload\tjudge\tmatched\texempt\tnot run\twrong"
_FILE_NAME = re.compile(r"([a-z]+)-(\d+)\.(\d+)-(\w+)-(\w+)\.tsv", re.ASCII)


class Platform(NamedTuple):
    """The part of a `Target` that no switch changes during a check. It names a file."""

    device: str
    release: Version
    fft: str
    linalg: str

    @classmethod
    def of(cls, target: Target) -> Platform:
        return cls(target.device, (target.release[0], target.release[1]), target.fft.value, target.linalg.value)

    @property
    def torch(self) -> str:
        return ".".join(map(str, self.release))

    @property
    def path(self) -> Path:
        name = f"{self.device}-{self.torch}-{self.fft}-{self.linalg}.tsv"
        if not _FILE_NAME.fullmatch(name):  # A recording's header may say anything.
            raise UsageError(f"no evidence file can be named for the device {self.device!r}")
        return FOLDER / name


class Row(NamedTuple):
    op: str
    judge: str
    matched: int
    exempt: int
    not_run: int
    wrong: int


def platforms() -> list[Platform]:
    files = {path.name for folder in (FOLDER, users_copy(FOLDER)) for path in folder.glob("*.tsv")}
    names = filter(None, map(_FILE_NAME.fullmatch, files))
    return sorted(Platform(each[1], (int(each[2]), int(each[3])), each[4], each[5]) for each in names)


def load(platform: Platform) -> list[Row]:
    path = to_read(platform.path)
    if not path.exists():
        return []
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
    if lines[:2] != [_FORMAT_LINE, _COLUMNS]:
        raise UsageError(f"{path} is not evidence of a format that this release knows")
    rows = []
    for number, line in enumerate(lines[2:], 3):
        cells = line.split("\t")
        if len(cells) != len(Row._fields) or cells[1] not in JUDGES or not all(map(str.isdecimal, cells[2:])):
            raise UsageError(f"{path}:{number}: expected an overload, a judge and four counts")
        rows.append(Row(cells[0], cells[1], *map(int, cells[2:])))
    return rows


def renew(platform: Platform, fresh: Iterable[Row]) -> None:
    """Each row takes the place of the one for its overload and judge. All others stay."""
    path = to_write(platform.path)
    with updating(path), replacing(path) as file:
        rows = {(row.op, row.judge): row for row in (*load(platform), *fresh)}
        file.write(f"{_FORMAT_LINE}\n{_COLUMNS}\n")
        file.writelines("\t".join(map(str, row)) + "\n" for row in sorted(rows.values()))


def best(wanted: Platform) -> Mapping[str, tuple[Platform, Row]]:
    """For each overload on the device: the stronger judge's row, of the nearest release, then of the same libraries."""

    def rank(found: tuple[Platform, Row]) -> tuple[int, ...]:
        platform, row = found
        distance = (abs(one - other) for one, other in zip(platform.release, wanted.release, strict=True))
        return JUDGES.index(row.judge), *distance, platform.fft != wanted.fft, platform.linalg != wanted.linalg

    found = [(each, row) for each in platforms() if each.device == wanted.device for row in load(each)]
    judged = (each for each in found if each[1].matched or each[1].wrong)
    return {row.op: (platform, row) for platform, row in sorted(judged, key=rank, reverse=True)}
