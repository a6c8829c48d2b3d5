"""The switches that users call."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from fakekernels import compat
from fakekernels.hooks import install
from fakekernels.hooks.hook import WORKAROUND, Choice
from fakekernels.importing import stop_waiting

SKIP_VARIABLE = "FAKEKERNELS_SKIP"
FAST_VARIABLE = "FAKEKERNELS_FAST"
_ALL_WORKAROUNDS = ("workarounds", "*")


class _Suspensions:
    def __init__(self) -> None:
        self.blocks: set[object] = set()
        self.before: Choice | None = None


_suspensions = _Suspensions()


def is_switched_off(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("0", "false", "off", "no")


def enable(skip: Any = (), *, fast: bool | None = None) -> None:
    """Turn the patch on, but for what `skip` and FAKEKERNELS_SKIP name, which stays stock.

    `skip` is one of these or several: an operator, its name such as "_fft_c2c" or "aten.sort.stable", a glob of such
    names, the name of a workaround, "workarounds" or "rules" for all of those, or "*" for everything.
    `fast=False` turns the fast paths off, as FAKEKERNELS_FAST=0 does by default. Torch's dispatch then calls the rules.
    """
    stop_waiting()
    if not install.can_serve():
        disable()
        return
    from fakekernels.kernels.catalogue import ruled_overloads  # It needs some of those names.

    ruled = ruled_overloads()
    workarounds = {each.name: each for each in install.all_hooks() if each.group is WORKAROUND}
    single = isinstance(skip, (str, compat.OpOverload, compat.OpOverloadPacket))
    skipped = {name for each in ([skip] if single else skip) for name in _matching(each, ruled, workarounds)}
    for name in os.environ.get(SKIP_VARIABLE, "").replace(",", " ").split():
        try:
            skipped |= _matching(name, ruled, workarounds)
        except ValueError as error:
            install.warn_once(f"{SKIP_VARIABLE}: {error}")
    rules = ruled - skipped
    kept = frozenset(name for name, hook in workarounds.items() if name not in skipped and hook.has_work(rules))
    install.activate(Choice(rules, kept, not is_switched_off(FAST_VARIABLE) if fast is None else bool(fast)))


def disable() -> None:
    """Restore stock torch. Functions that are already compiled keep their code until `torch.compiler.reset()`."""
    stop_waiting()
    install.activate(None)


def is_enabled() -> bool:
    return install.active() is not None


def active_rules() -> frozenset[str]:
    choice = install.active()
    return choice.rules if choice else frozenset()


@contextmanager
def disabled() -> Iterator[None]:
    """Stock torch, in every thread, until the last such block has ended."""
    block = object()
    try:
        with install.lock:
            if not _suspensions.blocks:
                _suspensions.before = install.active()
            _suspensions.blocks.add(block)
            install.activate(None)
        yield
    finally:
        with install.lock:
            if block in _suspensions.blocks:
                _suspensions.blocks.remove(block)
                install.activate(None if _suspensions.blocks else _suspensions.before)


def _matching(name: Any, ruled: frozenset[str], workarounds: Collection[str]) -> set[str]:
    """Overloads and workarounds. An operator without a rule is stock already; a name that matches none is a mistake."""
    from fakekernels.schemas import dotted, glob_of, matches_overload

    if name == "rules":
        return set(ruled)
    glob = glob_of(name)
    found = {op for op in ruled if matches_overload(op, glob)}
    found |= {each for each in workarounds if name in (each, *_ALL_WORKAROUNDS)}
    if not found and not any(matches_overload(dotted(each), glob) for each in compat.all_operator_names()):
        import difflib

        known = {*(op.split(".")[1] for op in ruled), *workarounds, "workarounds", "rules"}
        near = difflib.get_close_matches(glob.removeprefix("aten."), known)
        hint = f" Near names: {', '.join(near)}." if near else ""
        raise ValueError(f"{glob!r} matches no operator and no workaround.{hint}")
    return found
