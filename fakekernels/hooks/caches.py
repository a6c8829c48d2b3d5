"""Keeps torch's caches from mixing stock answers with ours."""

from __future__ import annotations

import functools
import gc
import os
import re
import sys
import zlib
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.compiler import config as compiler_config

from fakekernels.hooks.edits import replace_attribute
from fakekernels.registry import Rule, all_rules, dotted
from fakekernels.versions import VERSION

_OUR_TAG = r"\+fakekernels-[\w.]+-[0-9a-f]{16}"


def clear_dispatch_caches(ops: Collection[str], undo: ExitStack) -> None:
    _clear_dispatch_caches()
    undo.callback(_clear_dispatch_caches)


def _clear_dispatch_caches() -> None:
    FakeTensorMode.cache_clear()
    # Each ShapeEnv has a cache of its own, and nothing lists the live ones.
    shape_env_class = getattr(sys.modules.get("torch.fx.experimental.symbolic_shapes"), "ShapeEnv", None)
    if shape_env_class is not None:
        for candidate in gc.get_referrers(shape_env_class):
            if type(candidate) is shape_env_class:
                getattr(candidate, "fake_tensor_cache", {}).clear()


def bypass_dispatch_cache(ops: Collection[str], undo: ExitStack) -> None:
    """Its key ignores backend flags, and a hit does not repeat the resizing of an argument.

    On symbolic sizes a hit also costs several times more than running the rule, or stock's own shortcut for detach.
    """
    make_key, bypass = FakeTensorMode._cache_key, fake_tensor._BypassDispatchCache

    detach = torch.ops.aten.detach.default

    @functools.cache
    def rule_of(func: OpOverload) -> Rule | None:
        name = dotted(func.name())
        return all_rules().get(name) if name in ops else None

    def cache_key(mode: FakeTensorMode, state: Any, func: Any, args: Sequence[Any], kwargs: Any) -> Any:
        rule = rule_of(func) if isinstance(func, OpOverload) else None
        if rule is not None and not (rule.cacheable and rule.compiles):
            raise bypass("the fakekernels rule is not cacheable")
        if (rule is not None or func is detach) and _is_symbolic_on_cpu(args):
            raise bypass("recomputing is faster")
        return make_key(mode, state, func, args, kwargs)

    replace_attribute(FakeTensorMode, "_cache_key", cache_key, undo)


def _is_symbolic_on_cpu(args: Sequence[Any]) -> bool:
    """Other devices, and sizes that depend on data, mostly go on to stock, which does need its cache."""
    tensors = args[0] if args and type(args[0]) is list else args
    first = next((each for each in tensors if isinstance(each, Tensor) and each._has_symbolic_sizes_strides), None)
    if first is None or first.device.type != "cpu":
        return False
    sizes: Sequence[Any] = first.shape
    return all(type(size) is int or size.node.hint is not None for size in sizes)


def tag_compile_caches(ops: Collection[str], undo: ExitStack) -> None:
    """Extends `cache_key_tag` as it is read, so that it holds in every thread and beside any value the user sets."""
    config: Any = compiler_config

    @functools.cache
    def tag() -> str:
        return f"+fakekernels-{VERSION}-{_source_digest():08x}{zlib.crc32(' '.join(sorted(ops)).encode()):08x}"

    def users_tag() -> str:
        # A user who saves the tag and later restores it has restored ours with it.
        return re.sub(_OUR_TAG, "", config.__getattr__("cache_key_tag") or "")

    @undo.callback
    def drop_restored_tag() -> None:
        if users_tag() != (config.cache_key_tag or ""):
            config.cache_key_tag = users_tag()

    replace_attribute(type(config), "cache_key_tag", property(lambda _: users_tag() + tag()), undo)


def _source_digest() -> int:
    """Edited rules are another rule set, even under the same version."""
    package, digest = os.path.dirname(os.path.dirname(__file__)), 0
    for folder in ("layouts", "kernels", "hooks"):
        for directory, _, names in sorted(os.walk(os.path.join(package, folder))):
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(directory, name), "rb") as file:
                    digest = zlib.crc32(file.read(), digest)
    return digest
