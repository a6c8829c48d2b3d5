"""Names each line of a dry program that uses a value that no kernel computed, and stops a loop that waits for one.

It is loaded by its path before torch, so it imports only the standard library.
"""

from __future__ import annotations

import ast
import atexit
import contextlib
import ctypes
import functools
import linecache
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

_OURS = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3)) + os.sep
_PASSING_ON = ("__torch_dispatch__", "call")  # The checker's functions that make the program's own calls.
_TO_PYTHON = re.compile(r"\b(item|tolist|cpu|numpy|bool|int|float|equal|allclose)\(")
_METADATA = ("dtype", "device", "shape", "size", "ndim", "dim", "numel", "stride")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_TESTING = (ast.If, ast.While, ast.IfExp, ast.Assert)
_FOLLOWED_FROM, _MOST_READS = 20, 200  # In one loop.

_said: set[tuple[str, int]] = set()
_reading: dict[str, set[int]] = defaultdict(set)  # The lines of each file that have read such a value.
_reads_in: Counter[ast.AST] = Counter()
_ending: set[ast.AST] = set()  # Loops that were seen to end.


def name_them() -> None:
    if listen := getattr(ctypes.CDLL(None), "dry_cuda_on_computed_read", None):
        listen(_on_read)
        atexit.register(listen, None)


@ctypes.CFUNCTYPE(None, ctypes.c_bool)
def _on_read(may_be_uploaded: bool) -> None:
    with contextlib.suppress(Exception):  # It runs within the program's copy.
        if frames := list(_programs_frames(sys._getframe().f_back)):
            _name(frames, "may be" if may_be_uploaded else "is")
            if not may_be_uploaded:
                _follow_loops(frames)


def _programs_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """From the innermost. None if the checker reads for itself."""
    torch, is_innermost = os.path.dirname(sys.modules["torch"].__file__ or "") + os.sep, True
    while frame is not None:
        path = frame.f_code.co_filename
        if path.startswith(_OURS) and is_innermost and frame.f_code.co_name not in _PASSING_ON:
            return
        if not path.startswith((torch, _OURS, "<frozen", contextlib.__file__)):
            is_innermost = False
            yield frame
        frame = frame.f_back


def _name(frames: list[FrameType], verb: str) -> None:
    path, line = frames[0].f_code.co_filename, frames[0].f_lineno
    if (path, line) in _said:
        return
    own = next((each for each in frames if "-packages" not in each.f_code.co_filename), frames[0])
    caller = "" if own is frames[0] else f" (called from {own.f_code.co_filename}:{own.f_lineno})"
    branches = _branches_on(path, line)
    for at in sorted({line, *branches} - {at for file, at in _said if file == path}):
        what = f"{'branches on' if at in branches else 'reads'} a value that {verb} made up, as no kernel ran"
        text = f"fakekernels: {path}:{at}{caller} {what}: {linecache.getline(path, at).strip()}"
        os.write(2, "".join(each if each.isprintable() else "?" for each in text).encode() + b"\n")
        _said.add((path, at))


@functools.cache
def _around(path: str, line: int) -> list[ast.AST]:
    """The nodes that hold the line, from its function or module inwards."""
    try:
        nodes: list[ast.AST] = [_parsed(path)]
    except SyntaxError:
        return []
    while inner := [each for each in ast.iter_child_nodes(nodes[-1]) if _holds(each, line)]:
        nodes = [inner[0]] if isinstance(inner[0], _SCOPES) else [*nodes, inner[0]]
    return nodes


@functools.cache
def _parsed(path: str) -> ast.AST:
    return ast.parse("".join(linecache.getlines(path)))


def _holds(node: Any, line: int) -> bool:
    return bool(getattr(node, "lineno", line + 1) <= line <= node.end_lineno)


def _within(node: ast.AST, stops: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, (*_SCOPES, *stops)):
            yield from _within(child, stops)


@functools.cache
def _names_set(path: str, line: int) -> frozenset[str]:
    """Those that the line assigns to."""
    statement = next((each for each in _around(path, line) if isinstance(each, (ast.Assign, ast.AugAssign))), None)
    if statement is None:
        return frozenset()
    stored = (each for each in ast.walk(statement) if isinstance(getattr(each, "ctx", None), ast.Store))
    return frozenset(map(ast.unparse, stored))


def _uses(test: ast.AST, path: str, line: int) -> bool:
    return _holds(test, line) or bool((wanted := _names_set(path, line)) and wanted.intersection(_values_in(test)))


def _values_in(node: ast.AST) -> Iterator[str]:
    """The names whose values it uses."""
    is_length = isinstance(node, ast.Call) and ast.unparse(node.func) == "len"
    if not is_length and not (isinstance(node, ast.Attribute) and node.attr in _METADATA):
        yield from [ast.unparse(node)] if isinstance(node, (ast.Name, ast.Attribute)) else ()
        for child in ast.iter_child_nodes(node):
            yield from _values_in(child)


