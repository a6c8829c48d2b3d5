"""Cheapens what a tracer notes for each node of a graph: its stack trace and its memory format."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from traceback import FrameSummary, StackSummary
from types import FrameType
from typing import Any

from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import proxy
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.symbolic_shapes import TLS
from torch.fx.passes import shape_prop

from fakekernels.hooks.edits import Edits
from fakekernels.hooks.fast.keys import Description, NotPlain
from fakekernels.hooks.fast.memos import memos_of
from fakekernels.hooks.fast.proxies import active_proxy_mode, has_function_mode

_frames: dict[tuple[int, int], tuple[FrameSummary, object]] = {}  # By a code object's id, and a place in it.


class _Stack:
    """In place of CapturedTraceback, which reads the source line of every frame for every node."""

    def __init__(self, frame: FrameType | None) -> None:
        self._summaries = []
        while frame is not None:
            key = id(frame.f_code), frame.f_lasti
            self._summaries.append((_frames.get(key) or _summarise(frame, key))[0])
            frame = frame.f_back

    @classmethod
    def extract(cls) -> _Stack:
        return cls(sys._getframe(1))

    def summary(self) -> StackSummary:
        return StackSummary(reversed(self._summaries))


def _summarise(frame: FrameType, key: tuple[int, int]) -> tuple[FrameSummary, object]:
    """The entry dies with the code, since Dynamo frees a compiled graph when its code goes."""
    code = frame.f_code
    watch = weakref.ref(code, functools.partial(_frames.pop, key))  # It may be called as Python shuts down.
    entry = _frames[key] = FrameSummary(code.co_filename, frame.f_lineno, code.co_name, lookup_line=False), watch
    return entry


def _contiguity(stock: Callable[..., bool]) -> Callable[..., bool]:
    @functools.wraps(stock)
    def is_contiguous(a: Any, *, memory_format: Any) -> bool:
        # A proxy mode would record the arithmetic, and export's function mode counts what is asked of a tensor.
        is_watched = active_proxy_mode() or has_function_mode()
        if not is_watched and type(a) is FakeTensor and a._has_symbolic_sizes_strides:
            call = Description(a.fake_mode)
            try:
                key = call.of_values((a, memory_format, getattr(TLS, "suppress_guards", False)))
            except NotPlain:
                return stock(a, memory_format=memory_format)
            if call.symbols and (memos := memos_of(call.env)) and not shape_config.backed_size_oblivious:
                if (answer := memos.answers.get(key)) is None:
                    answer = memos.answers[key] = stock(a, memory_format=memory_format)
                return answer
        return stock(a, memory_format=memory_format)

    return is_contiguous


def install(edits: Edits) -> None:
    question = "is_contiguous_for_memory_format_or_false"
    edits.set_attribute(shape_prop, question, _contiguity(getattr(shape_prop, question)))
    edits.on_undo(_frames.clear)
    edits.set_attribute(proxy, "CapturedTraceback", _Stack)
