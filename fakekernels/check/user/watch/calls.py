"""Checks the calls of a running program, each distinct one once, against the results that the program gets."""

from __future__ import annotations

import contextlib
import functools
import inspect
import multiprocessing
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from fakekernels import compat, dry_cuda
from fakekernels.check.model.calls import Call, Describer, Outcome, device_of, leaves, map_leaves
from fakekernels.check.model.cases import NO_VALUES, Case, Example, Values, describe_call, is_plain, tensors_in
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.verdict import NOT_PLAIN, Mismatch, NotRun
from fakekernels.check.runners.capture import lazy_bits_honoured
from fakekernels.check.runners.effects import snapshot, with_effects
from fakekernels.check.runners.isolation import in_fake, shielding_fake
from fakekernels.check.runners.pool import is_our_process
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.real import RealRun
from fakekernels.check.runners.registered import registered_fake
from fakekernels.check.user.subject import AS_GIVEN
from fakekernels.check.user.variants import Variant
from fakekernels.check.user.watch.seen_calls import Memory, essence_of
from fakekernels.check.verdicts.decide import verdict_on
from fakekernels.compat import DispatchKey, OpOverload, TorchDispatchMode, disable_current_modes, kernel_caller_of
from fakekernels.hooks.patch import is_enabled
from fakekernels.schemas import find_overload, is_composite, is_custom, is_dispatched, namespace_of