@functools.cache
def _branches_on(path: str, line: int) -> set[int]:
    """The lines of its function whose conditions use what the line reads."""
    found = set()
    for node in (each for scope in _around(path, line)[:1] for each in _within(scope) if isinstance(each, _TESTING)):
        if isinstance(node, ast.IfExp) and _holds(node, line):  # The read may lie in a branch instead.
            is_in_branch = _TO_PYTHON.search(ast.unparse(node)) and not _TO_PYTHON.search(ast.unparse(node.test))
            found |= set() if is_in_branch else {line}
        elif node.lineno == line or _holds(node.test, line):
            found.add(line)
        elif _uses(node.test, path, line):
            found.add(node.test.lineno)
    return found


def _follow_loops(frames: list[FrameType]) -> None:
    """The value is followed to each caller that it is returned to."""
    for frame in frames:
        path, line = frame.f_code.co_filename, frame.f_lineno
        _reading[path].add(line)
        for loop in _around(path, line):
            if isinstance(loop, (ast.While, ast.For)) and loop not in _ending:
                _reads_in[loop] += 1
                if _reads_in[loop] == _FOLLOWED_FROM and _waits_for_device(loop, path, line):
                    _stop_unless_left(frame, loop, f"{frames[0].f_code.co_filename}:{frames[0].f_lineno}")
        if not _returns_by(path, line):
            return


@functools.cache
def _returns_by(path: str, line: int) -> bool:
    """Whether the line returns what it reads, or chooses by it what to return."""
    for node in (each for scope in _around(path, line)[:1] for each in _within(scope)):
        if isinstance(node, ast.Return) and node.value and _uses(node.value, path, line):
            return True
        if isinstance(node, ast.If) and _uses(node.test, path, line) and any(map(_leaves, node.body)):
            return True
    return False


def _waits_for_device(loop: ast.While | ast.For, path: str, line: int) -> bool:
    """Whether each way out of the loop depends on such a value."""

    def is_made_up(test: ast.AST, ends_alone: type, is_operand: bool = False) -> bool:
        """With the operator `ends_alone`, each operand can end the loop by itself."""
        if isinstance(test, ast.BoolOp):
            combine = all if isinstance(test.op, ends_alone) else any
            return combine(is_made_up(each, ends_alone, True) for each in test.values)
        if is_operand and isinstance(test, ast.Compare) and not _TO_PYTHON.search(ast.unparse(test)):
            return False  # It shares the line, and may be a count of steps.
        return any(_uses(test, path, at) for at in _reading[path])

    body, exits = list(_within(loop)), list[tuple[ast.AST, type]]()
    if isinstance(loop, ast.While) and not isinstance(loop.test, ast.Constant):
        exits.append((loop.test, ast.And))
    elif isinstance(loop, ast.For) and not re.match(r"(itertools\.)?count\(", ast.unparse(loop.iter)):
        return False
    if not exits and any(
        isinstance(each, ast.Try) for each in (*body, *_around(path, line))
    ):  # An exception may end it.
        return False
    breaks = {each for each in _within(loop, (ast.While, ast.For)) if isinstance(each, ast.Break)}
    for node in (loop, *body):
        blocks = [each for name in ("body", "orelse") if isinstance(each := getattr(node, name, None), list)]
        if any(each in breaks or _leaves(each) for block in blocks for each in block):
            if not isinstance(node, ast.If):
                return False
            exits.append((node.test, ast.Or))
    return bool(exits) and all(is_made_up(*each) for each in exits)


def _leaves(statement: ast.AST) -> bool:
    is_call_or_yield = isinstance(statement, ast.Expr) and re.match(r"\(?yield|[\w.]*exit\(", ast.unparse(statement))
    return isinstance(statement, ast.Return) or bool(is_call_or_yield)


def _stop_unless_left(frame: FrameType, loop: ast.While | ast.For, reader: str) -> None:
    """Only tracing tells one long stay in the loop from many short ones."""
    before = sys.gettrace(), frame.f_trace

    def trace(frame: FrameType, event: str, _: Any) -> Callable[..., Any] | None:
        if event == "return" or not _holds(loop, frame.f_lineno or loop.lineno):
            _ending.add(loop)
            sys.settrace(before[0])
            frame.f_trace = before[1]
            return before[1]
        if _reads_in[loop] >= _MOST_READS:
            del _reads_in[loop]
            raise SystemExit(
                f"fakekernels: stopped the loop at {frame.f_code.co_filename}:{loop.lineno}, which would never end: "
                f"it waits for the value that {reader} reads, and no kernel computes that in a dry run"
            )
        return trace

    sys.settrace(lambda *_: None)
    frame.f_trace = trace
