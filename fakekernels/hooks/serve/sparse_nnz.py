"""`_nnz()` of a sparse fake. Its schema returns a plain integer, so no rule can give it a symbol."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import SERVE, Choice, Hook
from fakekernels.layouts.symbolic import Int


def count_entries(choice: Choice, edits: Edits) -> None:
    for name in ("fake_nnz", "functional_nnz"):
        edits.replace(name, _nnz)
    for name in ("call_nnz_packet", "call_nnz_overload"):
        edits.replace(name, functools.partial(_call_operator, compat.current(name)))


def _call_operator(stock: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call that torch passes on may have come from C++, which takes no symbol back."""
    (x, *_), caller = (*args, *kwargs.values(), None), sys._getframe(2).f_globals.get("__name__")
    is_traced = isinstance(x, (compat.FakeTensor, compat.FunctionalTensor))
    return _nnz(x) if is_traced and not str(caller).startswith("torch.") else stock(*args, **kwargs)


def _nnz(x: torch.Tensor) -> Int:
    if x.layout is torch.sparse_coo:
        return compat.uncoalesced_values(x).shape[0]
    if x.layout in (torch.sparse_csr, torch.sparse_bsr):
        return x.col_indices().shape[-1]
    if x.layout in (torch.sparse_csc, torch.sparse_bsc):
        return x.row_indices().shape[-1]
    return compat.nnz(x)


HOOKS = (
    Hook(
        "sparse_nnz",
        SERVE,
        count_entries,
        edits="_nnz of fake and functional tensors, and torch.ops.aten._nnz",
        why="Gives the number of entries that a sparse rule has predicted.",
    ),
)
