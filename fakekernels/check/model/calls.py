"""Operator calls and their outcomes, as plain values that hold no tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from fakekernels.compat import OpOverload, has_any_kernel, schema_of, storage_id
from fakekernels.schemas import find_overload, qualified
from fakekernels.target import device_type


class TensorMeta(NamedTuple):
    """Everything a fake kernel can know about a tensor."""

    dtype: torch.dtype
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    conj: bool = False
    neg: bool = False
    device: str = "cpu"
    storage: int = 0  # Tensors of one call that share memory have the same number.
    capacity: int = 0  # Elements in the storage, where it outruns the tensor.
    layout: torch.layout = torch.strided

    @property
    def numel(self) -> int:
        return functools.reduce(int.__mul__, self.sizes, 1)

    @property
    def extent(self) -> int:
        """Elements of storage needed to hold the tensor."""
        if 0 in self.sizes:
            return max(self.offset, self.capacity)
        last = sum((size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True))
        return max(self.offset + last + 1, self.capacity)

    def __str__(self) -> str:
        text = f"{dtype_name(self.dtype)}{list(self.sizes)}/{list(self.strides)}"
        notes = (
            (self.offset, f"+{self.offset}"),
            (self.conj, " conj"),
            (self.neg, " neg"),
            (self.device != "cpu", f" on {self.device}"),
            (self.layout != torch.strided, f" {self.layout}"),
        )
        return text + "".join(note for applies, note in notes if applies)


class Call(NamedTuple):
    """One call of an operator overload, with `TensorMeta` in place of each tensor."""

    op: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def overload(self) -> OpOverload:
        return find_overload(self.op)

    @property
    def tensors(self) -> list[TensorMeta]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, TensorMeta)]

    @property
    def device(self) -> str:
        return device_of((self.args, self.kwargs))

    def bind(self, replacements: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with the tensors replaced in order."""
        remaining = iter(replacements)
        args, kwargs = map_leaves(
            lambda leaf: next(remaining) if isinstance(leaf, TensorMeta) else leaf, (self.args, self.kwargs)
        )
        return tuple(args), kwargs

    def with_tensors(self, tensors: Iterable[TensorMeta]) -> Call:
        return Call(self.op, *self.bind(tensors))

    def with_arguments(self, values: Sequence[Any]) -> Call:
        """`values` are in the order of `named`."""
        count = len(self.args)
        return Call(self.op, tuple(values[:count]), dict(zip(self.kwargs, values[count:], strict=True)))

    def named(self) -> Iterator[tuple[torch.Argument, Any]]:
        """Each argument that was passed, beside its entry in the schema."""
        parameters = schema_of(self.overload).arguments
        yield from zip(parameters, self.args, strict=False)
        by_name = {parameter.name: parameter for parameter in parameters}
        yield from ((by_name[name], value) for name, value in self.kwargs.items())

    def written(self) -> list[bool]:
        """For each tensor, whether the schema lets the operator write to it."""
        return [
            is_written(parameter)
            for parameter, value in self.named()
            for leaf in leaves(value)
            if isinstance(leaf, TensorMeta)
        ]

    def __str__(self) -> str:
        return f"{self.op}({format_arguments(self.args, self.kwargs, show)})"


class Raised(NamedTuple):
    type: str
    message: str

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


class Outcome(NamedTuple):
    """What a call returned and what became of its tensor arguments, or what it raised."""

    outputs: tuple[Any, ...] = ()
    inputs_after: tuple[TensorMeta, ...] = ()
    error: Raised | None = None
    # The rest is known only of custom operators, and no recording holds it.
    numbers: tuple[Any, ...] = ()  # The value of each output that is a number, where it is known; otherwise None.
    overwritten: tuple[int, ...] = ()  # The tensor arguments whose values the real kernel has changed.
    pinned: frozenset[int] = frozenset()  # The examples of the symbolic sizes that the fake has made constants.
    unbacked: frozenset[tuple[int, int]] = frozenset()  # Each output and dim that the fake leaves to data.
    broken_bound: str = ""  # What the fake promises of a size that depends on data, and the real result breaks.
    is_deliberate: bool = False  # The fake has raised its error by a check of its own.
    raised_at: str = ""  # The line of Python that raised, as a hint for a search: many an `assert` has no message.

    @classmethod
    def of_error(cls, error: BaseException) -> Outcome:
        first_line = next(iter(str(error).strip().splitlines()), "")
        return cls(error=Raised(type(error).__name__, first_line[:300]))

    def __str__(self) -> str:
        return str(self.error) if self.error else ", ".join(map(show, self.outputs))


