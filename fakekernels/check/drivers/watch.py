"""Checks the calls of a running program, each distinct one once, against the results that the program gets."""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import os
import sys
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import dry_cuda
from fakekernels.check.inputs.neighbours import Variant
from fakekernels.check.inputs.subject import AS_GIVEN
from fakekernels.check.model.calls import Call, Describer, Outcome, TensorMeta, device_of, leaves, map_leaves
from fakekernels.check.model.cases import NO_VALUES, Case, Example, Values, describe_call, is_plain, tensors_in
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import NOT_PLAIN, Mismatch, NotRun
from fakekernels.check.runners.capture import lazy_bits_honoured
from fakekernels.check.runners.effects import snapshot, with_effects
from fakekernels.check.runners.isolation import in_fake
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.real import RealRun
from fakekernels.check.verdicts.decide import verdict_on
from fakekernels.compat import DispatchKey, OpOverload, TorchDispatchMode, disable_current_modes, kernel_caller_of
from fakekernels.schemas import is_composite, is_custom, is_dispatched, namespace_of

OUR_ERROR = NotRun("fakekernels failed")
_MOST_REMEMBERED = 20_000
_MOST_CLOSE_LOOKS = 64  # For each custom operator.
_LIBRARY_FOLDERS = tuple(
    os.path.dirname(module.__file__ or "") + os.sep for module in (torch, multiprocessing, sys.modules["fakekernels"])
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
        if not path.startswith(_LIBRARY_FOLDERS) and not path.startswith("<frozen") and path != contextlib.__file__:
            return f"{path}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


class Watch(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(
        self,
        *,
        dynamic: bool = False,
        namespaces: Collection[str] = (),
        record: Callable[[Call, Outcome], None] | None = None,
    ) -> None:
        """With `namespaces`, the operators of any other are ignored."""
        super().__init__()
        self.tally = Tally()
        self.dynamic, self.namespaces = dynamic, namespaces
        self.variant = Variant(AS_GIVEN, ())
        self.origin: str | None = None  # In place of the user's line.
        self.process: int | None = os.getpid()  # Any other, such as a DataLoader's worker, has no way to report.
        self._record = record
        self._clean, self._wrong = Memory(), Memory()
        self._close_looks: Counter[str] = Counter()
        self._lock = threading.RLock()

    def take_tally(self) -> Tally:
        """What has been found so far. A wrong call will be found anew when it is next made."""
        with self._lock:
            tally, self.tally, self._wrong = self.tally, Tally(), Memory()
        return tally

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
            return self.call(func, *args, **kwargs)

    def _is_wanted(self, op: str) -> bool:
        if self.process != os.getpid() or (self.namespaces and namespace_of(op) not in self.namespaces):
            return False
        return not self.variant.is_probe or is_custom(op)  # Torch's own get such variants in the sweep.

    def call(self, func: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
        """Makes the call and checks it."""
        if not self._is_wanted(op := str(func)):
            return func(*args, **kwargs)
        describer = Describer()
        call = describe_call(func, args, kwargs, describer)
        if call is None:
            self.tally.count(NOT_PLAIN, op, device_of((args, kwargs)))
            return func(*args, **kwargs)
        inputs, before = tensors_in((args, kwargs)), None
        key = hash((op, self.variant.is_symbolic, repr(map_leaves(_essence, (call.args, call.kwargs)))))
        if is_custom(op):
            key, before = self._look_closely(call, key, inputs)
        reads = dry_cuda.computed_reads()
        result = func(*args, **kwargs)
        is_made_up = dry_cuda.computed_reads() > reads
        # Data or a float may decide a size.
        sized = hash((key, *(each.shape for each in tensors_in(result) if is_plain(each))))
        with self._lock:
            if sized not in self._clean and sized not in self._wrong:
                with disable_current_modes(), quietly(), in_fake():
                    try:
                        real = _real_run(describer, inputs, before, result, is_made_up)
                        is_wrong = self._check(call, before or inputs, [x.requires_grad for x in inputs], real)
                    except Exception as error:  # The program's call has succeeded, and must not fail for us.
                        self.tally.count(OUR_ERROR, op, call.device)
                        self.tally.mishaps.append(f"fakekernels itself failed with {error!r}: {call}")
                        is_wrong = True
                for each in (sized,) if before is None else (sized, key):
                    (self._wrong if is_wrong else self._clean).add(each)
        return result

    def _look_closely(self, call: Call, key: int, inputs: Sequence[Tensor]) -> tuple[int, list[Tensor] | None]:
        """The key for a call of a custom operator, and a copy of its inputs unless such a call has been checked.

        An operator's first calls count as distinct by their exact floats, and a variant by its data.
        """
        with self._lock:
            if self._close_looks[call.op] < _MOST_CLOSE_LOOKS or self.variant.name != AS_GIVEN:
                key = hash((key, repr([each for each in leaves(call[1:]) if type(each) is float]), self.variant.data))
            if key in self._clean or key in self._wrong:
                return key, None
            self._close_looks[call.op] += 1
        with disable_current_modes():
            return key, snapshot(inputs)

    def _check(
        self, call: Call, inputs: Sequence[Tensor], requires_grad: Sequence[bool], real: RealRun | NotRun
    ) -> bool:
        is_varied = self.variant.name != AS_GIVEN
        case = Case(call, (NO_VALUES,) * len(inputs), "", self.variant.name, self.variant.is_probe)
        case = case._replace(is_observed=True, is_varied=is_varied)
        verdict = verdict_on(case, real, dynamic=(dynamic := self.dynamic or self.variant.is_symbolic))
        outcome = None if isinstance(real, NotRun) else real.outcome
        if self._record and outcome is not None and not isinstance(verdict, NotRun):
            self._record(call, outcome)
        example = Example(case, tuple(requires_grad), torch.is_grad_enabled())
        is_example = is_custom(call.op) and not case.is_probe and outcome is not None and self.tally.wants(example)
        if isinstance(verdict, Mismatch) or is_example:
            origin = users_line() if self.origin is None else self.origin
            case = case._replace(values=tuple(map(Values.corner_of, inputs)), origin=origin)
        if is_example:
            self.tally.keep(example._replace(case=case))
        return bool(self.tally.enter(case, verdict, outcome, dynamic, by_line=True))


def _real_run(
    describer: Describer, inputs: Sequence[Tensor], before: Sequence[Tensor] | None, result: Any, is_made_up: bool
) -> RealRun | NotRun:
    if not all(map(is_plain, leaves(result))):
        return NotRun("a result is not a plain tensor")
    outcome = describer.outcome(inputs, result)
    return RealRun(outcome if before is None else with_effects(outcome, before, inputs, result), None, is_made_up)
