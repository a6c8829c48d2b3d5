"""Keeps torch's caches from mixing stock answers with ours."""

from __future__ import annotations

import gc
import os
import re
import sys
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.compiler import config as compiler_config

from fakekernels.hooks.edits import replace_attribute
from fakekernels.registry import Rule, dotted
from fakekernels.versions import VERSION

_OUR_TAG = r"\+fakekernels-[\w.]+-[0-9a-f]{16}"


def clear_dispatch_caches(rules: Mapping[str, Rule], undo: ExitStack) -> None:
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


def bypass_dispatch_cache(rules: Mapping[str, Rule], undo: ExitStack) -> None:
    """Its key ignores backend flags, and a hit does not repeat the resizing of an argument."""
    uncacheable = {op for op, rule in rules.items() if not rule.cacheable}
    validate, bypass = FakeTensorMode._validate_cache_key, fake_tensor._BypassDispatchCache

    def validate_cache_key(mode: FakeTensorMode, func: Any, *args: Any, **kwargs: Any) -> None:
        if dotted(func.name()) in uncacheable:
            raise bypass("fakekernels rule is not cacheable")
        validate(mode, func, *args, **kwargs)

    replace_attribute(FakeTensorMode, "_validate_cache_key", validate_cache_key, undo)


def tag_compile_caches(rules: Mapping[str, Rule], undo: ExitStack) -> None:
    """Extends `cache_key_tag` as it is read, so that it holds in every thread and beside any value the user sets."""
    tag = f"+fakekernels-{VERSION}-{_source_digest():08x}{zlib.crc32(' '.join(sorted(rules)).encode()):08x}"
    config: Any = compiler_config

    def users_tag() -> str:
        # A user who saves the tag and later restores it has restored ours with it.
        return re.sub(_OUR_TAG, "", config.__getattr__("cache_key_tag") or "")

    @undo.callback
    def drop_restored_tag() -> None:
        if users_tag() != (config.cache_key_tag or ""):
            config.cache_key_tag = users_tag()

    replace_attribute(type(config), "cache_key_tag", property(lambda _: users_tag() + tag), undo)


def _source_digest() -> int:
    """Edited rules are another rule set, even under the same version."""
    package, digest = os.path.dirname(os.path.dirname(__file__)), 0
    for folder in ("layouts", "kernels", "hooks"):
        for directory, _, names in sorted(os.walk(os.path.join(package, folder))):
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(directory, name), "rb") as file:
                    digest = zlib.crc32(file.read(), digest)
    return digest
