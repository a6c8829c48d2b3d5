"""The rare dtypes that pointwise CPU kernels are not built for. They change with every release, so they are measured.

`python -m fakekernels.kernels` writes the installed release's part of `unbuilt.txt`.
"""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels.compat import schema_of
from fakekernels.layouts.symbolic import is_identical, is_unbacked
from fakekernels.schemas import declared_type, find_overload
from fakekernels.target import Target
from fakekernels.versions import Snapshot

PATH = os.path.join(os.path.dirname(__file__), "unbuilt.txt")
DTYPES = ("uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2", "complex32")
Table = dict[tuple[str, str], set[str]]  # Releases, by overload and dtype.


@functools.cache
def read() -> Table:
    with open(PATH, encoding="utf-8") as file:
        rows = [line.split() for line in file if not line.startswith("#")]
    return {(op, dtype): set(releases.split(",")) for op, dtypes, releases in rows for dtype in dtypes.split(",")}


def refuses(on: Target, op: str, arguments: Sequence[Any]) -> bool:
    """Only for a call like those measured: on tensors of one dtype that have dims and elements, and on integers."""
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    if on.device != "cpu" or not tensors or isinstance(on.release, Snapshot):
        return False
    releases = read().get((op, str(tensors[0].dtype).removeprefix("torch.")), ())
    if "{}.{}".format(*on.release) not in releases:
        return False
    wanted = sum(declared_type(each) == "Tensor" for each in schema_of(find_overload(op)).arguments)
    is_filled = all(x.ndim and not any(is_identical(n, 0) or is_unbacked(n) for n in x.shape) for x in tensors)
    return (
        is_filled
        and len(tensors) == wanted
        and all(type(each) is int or isinstance(each, Tensor) for each in arguments)
    )


def measured(ops: Iterable[str]) -> Iterator[tuple[str, str]]:
    """A kernel may take a shortcut for some scalars, so it must refuse all that are tried."""
    for op, dtype in itertools.product(ops, DTYPES):
        overload = find_overload(op)
        types = [declared_type(each) for each in schema_of(overload).arguments if not each.has_default_value()]
        is_plain = torch.Tag.pointwise in overload.tags and set(types) <= {"Tensor", "Scalar"}
        if is_plain and all(_is_refused(overload, types, getattr(torch, dtype), scalar) for scalar in (0, 1, 2, 3)):
            yield op, dtype


def _is_refused(overload: Any, types: Sequence[str], dtype: torch.dtype, scalar: int) -> bool:
    parameters = (each for each in schema_of(overload).arguments if not each.has_default_value())
    values = {
        each.name: torch.ones(2, 3).to(dtype) if kind == "Tensor" else scalar
        for each, kind in zip(parameters, types, strict=True)
    }
    try:
        overload(**values)
    except (RuntimeError, TypeError) as error:
        return "not implemented for '" in str(error)
    return False


def write(release: str, found: Iterable[tuple[str, str]]) -> None:
    table = {key: releases - {release} for key, releases in read().items()}
    for key in found:
        table.setdefault(key, set()).add(release)
    lines: dict[tuple[str, str], list[str]] = {}
    for (op, dtype), releases in sorted(table.items()):
        if releases:
            lines.setdefault((op, ",".join(sorted(releases))), []).append(dtype)
    with open(PATH, "w", encoding="utf-8") as file:
        file.write("# Overload, dtypes, releases. Written by: python -m fakekernels.kernels\n")
        file.writelines(f"{op} {','.join(dtypes)} {releases}\n" for (op, releases), dtypes in lines.items())
