"""Finds the kernels that others have registered, fake or real, to which our rules give way."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

import torch

from fakekernels import compat
from fakekernels.compat import DispatchKey, OpOverload, dump_kernels, find_registered, meta_table, qualified_name_of
from fakekernels.compat.callers import OVERRIDES_KERNELS
from fakekernels.schemas import qualified

OUR_SOURCE = "fakekernels"  # What our entries in torch.library's registry give as their origin.
_META = DispatchKey.Meta
_TORCH = os.path.dirname(torch.__file__) + os.sep
_ANYONES = f"{_TORCH}library.py"
_META_KERNEL = re.compile(r"^Meta: registered at (.*?):\d+ ", re.M)
_REAL_KERNEL = re.compile(
    r"^(CPU|CUDA|CompositeExplicitAutograd\w*)\S*( \(inactive\))?: registered at (.*?):\d+ ", re.M
)
_DEVICES = {"CPU": ("cpu",), "CUDA": ("cuda",)}  # A composite kernel serves both.

_as_built: set[str] = set()  # The overloads of which the dispatcher holds no user's kernel.


def is_overridden(op: OpOverload, device: str | None = None) -> bool:
    """Whether a user has given it a fake kernel, or a real one: on that device type, or else on any."""
    name = qualified_name_of(op)
    kernels = find_registered(name).fake_impl.kernels
    if kernels and kernels[-1].source != OUR_SOURCE and not is_torchs(kernels[-1].source):
        return True
    return _is_users(meta_table.get(op)) or _is_users(op.py_kernels.get(_META)) or _has_users_key(name, device)


def is_torchs(source: str) -> bool:
    """For the place of a registration. Whatever a user registers by an operator's name is put down to library.py."""
    return source.startswith(_TORCH) and not source.startswith(_ANYONES)


def users_meta(op: OpOverload) -> Any:
    """What a user has given to `register_meta`, or None."""
    function = meta_table.get(op)
    return function if _is_users(function) else None


def _is_users(function: Any) -> bool:
    return function is not None and not (getattr(function, "__module__", None) or "").startswith("torch.")


def _has_users_key(name: str, device: str | None) -> bool:
    """Asking the dispatcher is slow, so a no is remembered."""
    if name in _as_built:
        return False
    table = dump_kernels(name)
    has_torchs_fake = any(is_torchs(each.source) for each in find_registered(name).fake_impl.kernels)
    for source in _META_KERNEL.findall(table):
        is_made_for_fake = has_torchs_fake and source.startswith(_ANYONES) and "Meta (inactive)" not in table
        if not (source.endswith(".cpp") or is_torchs(source) or is_made_for_fake):
            return True
    replaced = {each for each, source in _replacements(table) if not OVERRIDES_KERNELS.search(source)}
    if not replaced:
        _as_built.add(name)
    return device in replaced if device else bool(replaced)


def _replacements(table: str) -> Iterator[tuple[str, str]]:
    """The device type and source file of each real kernel that is written in Python, or has displaced another."""
    rows = _REAL_KERNEL.findall(table)
    displaced = {key for key, is_inactive, _ in rows if is_inactive}
    for key, is_inactive, source in rows:
        is_built_in = source.endswith((".cpp", ".cu")) or (is_torchs(source) and not table.startswith("name: aten::"))
        if not is_inactive and (key in displaced or not is_built_in):
            yield from ((device, source) for device in _DEVICES.get(key, ("cpu", "cuda")))


def may_take_more(op: str, device: str) -> bool:
    """Whether the built-in kernel's limits, such as its dtypes, may have been lifted.

    Torch overrides some kernels for some calls, with the same results. And any kernel may call one of a user's.
    """
    if any(each == device for each, _ in _replacements(dump_kernels(qualified(op)))):
        return True
    return any(_has_users_key(name, device) for name in replaced_in_python())


def replaced_in_python() -> list[str]:
    """The qualified names of the aten overloads that have been given a real kernel through `torch.library`."""
    keys = (key.split("/") for key in list(compat.python_kernels) if key.endswith(("/CPU", "/CUDA")))
    return sorted(f"aten::{name}" for namespace, name, _ in keys if namespace == "aten")


def forget_registrations() -> None:
    _as_built.clear()
