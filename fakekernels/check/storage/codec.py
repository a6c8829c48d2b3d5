"""Calls and outcomes as JSON values, and back. Decoding only looks names up in tables, and checks every field."""

from __future__ import annotations

import math
import re
from typing import Any

import torch

from fakekernels.check.model.calls import Call, Outcome, Raised, TensorMeta, leaves

_CONSTANTS: dict[str, Any] = {
    str(value).removeprefix("torch."): value
    for value in vars(torch).values()
    if type(value) in (torch.dtype, torch.layout, torch.memory_format)
}
_OVERLOAD_NAME = re.compile(r"\w{1,200}\.\w{1,200}\.\w{1,200}", re.ASCII)
_DEVICE_NAME = re.compile(r"[a-z]{1,32}(:\d{1,2})?", re.ASCII)
_LARGEST = 2**63 - 1
_MOST_DIMS = 256
_OPTIONAL_FIELDS = TensorMeta._field_defaults


class UnknownName(ValueError):
    """The file is sound, but names something that this torch lacks."""


def encode(value: Any) -> Any:
    if isinstance(value, TensorMeta):
        given = {
            name: getattr(value, name) for name, default in _OPTIONAL_FIELDS.items() if getattr(value, name) != default
        }
        if "layout" in given:
            given["layout"] = _name(value.layout)
        return {"tensor": [_name(value.dtype), value.sizes, value.strides], **given}
    if isinstance(value, (list, tuple)):
        return [encode(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, complex):
        return {"complex": encode([value.real, value.imag])}
    if isinstance(value, torch.device):
        return {"device": str(value)}
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return {"torch": _name(value)}
    return value


def _name(constant: Any) -> str:
    return str(constant).removeprefix("torch.")


def encode_call(call: Call) -> dict[str, Any]:
    kwargs = {name: encode(value) for name, value in call.kwargs.items()}
    return {"op": call.op, "args": encode(call.args), **({"kwargs": kwargs} if kwargs else {})}


def encode_record(call: Call, outcome: Outcome) -> dict[str, Any]:
    if outcome.error:
        return {**encode_call(call), "error": list(outcome.error)}
    is_unchanged = list(outcome.inputs_after) == _as_described(call)
    after = {} if is_unchanged else {"after": encode(outcome.inputs_after)}
    return {**encode_call(call), "outputs": encode(outcome.outputs), **after}


def _as_described(call: Call) -> list[TensorMeta]:
    """The tensor arguments as an outcome has them: without capacities, and their storages numbered from 0."""
    numbers: dict[int, int] = {}
    return [meta._replace(capacity=0, storage=numbers.setdefault(meta.storage, len(numbers))) for meta in call.tensors]


def _expect(is_met: Any, what: str) -> None:
    if not is_met:
        raise ValueError(f"expected {what}")


def _constant(name: Any, kind: Any) -> Any:
    _expect(isinstance(name, str) and name.isidentifier(), "the name of a dtype, layout or memory format")
    if name not in _CONSTANTS:
        raise UnknownName(f"this torch has no {name[:100]}")
    _expect(isinstance(_CONSTANTS[name], kind), f"another kind of name than {name}")
    return _CONSTANTS[name]


def _device(name: Any) -> torch.device:
    _expect(isinstance(name, str) and _DEVICE_NAME.fullmatch(name), "a device such as cpu or cuda:0")
    try:
        return torch.device(name)
    except RuntimeError:
        raise UnknownName(f"this torch has no device {name}") from None


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= _LARGEST


def _decode_tensor(fields: dict[str, Any]) -> TensorMeta:
    body, options = fields["tensor"], {name: value for name, value in fields.items() if name != "tensor"}
    _expect(isinstance(body, list) and len(body) == 3, "a tensor as [dtype, sizes, strides]")
    dtype, sizes, strides = body
    for numbers in (sizes, strides):
        _expect(isinstance(numbers, list) and all(map(_is_count, numbers)), "sizes and strides as lists of counts")
    _expect(len(sizes) == len(strides) <= _MOST_DIMS, f"as many strides as sizes, and at most {_MOST_DIMS}")
    _expect(options.keys() <= _OPTIONAL_FIELDS.keys(), f"a tensor's other fields to be among {list(_OPTIONAL_FIELDS)}")
    if "layout" in options:
        options["layout"] = _constant(options["layout"], torch.layout)
    for name, value in options.items():
        _expect(type(value) is type(_OPTIONAL_FIELDS[name]), f"a tensor's {name} to be like {_OPTIONAL_FIELDS[name]!r}")
    meta = TensorMeta(_constant(dtype, torch.dtype), tuple(sizes), tuple(strides), **options)
    _device(meta.device)
    _expect(_is_count(meta.offset) and _is_count(meta.capacity), "a tensor's offset and capacity to be counts")
    _expect(max(meta.numel, meta.extent * meta.dtype.itemsize) <= _LARGEST, "a tensor that 64 bits can address")
    return meta


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(each) for each in value]
    if not isinstance(value, dict):
        _expect(type(value) is not int or -_LARGEST - 1 <= value < 2**64, "an integer of at most 64 bits")
        return value
    if "tensor" in value:
        return _decode_tensor(value)
    _expect(len(value) == 1, "an object with one key, or a tensor")
    ((kind, body),) = value.items()
    if kind == "float":
        _expect(body in ("inf", "-inf", "nan"), "inf, -inf or nan")
        return float(body)
    if kind == "complex":
        parts = decode(body)
        is_pair = isinstance(parts, list) and len(parts) == 2 and all(type(each) in (int, float) for each in parts)
        _expect(is_pair, "a complex number as two parts")
        return complex(*parts)
    _expect(kind in ("device", "torch"), "an object tagged tensor, float, complex, device or torch")
    return _device(body) if kind == "device" else _constant(body, (torch.dtype, torch.layout, torch.memory_format))


