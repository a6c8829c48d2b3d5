"""The switches that users call."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from fakekernels import compat
from fakekernels.hooks import install

SKIP_VARIABLE = "FAKEKERNELS_SKIP"
FAST_VARIABLE = "FAKEKERNELS_FAST"


class _Suspensions:
    def __init__(self) -> None:
        self.blocks: set[object] = set()
        self.rules_before: frozenset[str] | None = None
        self.was_fast = True


_suspensions = _Suspensions()


def is_switched_off(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("0", "false", "off", "no")


def enable(skip: Any = (), *, fast: bool | None = None) -> None:
    """Turn the rules on, but for the operators in `skip` and in FAKEKERNELS_SKIP, which stay stock.

    `skip` is one operator or several: a name such as "_fft_c2c" or "aten.sort.stable", a glob, or the operator itself.
    `fast=False` turns the fast paths off, as FAKEKERNELS_FAST=0 does by default. Torch's dispatch then calls the rules.
    """
    if not install.has_private_names():
        disable()
        return
    from fakekernels.kernels.catalogue import ruled_overloads  # It needs some of those names.

    ruled = ruled_overloads()
    single = isinstance(skip, (str, compat.OpOverload, compat.OpOverloadPacket))
    skipped = _matching([skip] if single else skip, ruled)
    for name in os.environ.get(SKIP_VARIABLE, "").replace(",", " ").split():
        try:
            skipped |= _matching([name], ruled)
        except ValueError as error:
            install.warn_once(f"{SKIP_VARIABLE}: {error}")
    install.activate(ruled - skipped, not is_switched_off(FAST_VARIABLE) if fast is None else bool(fast))


def disable() -> None:
    """Restore stock torch. Functions that are already compiled keep their code until `torch.compiler.reset()`."""
    install.activate(None)


def is_enabled() -> bool:
    return install.active() is not None


def active_rules() -> frozenset[str]:
    return install.active() or frozenset()


@contextmanager
def disabled() -> Iterator[None]:
    """Stock torch, in every thread, until the last such block has ended."""
    block = object()
    try:
        with install.lock:
            if not _suspensions.blocks:
                _suspensions.rules_before, _suspensions.was_fast = install.active(), install.is_fast()
            _suspensions.blocks.add(block)
            disable()
        yield
    finally:
        with install.lock:
            if block in _suspensions.blocks:
                _suspensions.blocks.remove(block)
                install.activate(None if _suspensions.blocks else _suspensions.rules_before, _suspensions.was_fast)


def _matching(operators: Iterable[Any], ruled: frozenset[str]) -> set[str]:
    """An operator without a rule is stock already; a name that matches none is a mistake."""
    from fakekernels.schemas import dotted, glob_of, matches_overload

    matched: set[str] = set()
    for glob in map(glob_of, operators):
        found = {op for op in ruled if matches_overload(op, glob)}
        if not found and not any(matches_overload(dotted(name), glob) for name in compat.all_operator_names()):
            import difflib

            near = difflib.get_close_matches(glob.removeprefix("aten."), {op.split(".")[1] for op in ruled})
            raise ValueError(f"{glob!r} matches no operator." + (f" Near names: {', '.join(near)}." if near else ""))
        matched |= found
    return matched
