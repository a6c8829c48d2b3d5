"""Every private name of torch that this package uses. No other module spells one, but for `hooks/fast/`.

`from fakekernels.compat import is_alias_of` resolves a name on first use. `changes` tries a whole group, so that the
patch finds out before it edits anything.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
import sys
from typing import Any

import torch

from fakekernels.compat import interfaces, names, signatures
from fakekernels.compat.names import (
    AOT_METADATA,
    DEFINING_MODULES,
    DTENSOR,
    DYNAMO,
    EXPORT,
    FAKE_GROUP,
    GROUPS,
    HAS_CPP_FAKE_MODE,
    INDUCTOR_COMPILE,
    INDUCTOR_GRAPH,
    INDUCTOR_PATTERNS,
    INDUCTOR_WORKER,
    SYMBOLIC_SHAPES,
)

_PATHS = {
    name: path
    for group in (*GROUPS.values(), *names.WORKAROUNDS.values(), names.CHECKER)
    for name, path in group.items()
}


class MissingName(ImportError):
    """This release of torch lacks a private name."""


def place_of(name: str) -> tuple[Any, str]:
    """The object and attribute behind a name: for editing it, or for reading a global that changes."""
    module, _, steps = _PATHS[name].partition(":")
    *parents, attribute = steps.replace("#", ".").split(".")
    return functools.reduce(getattr, parents, importlib.import_module(module)), attribute


def current(name: str) -> Any:
    """What torch holds under the name now."""
    try:
        owner, attribute = place_of(name)
        value = getattr(owner, attribute)
    except (AttributeError, ImportError, NameError) as error:
        raise MissingName(f"torch {torch.__version__} has no {_spelt(name)}") from error
    return operator.attrgetter(attribute) if "#" in _PATHS[name] else value


def changes(group: str) -> list[str]:
    """How this torch differs from what a workaround needs, or the hooks that wait for a module."""
    found = []
    for name in (GROUPS | names.WORKAROUNDS).get(group, {}):
        try:
            value = current(name)
        except MissingName:
            found.append(f"has no {_spelt(name)}")
            continue
        if name in interfaces.CALLS and not signatures.takes(value, interfaces.CALLS[name]):
            found.append(f"has other parameters in {_spelt(name)}{signatures.spelt(value)}")
    for path, attributes in interfaces.ATTRIBUTES.get(group, {}).items():
        found += [f"has no {path.replace(':', '.')}.{each}" for each in _lacking(path, attributes.split())]
    return found


def _lacking(path: str, attributes: list[str]) -> list[str]:
    """An attribute of instances shows in the code that makes one."""
    module, _, name = path.partition(":")
    try:
        owner = getattr(importlib.import_module(module), name)
    except (AttributeError, ImportError):
        return attributes
    makers = (vars(each).get(maker) for each in owner.__mro__ for maker in ("__new__", "__init__", "_init"))
    codes = [getattr(inspect.unwrap(each), "__code__", None) for each in makers if each]
    assigned = {name for code in codes if code for name in code.co_names}
    assigned.update(getattr(owner, "__dataclass_fields__", ()))
    return [each for each in attributes if each not in assigned and not hasattr(owner, each)]


def source_of(name: str) -> tuple[str, str]:
    """For generated code: the module to import, and the expression. With "#", it is an attribute of any such object."""
    module, _, steps = _PATHS[name].partition(":")
    return module, f"#{steps.rpartition('#')[2]}" if "#" in steps else f"{module}.{steps}"


def _spelt(name: str) -> str:
    return _PATHS[name].replace(":", ".").replace("#", ".")


def __getattr__(name: str) -> Any:
    if name not in _PATHS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = current(name)
    return value


# Attributes that not every release has, each with a fallback.


def wrap_meta(mode: Any, meta: torch.Tensor, device: torch.device) -> torch.Tensor:
    make = getattr(mode, "_make_fake_tensor", None)
    return make(meta, device) if make else _fake_tensor_class()(mode, meta, device)


@functools.cache
def _fake_tensor_class() -> Any:
    return current("FakeTensor")


def expression_as_made(node: Any) -> Any:
    """Quicker than `node.expr`, which applies the replacements that guards have brought since."""
    expression = getattr(node, "_expr", None)
    return node.expr if expression is None else expression


def forbids_new_guards(shape_env: Any) -> bool:
    return getattr(shape_env, "_error_on_new_guards", False)


def forbids_graph_breaks() -> bool:
    """Whether Dynamo is tracing with `fullgraph=True`, or within `error_on_graph_break`."""
    state = getattr(sys.modules.get("torch._dynamo.symbolic_convert"), "tls", None)
    is_error = getattr(sys.modules.get("torch._dynamo.utils"), "_get_error_on_graph_break", bool)
    return getattr(getattr(state, "current_tx", None), "one_graph", False) or is_error()


def dynamo_subgraphs() -> list[str] | None:
    """The operators within whose functions Dynamo runs a node on fakes, such as "cond". None if it runs none."""
    node_of = getattr(sys.modules.get("torch._dynamo.utils"), "get_current_node", None)
    state = getattr(sys.modules.get("torch._dynamo.symbolic_convert"), "tls", None)
    if node_of is None or node_of() is None or (tracing := getattr(state, "current_tx", None)) is None:
        return None
    targets = (each.source_target for each in tracing.output.tracers[1:])
    return [str(getattr(each, "__name__", each)).removeprefix("torch.") for each in targets]


def operator_of_context(context: Any) -> Any:
    return getattr(context, "_op", None)


def overload_of_definition(definition: Any) -> Any:
    """For what `torch.library.custom_op` returns. Anything else stands for itself."""
    return getattr(definition, "_opoverload", definition)


def function_of_definition(definition: Any) -> Any:
    return getattr(definition, "_init_fn", None)


def fake_of_definition(definition: Any) -> Any:
    return getattr(definition, "_abstract_fn", None)
