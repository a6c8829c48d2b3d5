"""Lets the caller's code run, and then puts back whatever it changed."""

from __future__ import annotations

import functools
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from fakekernels.check.model.calls import is_written, leaves
from fakekernels.check.model.cases import is_plain, tensors_in, write_into
from fakekernels.check.runners.capture import lazy_bits_honoured
from fakekernels.compat import OpOverload, TorchDispatchMode, disable_current_modes, schema_of, storage_id

# Batch norm's schemas do not admit that it writes to these.
_WRITTEN_IN_SECRET = ("running_mean", "running_var")


class Journal(TorchDispatchMode):
    """Saves each tensor that existed beforehand when it is first written to, wherever the code found it."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._fresh: set[int] = set()
        self._saved: dict[int, tuple[Tensor, Tensor, Tensor]] = {}

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, OpOverload):
            return func(*args, **kwargs)
        with lazy_bits_honoured():
            for position, parameter in enumerate(schema_of(func).arguments):
                if is_written(parameter) or parameter.name in _WRITTEN_IN_SECRET:
                    self._save(args[position] if position < len(args) else kwargs.get(parameter.name))
            result = func(*args, **kwargs)
        self._fresh |= _storages(result) - _storages((args, kwargs))
        return result

    def _save(self, value: Any) -> None:
        for tensor in filter(is_plain, tensors_in(value)):
            if id(tensor) not in self._saved and storage_id(tensor.untyped_storage()) not in self._fresh:
                self._saved[id(tensor)] = tensor, tensor.detach(), tensor.detach().clone()

    def restore(self) -> None:
        with disable_current_modes(), torch.inference_mode():
            for tensor, alias, values in reversed(self._saved.values()):
                write_into(alias, values)
                if not tensor.is_set_to(alias):
                    tensor.data = alias


def _storages(tree: Any) -> set[int]:
    return {storage_id(each.untyped_storage()) for each in tensors_in(tree) if is_plain(each)}


@functools.cache
def _module_tables() -> list[str]:
    """The attributes in which a module keeps its parameters, buffers and submodules."""
    specimen = torch.nn.Module()
    specimen.register_parameter("a", None)
    specimen.register_buffer("b", None)
    specimen.add_module("c", None)
    return [name for name, value in vars(specimen).items() if isinstance(value, dict) and value]


@contextmanager
def _attributes_restored(function: Any) -> Iterator[None]:
    owner = getattr(function, "__self__", function)
    modules = list(owner.modules()) if isinstance(owner, torch.nn.Module) else []
    tables = [
        table for module in modules for table in (vars(module), *(vars(module)[name] for name in _module_tables()))
    ]
    saved = [dict(table) for table in tables if isinstance(table, dict)]
    try:
        yield
    finally:
        for table, items in zip((table for table in tables if isinstance(table, dict)), saved, strict=True):
            table.clear()
            table.update(items)


@contextmanager
def generators_restored(arguments: Any = ()) -> Iterator[None]:
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            undo.callback(numpy.random.set_state, numpy.random.get_state())
        for generator in (torch.default_generator, *torch.cuda.default_generators, *leaves(arguments)):
            if isinstance(generator, torch.Generator):
                undo.callback(generator.set_state, generator.get_state())
        yield


@contextmanager
def leaving_no_trace(
    function: Any, arguments: Any, journal: Journal | None = None, watching: bool = True
) -> Iterator[None]:
    journal = journal or Journal()
    with generators_restored(arguments), _attributes_restored(function):
        try:
            with journal if watching else nullcontext():
                yield
        finally:
            journal.restore()
