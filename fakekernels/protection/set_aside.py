"""What a protected program has written, once it has ended."""

from __future__ import annotations

import contextlib
import os
import shutil
import site
import sysconfig
from collections.abc import Collection
from pathlib import Path

from .policy import is_within


def summary(mirror: str, refused: Collection[str]) -> str:
    _adopt_bytecode(mirror)
    count = sum(len(files) for _, _, files in os.walk(mirror))
    line = f"the program wrote {count:,} file{'s' * (count != 1)}"
    line += f", set aside in {mirror}; --write DIR lets them through" if count else ""
    if refused:
        others = f" and {len(refused) - 1} more" if len(refused) > 1 else ""
        line += f". It was kept from {next(iter(refused))!a}{others}; --network lets it"
    return f"fakekernels: {line}\n" if count or refused else ""


def remove_empty_folders(mirror: str) -> None:
    for folder, _, _ in os.walk(mirror, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def _adopt_bytecode(mirror: str) -> None:
    """Python's bytecode is not the program's. That of installed packages is kept, or each start would compile torch."""
    installed = [os.path.realpath(each) for each in (*site.getsitepackages(), sysconfig.get_path("stdlib"))]
    for compiled in list(Path(mirror).rglob("__pycache__/*.pyc")):
        real, source = Path(str(compiled)[len(mirror) :]), f"{compiled.name.partition('.')[0]}.py"
        is_unchanged = real.parent.with_name(source).exists() and not compiled.parent.with_name(source).exists()
        with contextlib.suppress(OSError):
            if is_unchanged and any(is_within(str(real), each) for each in installed):
                real.parent.mkdir(exist_ok=True)
                os.replace(shutil.move(compiled, f"{real}.{os.getpid()}"), real)
        compiled.unlink(missing_ok=True)