OUR_ERROR = NotRun("fakekernels failed")
_MOST_CLOSE_LOOKS = 64  # For each custom operator.
_LIBRARY_FOLDERS = tuple(
    os.path.dirname(module.__file__ or "") + os.sep for module in (torch, multiprocessing, sys.modules["fakekernels"])
)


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
        self.process: int | None = os.getpid()
        self.send: Callable[[Tally], None] | None = None  # Gets the verdict on each call, as soon as there is one.
        self.send_from_forks: Callable[[Tally], None] | None = None  # Without it, they are not watched.
        self.registrations = 0  # Each may have replaced a custom operator's fake.
        self._record = record
        self._fakes: dict[str, tuple[int, tuple[Any, ...]]] = {}
        self._clean, self._wrong = Memory(), Memory()
        self._close_looks: Counter[str] = Counter()
        self._lock = threading.RLock()

    def take_tally(self) -> Tally:
        """What has been found so far. A wrong call, and any of a custom operator, is checked anew when next made."""
        with self._lock:
            tally, self.tally, self._wrong = self.tally, Tally(), Memory()
            self.registrations += self.variant.name == AS_GIVEN  # A test may mock what a fake calls.
        return tally

    def _enter(self, part: Tally) -> None:
        with self._lock:
            self.tally.merge(part)
        if self.send:
            self.send(part)

    def _skip(self, verdict: NotRun, op: str, device: str = "") -> None:
        with self._lock:
            if (key := hash((verdict, op, device))) not in self._wrong:
                self._wrong.add(key)
                (part := Tally()).count(verdict, op, device)
                self._enter(part)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, OpOverload):
            return self._call_higher_order(func, args, kwargs)
        if not is_dispatched(func):
            return func(*args, **kwargs)
        with lazy_bits_honoured():
            if is_composite(func):  # Only in inference mode do these come here whole.
                with self:
                    return kernel_caller_of(func)(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
            return self.call(func, *args, **kwargs)

    def _call_higher_order(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Torch runs its bodies with no mode."""

        def watched(body: Any, /, *args: Any, **kwargs: Any) -> Any:
            with self:
                return body(*args, **kwargs)

        is_traced = compat.get_dispatch_mode(compat.FAKE_MODE_KEY) or compat.get_proxy_mode()
        if any(map(_is_body, args)) and not is_traced:
            args = [functools.partial(watched, each) if _is_body(each) else each for each in args]
        elif self._is_in_charge():
            self._skip(NotRun("a higher-order operator, whose body is not watched"), str(func))
        return func(*args, **kwargs)

    def _is_in_charge(self) -> bool:
        if self.process not in (os.getpid(), None) and self.send_from_forks and not is_our_process():
            self.process, self.send, self._lock = os.getpid(), self.send_from_forks, threading.RLock()
        return self.process == os.getpid()

    def _is_wanted(self, op: str) -> bool:
        if not self._is_in_charge() or (self.namespaces and namespace_of(op) not in self.namespaces):
            return False
        return not self.variant.is_probe or is_custom(op)  # Torch's own get such variants in the sweep.

    def call(self, func: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
        """Makes the call and checks it."""
        if not self._is_wanted(op := str(func)) or _is_bookkeeping(func, args):
            return func(*args, **kwargs)
        describer = Describer()
        call = describe_call(func, args, kwargs, describer)
        if call is None:
            self._skip(NOT_PLAIN, op, device_of((args, kwargs)))
            return func(*args, **kwargs)
        inputs, before = tensors_in((args, kwargs)), None
        essence = repr(map_leaves(essence_of, (call.args, call.kwargs)))
        key = hash((op, self._fake_version(op, func), self.variant.is_symbolic, essence))
        if is_custom(op):
            key, before = self._look_closely(call, key, inputs)
        reads = dry_cuda.computed_reads()
        result = func(*args, **kwargs)
        is_made_up = dry_cuda.computed_reads() > reads
        # Data or a float may decide a size, and a kernel may have been replaced.
        sized = hash((key, *((each.shape, each.stride(), each.dtype) for each in tensors_in(result) if is_plain(each))))
        with self._lock:
            if sized not in self._clean and sized not in self._wrong:
                part = Tally()
                with disable_current_modes(), quietly(), in_fake():
                    try:
                        real = _real_run(describer, inputs, before, result, is_made_up)
                        is_wrong = self._check(part, call, before or inputs, [x.requires_grad for x in inputs], real)
                    except Exception as error:  # The program's call has succeeded, and must not fail for us.
                        part.count(OUR_ERROR, op, call.device)
                        part.mishaps.append(f"fakekernels itself failed with {error!r}: {call}")
                        is_wrong = True
                self._enter(part)
                for each in (sized,) if before is None else (sized, key):
                    (self._wrong if is_wrong else self._clean).add(each)
        return result

    def _fake_version(self, op: str, func: OpOverload) -> tuple[int, ...]:
        """Changes when another fake may answer."""
        version, known = self._fakes.get(op, (0, ()))
        if (now := registered_fake(func)) != known:
            self._fakes[op] = (version := version + 1), now
            if find_overload(op) is not func:  # It has been defined anew.
                find_overload.cache_clear()
        return version, is_enabled(), self.registrations * is_custom(op)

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
        self, part: Tally, call: Call, inputs: Sequence[Tensor], requires_grad: Sequence[bool], real: RealRun | NotRun
    ) -> bool:
        is_varied = self.variant.name != AS_GIVEN
        case = Case(call, (NO_VALUES,) * len(inputs), "", self.variant.name, self.variant.is_probe)
        case = case._replace(is_observed=True, is_varied=is_varied)
        with shielding_fake(call):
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
            part.keep(example._replace(case=case))
        return bool(part.enter(case, verdict, outcome, dynamic, by_line=True))


def _is_body(argument: Any) -> bool:
    return inspect.isroutine(argument) or isinstance(argument, (functools.partial, torch.nn.Module))


def _is_bookkeeping(func: OpOverload, args: Sequence[Any]) -> bool:
    """Profiling, and saving, sharing or pinning a storage, compute nothing, and no trace holds them."""
    storages = (torch.UntypedStorage, torch.TypedStorage)
    is_listed = func.namespace == "profiler" or func.name() == "aten::_pin_memory"
    return is_listed or any(isinstance(each, storages) for each in args)


def _real_run(
    describer: Describer, inputs: Sequence[Tensor], before: Sequence[Tensor] | None, result: Any, is_made_up: bool
) -> RealRun | NotRun:
    if not all(map(is_plain, leaves(result))):
        return NotRun("a result is not a plain tensor")
    outcome = describer.outcome(inputs, result)
    return RealRun(outcome if before is None else with_effects(outcome, before, inputs, result), None, is_made_up)
