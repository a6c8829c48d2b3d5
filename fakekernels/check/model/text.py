"""Names from users and files stay plain text wherever they are shown."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~#!$]")


def plain_text(text: str) -> str:
    """Escapes control characters, which a terminal would obey. Line breaks stay."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def markdown_text(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", plain_text(text).replace("\n", " "))


def near_names(name: str, known: Iterable[str]) -> str:
    """An overload is also known by its operator's bare name."""
    spellings = {
        each.split(".")[1] if each.startswith("aten.") and "aten." not in name else each: each
        for each in sorted(known, reverse=True)
    }
    near = [spellings[each] for each in difflib.get_close_matches(name, spellings, n=4, cutoff=0.5)]
    return f" Near names: {', '.join(near)}." if near else ""
