"""A call together with the data to run it on."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from fakekernels.check.model import group
from fakekernels.check.model.calls import Call, Describer, TensorMeta, leaves, map_leaves
from fakekernels.compat import (
    OpOverload,
    is_onednn_enabled,
    is_zero_tensor,
    operator_name_of,
    set_conj,
    set_neg,
    set_onednn_enabled,
)
from fakekernels.rules.dtypes import INDICES

_PLAIN_SCALARS = (
    *(bool, int, float, complex, str, type(None)),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
# These address the storage itself, so its size is part of the call.
_STORAGE_READERS = ("as_strided", "_reshape_alias", "resize", "set")
_MOST_KEPT = 1 << 16
WITH_GRADIENT = ", differentiated"  # Ends the variant of a call that is compiled with its backward.
_INDEX_NAMES = ("index", "indices", "target", "offset2bag", "maximum_indices")


class Values(NamedTuple):
    """A tensor's elements in index order. Bytes cross between processes far faster than tensors."""

    data: bytes
    dtype: torch.dtype
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Values:
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
        flat.view(tensor.shape).copy_(tensor.detach())
        return cls(flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b"", flat.dtype, tuple(tensor.shape))

    @classmethod
    def corner_of(cls, tensor: torch.Tensor) -> Values:
        """Enough for a small repro, however large the tensor."""
        corner = tensor.detach()
        while corner.numel() > _MOST_KEPT:
            dim = max(range(corner.ndim), key=corner.size)
            corner = corner.narrow(dim, 0, corner.shape[dim] // 2)
        return cls.of(corner)

    def fitted_to(self, meta: TensorMeta) -> torch.Tensor:
        """These elements, cut or repeated to the sizes of `meta` and converted to its dtype."""
        if not self.data or not meta.numel:
            return torch.zeros(meta.sizes, dtype=meta.dtype)
        tensor = torch.frombuffer(bytearray(self.data), dtype=self.dtype).view(self.sizes)
        if len(self.sizes) == len(meta.sizes) and all(map(int.__le__, meta.sizes, self.sizes)):
            tensor = tensor.as_strided(meta.sizes, tensor.stride())
        else:
            tensor = tensor.flatten()[torch.arange(meta.numel) % tensor.numel()].view(meta.sizes)
        if tensor.is_complex() and not meta.dtype.is_complex:
            tensor = tensor.real
        return tensor.to(meta.dtype)


NO_VALUES = Values(b"", torch.float32, (0,))


class Case(NamedTuple):
    call: Call
    values: tuple[Values, ...]  # One for each tensor of the call.
    origin: str = ""  # The sample it came from.
    variant: str = "as given"
    is_probe: bool = False  # It comes from a change that may have made the arguments inconsistent.
    onednn: bool = True  # False if the call is made with oneDNN switched off.
    cached: bool = False  # Whether a static fake call is made twice, with the dispatch cache on.
    is_observed: bool = False  # A program made the call, or a recording holds it. The checker makes all others.
    is_varied: bool = False  # A program made the call, but on arguments that the checker chose.

    def varied(self, variant: str, call: Call, *, is_probe: bool = False) -> Case:
        """Where sizes change, indices become zeros: many kernels follow one that is out of range, and crash."""
        values = self.values
        if [meta.sizes for meta in call.tensors] != [meta.sizes for meta in self.call.tensors]:
            names = [
                each.name for each, value in call.named() for leaf in leaves(value) if isinstance(leaf, TensorMeta)
            ]
            values = tuple(
                NO_VALUES if name in _INDEX_NAMES and meta.dtype in INDICES else old
                for name, meta, old in zip(names, call.tensors, values, strict=True)
            )
        is_probe |= self.is_probe
        return self._replace(call=call, values=values, variant=variant, is_probe=is_probe, is_observed=False)

    @contextmanager
    def switches(self) -> Iterator[None]:
        """The backend flags for the call, and any group. `torch.backends` would reset other flags with them."""
        if self.call.op.startswith(group.NAMESPACES):
            group.join_fake_group()
        if self.onednn:
            yield
            return
        was_on = is_onednn_enabled()
        set_onednn_enabled(False)
        try:
            yield
        finally:
            set_onednn_enabled(was_on)

    def build(self, fill: int | None = None) -> list[torch.Tensor]:
        """Fresh real tensors for the call, holding its values or `fill` throughout."""
        metas = self.call.tensors
        tensors = allocate(metas)
        for tensor, meta, values in zip(tensors, metas, self.values, strict=True):
            if meta.numel:
                write_into(tensor, values.fitted_to(meta) if fill is None else torch.full(meta.sizes, fill))
        return tensors


class Example(NamedTuple):
    """A valid call of a custom operator, from which others are derived."""

    case: Case
    requires_grad: tuple[bool, ...]  # For each tensor.
    in_grad_mode: bool = False

    @property
    def signature(self) -> str:
        """Calls that share it have much the same variants."""

        def coarse(leaf: Any) -> Any:
            if isinstance(leaf, TensorMeta):
                return leaf.dtype, len(leaf.sizes), leaf.device, leaf.numel > 1
            return type(leaf) if type(leaf) in (int, float) else leaf

        return repr((map_leaves(coarse, (self.case.call.args, self.case.call.kwargs)), any(self.requires_grad)))


def allocate(metas: Sequence[TensorMeta]) -> list[torch.Tensor]:
    """Real tensors of zeros."""
    memory = {
        number: torch.zeros(nbytes, dtype=torch.uint8, device=device).untyped_storage()
        for number, (nbytes, device) in storages_of(metas).items()
    }
    tensors = []
    for meta in metas:
        tensor = torch.empty(0, dtype=meta.dtype, device=meta.device)
        tensor.set_(memory[meta.storage], meta.offset, meta.sizes, meta.strides)
        set_conj(tensor, meta.conj)
        set_neg(tensor, meta.neg)
        tensors.append(tensor)
    return tensors


def with_room(meta: TensorMeta) -> TensorMeta:
    """With room to spare, a kernel that takes every input for contiguous stays within its memory."""
    return meta._replace(capacity=meta.offset + meta.numel)


def write_into(tensor: torch.Tensor, values: torch.Tensor) -> None:
    # An expanded dim keeps its first slice; copy_ refuses to write it whole.
    for dim, stride in enumerate(tensor.stride()):
        if stride == 0 and tensor.shape[dim]:
            tensor, values = tensor.narrow(dim, 0, 1), values.narrow(dim, 0, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensor.copy_(values)


def storages_of(metas: Sequence[TensorMeta]) -> dict[int, tuple[int, str]]:
    """The bytes and device of each storage that these tensors need."""
    storages: dict[int, tuple[int, str]] = {}
    for meta in metas:
        known, _ = storages.get(meta.storage, (0, ""))
        storages[meta.storage] = max(known, meta.extent * meta.dtype.itemsize), meta.device
    return storages


def is_plain(value: Any) -> bool:
    """Whether `value` is a dense tensor or a scalar, the arguments that a `Call` can describe."""
    if not isinstance(value, torch.Tensor):
        return isinstance(value, (*_PLAIN_SCALARS, torch.Generator))
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_quantized or value.is_nested or value.is_meta or is_zero_tensor(value))
    )


def reads_storage(op: OpOverload) -> bool:
    return operator_name_of(op).startswith(_STORAGE_READERS)


def describe_call(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], describer: Describer) -> Call | None:
    """The call as a plain value, or None if an argument is sparse, quantized or otherwise not plain."""
    if not all(map(is_plain, leaves((args, kwargs)))):
        return None

    def describe(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return None if isinstance(leaf, torch.Generator) else leaf
        meta = describer(leaf)
        return meta._replace(capacity=leaf.untyped_storage().nbytes() // leaf.itemsize) if reads_storage(op) else meta

    return Call(str(op), tuple(map_leaves(describe, args)), map_leaves(describe, kwargs))


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]