def _in_first_order(call: Call) -> Call:
    """A tool may have sorted the keys. Storages were numbered as they appeared, which gives the tensors' order back."""
    numbers = list(dict.fromkeys(meta.storage for meta in call.tensors))
    if numbers == sorted(numbers):
        return call

    def first_storage(item: tuple[str, Any]) -> int:
        return min((each.storage for each in leaves(item[1]) if isinstance(each, TensorMeta)), default=-1)

    return call._replace(kwargs=dict(sorted(call.kwargs.items(), key=first_storage)))


def decode_record(fields: dict[str, Any]) -> tuple[Call, Outcome]:
    """Raises ValueError with the cause."""
    op, args, kwargs = fields.get("op"), fields.get("args"), fields.get("kwargs", {})
    _expect(isinstance(op, str) and _OVERLOAD_NAME.fullmatch(op), '"op" as namespace.operator.overload')
    _expect(isinstance(args, list) and isinstance(kwargs, dict), '"args" as a list and "kwargs" as an object')
    _expect(all(name.isidentifier() for name in kwargs), "keyword arguments with plain names")
    _expect(("error" in fields) != ("outputs" in fields), 'either "outputs" or "error"')
    _expect(fields.keys() <= {"op", "args", "kwargs", "outputs", "after", "error"}, "no other keys than a call's")
    call = _in_first_order(Call(str(op), tuple(decode(args)), {name: decode(value) for name, value in kwargs.items()}))
    if "error" in fields:
        error = fields["error"]
        _expect(isinstance(error, list) and [type(each) for each in error] == [str, str], '"error" as [type, message]')
        return call, Outcome(error=Raised(*error))
    outputs, after = decode(fields["outputs"]), decode(fields["after"]) if "after" in fields else _as_described(call)
    is_flat = isinstance(outputs, list) and all(each is None or isinstance(each, (TensorMeta, str)) for each in outputs)
    _expect(is_flat, '"outputs" as a list of tensors, type names and nulls')
    is_whole = isinstance(after, list) and [type(each) for each in after] == [TensorMeta] * len(call.tensors)
    _expect(is_whole, '"after" as one tensor for each tensor argument')
    return call, Outcome(tuple(outputs), tuple(after))
