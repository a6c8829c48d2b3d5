"""`_nnz()` of a sparse fake. Its schema returns a plain integer, so no rule can give it a symbol."""

from __future__ import annotations

import torch

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import SERVE, Choice, Hook
from fakekernels.layouts.symbolic import Int


def count_entries(choice: Choice, edits: Edits) -> None:
    for name in ("fake_nnz", "functional_nnz"):
        edits.replace(name, _nnz)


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
        edits="_nnz of fake and functional tensors",
        why="Gives the number of entries that a sparse rule has predicted.",
    ),
)
