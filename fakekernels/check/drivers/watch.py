"""Checks the calls of a running program, each distinct one once, against the results that the program gets."""

from __future__ import annotations

import math
import os
import sys
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import dry_cuda
from fakekernels.check.model.calls import Call, Describer, Outcome, TensorMeta, device_of, leaves, map_leaves
from fakekernels.check.model.cases import NO_VALUES, Case, Values, describe_call, is_plain, tensors_in
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import NOT_PLAIN, Mismatch, NotRun
from fakekernels.check.runners.capture import lazy_bits_honoured
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.real import RealRun
from fakekernels.check.verdicts.decide import verdict_on
from fakekernels.compat import DispatchKey, OpOverload, TorchDispatchMode, disable_current_modes, kernel_caller_of
from fakekernels.schemas import is_composite, is_dispatched

_MOST_REMEMBERED = 20_000
_LIBRARY_FOLDERS = tuple(
    os.path.dirname(module.__file__ or "") + os.sep for module in (torch, sys.modules["fakekernels"])
)


class Memory:
    """The most recent calls that need no second look."""

    def __init__(self) -> None:
        self._keys: OrderedDict[int, None] = OrderedDict()

    def __contains__(self, key: int) -> bool:
        is_known = key in self._keys
        if is_known:
            self._keys.move_to_end(key)
        return is_known

    def add(self, key: int) -> None:
        self._keys[key] = None
        if len(self._keys) > _MOST_REMEMBERED:
            self._keys.popitem(last=False)


def _essence(leaf: Any) -> Any:
    """A learning rate or a batch's offset changes at every step, and changes no layout."""
    if isinstance(leaf, TensorMeta):
        return leaf._replace(offset=min(leaf.offset, 2 + leaf.offset % 2))
    return (leaf > 0, leaf < 0) if type(leaf) is float and math.isfinite(leaf) else leaf


def users_line() -> str:
    """The innermost frame outside torch and this package."""
    frame: Any = sys._getframe()
    while frame is not None:
        path = frame.f_code.co_filename
        if not path.startswith(_LIBRARY_FOLDERS) and not path.startswith("<frozen"):
            return f"{path}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


class Watch(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(
        self,
        *,
        dynamic: bool = False,
        clean: Memory | None = None,
        record: Callable[[Call, Outcome], None] | None = None,
    ) -> None:
        super().__init__()
        self.tally = Tally()
        self.variant = "as given"
        self._dynamic = dynamic
        self._record = record
        self._clean = clean or Memory()  # May be shared, whereas each watch meets the wrong calls for itself.
        self._wrong = Memory()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, OpOverload):
            self.tally.count(NotRun("a higher-order operator, whose body is not watched"), str(func))
            return func(*args, **kwargs)
        if not is_dispatched(func):
            return func(*args, **kwargs)
        with lazy_bits_honoured():
            if is_composite(func):  # Only in inference mode do these come here whole.
                with self:
                    return kernel_caller_of(func)(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
            return self._run(func, args, kwargs)

    def _run(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        describer = Describer()
        call = describe_call(func, args, kwargs, describer)
        if call is None:
            self.tally.count(NOT_PLAIN, str(func), device_of((args, kwargs)))
            return func(*args, **kwargs)
        key = hash((call.op, repr(map_leaves(_essence, (call.args, call.kwargs)))))
        reads = dry_cuda.computed_reads()
        result = func(*args, **kwargs)
        is_made_up = dry_cuda.computed_reads() > reads
        if key not in self._clean and key not in self._wrong:
            inputs = tensors_in((args, kwargs))
            with disable_current_modes(), quietly():
                is_readable = all(map(is_plain, leaves(result)))
                outcome = describer.outcome(inputs, result) if is_readable else None
                is_wrong = self._check(call, inputs, outcome, is_made_up)
            (self._wrong if is_wrong else self._clean).add(key)
        return result

    def _check(self, call: Call, inputs: Sequence[Tensor], real: Outcome | None, is_made_up: bool) -> bool:
        case = Case(call, (NO_VALUES,) * len(inputs), "", self.variant, is_observed=True)
        run = NotRun("a result is not a plain tensor") if real is None else RealRun(real, None, is_made_up)
        verdict = verdict_on(case, run, dynamic=self._dynamic)
        if self._record and real is not None and not isinstance(verdict, NotRun):
            self._record(call, real)
        if isinstance(verdict, Mismatch):
            case = case._replace(values=tuple(map(Values.corner_of, inputs)), origin=users_line())
        return bool(self.tally.enter(case, verdict, real, self._dynamic, by_line=True))