class Describer:
    """Describes the tensors of one call, numbering their storages in order of appearance."""

    def __init__(self, concrete: Callable[[Any], int] = int) -> None:
        self._concrete = concrete
        self._numbers: dict[int, int] = {}
        self._alive: list[torch.UntypedStorage] = []  # A freed storage's address could be reused.

    def __call__(self, tensor: torch.Tensor) -> TensorMeta:
        sizes = () if tensor.is_nested else tuple(map(self._concrete, tensor.shape))
        device = str(tensor.device)
        if tensor.layout != torch.strided or tensor.is_nested:
            return TensorMeta(tensor.dtype, sizes, (0,) * len(sizes), device=device, storage=-1, layout=tensor.layout)
        storage = tensor.untyped_storage()
        self._alive.append(storage)
        return TensorMeta(
            tensor.dtype,
            sizes,
            tuple(map(self._concrete, tensor.stride())),
            self._concrete(tensor.storage_offset()),
            tensor.is_conj(),
            tensor.is_neg(),
            device,
            self._numbers.setdefault(storage_id(storage), len(self._numbers)),
        )

    def outcome(self, inputs: Sequence[torch.Tensor], result: Any) -> Outcome:
        after = tuple(map(self, inputs))
        outputs = (self(leaf) if isinstance(leaf, torch.Tensor) else scalar_kind(leaf) for leaf in leaves(result))
        return Outcome(tuple(outputs), after)


def is_defined(op: str) -> bool:
    """The call may come from another process, or its library may be gone, or have only a kernel for it."""
    try:
        return bool(find_overload(op)) and has_any_kernel(qualified(op))
    except (AttributeError, ValueError):
        return False


def device_of(arguments: Any) -> str:
    """The type of device whose kernel runs. CPU scalars may stand beside the tensors of any other."""
    for leaf in leaves(arguments):
        if isinstance(leaf, (TensorMeta, torch.Tensor)):
            leaf = torch.device(leaf.device)
        if isinstance(leaf, torch.device) and leaf.type != "cpu":
            return device_type(leaf)
    return "cpu"


def scalar_kind(value: Any) -> str | None:
    """A scalar output's value may depend on data, so only its type is compared."""
    return None if value is None else type(value).__name__.lower().removeprefix("sym")


def is_written(parameter: torch.Argument) -> bool:
    return parameter.alias_info is not None and parameter.alias_info.is_write


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, dict):
        tree = tuple(tree.values())
    if isinstance(tree, (list, tuple)) and not isinstance(tree, TensorMeta):
        for branch in tree:
            yield from leaves(branch)
    else:
        yield tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Like pytree's map, but a `TensorMeta` is a leaf and every sequence becomes a list."""
    if isinstance(tree, dict):
        return {name: map_leaves(function, branch) for name, branch in tree.items()}
    if isinstance(tree, (list, tuple)) and not isinstance(tree, TensorMeta):
        return [map_leaves(function, branch) for branch in tree]
    return function(tree)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def show(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(show, value))}]"
    return str(value) if isinstance(value, TensorMeta) else repr(value)


def format_arguments(args: Sequence[Any], kwargs: dict[str, Any], render: Callable[[Any], str]) -> str:
    return ", ".join([*map(render, args), *(f"{name}={render(value)}" for name, value in kwargs.items())])
