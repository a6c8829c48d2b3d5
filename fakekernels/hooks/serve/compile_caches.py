"""Keeps the caches of compiled graphs from mixing stock answers with ours."""

from __future__ import annotations

import functools
import re
import zlib
from pathlib import Path
from typing import Any

from torch.compiler import config as compiler_config

from fakekernels import target
from fakekernels.dispatch.overrides import replaced_in_python
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import SERVE, Choice, Hook
from fakekernels.versions import VERSION

_OUR_TAG = r"\+fakekernels-[\w.]+-[0-9a-f]{16}"


def tag_compile_caches(choice: Choice, edits: Edits) -> None:
    """Extends `cache_key_tag` as it is read, so that it holds in every thread and beside any value the user sets."""
    config: Any = compiler_config

    @functools.cache
    def tag(switches: object) -> str:
        rules = zlib.crc32(f"{sorted(choice.rules | choice.workarounds)} {switches}".encode())
        return f"+fakekernels-{VERSION}-{_source_digest():08x}{rules:08x}"

    def users_tag() -> str:
        # A user who saves the tag and later restores it has restored ours with it.
        return re.sub(_OUR_TAG, "", config.__getattr__("cache_key_tag") or "")

    def drop_restored_tag() -> None:
        if users_tag() != (config.cache_key_tag or ""):
            config.cache_key_tag = users_tag()

    def whole_tag(_: Any) -> str:
        return users_tag() + tag((target.switches(), *replaced_in_python()))

    edits.on_undo(drop_restored_tag)
    edits.set_attribute(type(config), "cache_key_tag", property(whole_tag))


@functools.cache
def _source_digest() -> int:
    """Edited rules are another rule set, even under the same version."""
    package = Path(__file__).parents[2]
    sources = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".txt"))
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))


HOOKS = (
    Hook(
        "compile_caches",
        SERVE,
        tag_compile_caches,
        edits="torch.compiler.config.cache_key_tag",
        why="Keeps cached graphs apart for stock, and for each choice of rules, workarounds and backends.",
        is_for_workarounds=True,
    ),
)
