"""Finds the kernels that users have registered, to which our rules give way."""

from __future__ import annotations

import re
from typing import Any

from fakekernels.compat import DispatchKey, OpOverload, dump_kernels, find_registered, meta_table, qualified_name_of

OUR_SOURCE = "fakekernels"  # What our entries in torch.library's registry give as their origin.
_META = DispatchKey.Meta
_USERS_META_KEY = re.compile(r"^Meta: registered at (?!.*_meta_registrations\.py:)(?!.*\.cpp:)", re.MULTILINE)

_without_users_meta_key: set[str] = set()


def is_overridden(op: OpOverload) -> bool:
    name = qualified_name_of(op)
    kernels = find_registered(name).fake_impl.kernels
    if kernels and kernels[-1].source != OUR_SOURCE:
        return True
    return _is_users(meta_table.get(op)) or _is_users(op.py_kernels.get(_META)) or _has_users_meta_key(name)


def users_meta(op: OpOverload) -> Any:
    """What a user has given to `register_meta`, or None."""
    function = meta_table.get(op)
    return function if _is_users(function) else None


def _is_users(function: Any) -> bool:
    return function is not None and not (getattr(function, "__module__", None) or "").startswith("torch.")


def _has_users_meta_key(name: str) -> bool:
    """Asking the dispatcher is slow, so a no is remembered."""
    if name in _without_users_meta_key:
        return False
    if _USERS_META_KEY.search(dump_kernels(name)):
        return True
    _without_users_meta_key.add(name)
    return False


def forget_meta_keys() -> None:
    _without_users_meta_key.clear()
