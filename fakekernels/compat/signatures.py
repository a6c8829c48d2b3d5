"""Whether a function of torch's still has the parameters that we wrap or pass."""

from __future__ import annotations

import functools
import inspect
from inspect import Parameter
from typing import Any

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def _function(value: Any) -> Any:
    """None for a builtin, whose parameters are not known, and for anything that is no function."""
    if not inspect.isfunction(value):  # A static method, a class method or a cache.
        value = getattr(value, "__wrapped__", value)
    return value if inspect.isfunction(value) or isinstance(value, functools.partial) else None


def _is_torchs(function: Any) -> bool:
    """Another library's wrapper may call its parameters what it likes."""
    return str(getattr(function, "__module__", None)).partition(".")[0] == "torch"


def spelt(function: Any) -> str:
    return f"({', '.join(inspect.signature(function).parameters)})"


def require_stand_in(wrapper: Any, stock: Any, name: str) -> None:
    """The wrapper must take each call that stock takes, and know each argument that it names for what it is."""
    wrapper, stock = _function(wrapper), _function(stock)
    if wrapper is None or stock is None or not _is_torchs(stock):
        return
    ours = inspect.signature(wrapper, follow_wrapped=False).parameters.values()
    theirs = list(inspect.signature(stock).parameters.values())
    named, kinds = [each for each in ours if each.kind in _POSITIONAL], {each.kind for each in ours}
    keywords = {each.name for each in ours if each.kind is Parameter.KEYWORD_ONLY}

    def is_taken(place: int, their: Parameter) -> bool:
        if their.kind is Parameter.VAR_POSITIONAL or their.kind is Parameter.VAR_KEYWORD:
            return their.kind in kinds or place <= len(named)
        if their.kind is Parameter.KEYWORD_ONLY:
            return their.name in keywords or Parameter.VAR_KEYWORD in kinds
        if place >= len(named):
            return kinds >= {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD}
        our = named[place]
        is_same = our.name == their.name or our.kind is Parameter.POSITIONAL_ONLY or their.name in ("self", "cls")
        return is_same and (their.default is Parameter.empty or our.default is not Parameter.empty)

    is_open = any(each.kind is Parameter.VAR_POSITIONAL for each in theirs)
    has_enough = is_open or len(named) <= sum(each.kind in _POSITIONAL for each in theirs)
    if not (has_enough and all(is_taken(*each) for each in enumerate(theirs))):
        raise TypeError(f"{name} now takes {spelt(stock)}")


def takes(function: Any, arguments: str) -> bool:
    """`arguments` is a call as we make it, in torch's names: "x, dtype, copy=" passes the last by keyword."""
    if not _is_torchs(function):
        return True
    words = arguments.replace(",", " ").split()
    positional = [each for each in words if not each.endswith("=")]
    try:
        bound = inspect.signature(function).bind(*positional, **{x[:-1]: x[:-1] for x in words if x.endswith("=")})
    except ValueError:  # It has become a builtin, whose parameters are not known.
        return True
    except TypeError:
        return False
    return all(word in (name, "_") for name, word in bound.arguments.items() if isinstance(word, str))
