"""Reads the allocator's history of a dry program: each device's peaks, whether it fits, and what held the memory."""

from __future__ import annotations

import os
import pickle
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fakekernels.dry_cuda.machine import GIB

FITS, TOO_CLOSE, OUT_OF_MEMORY, UNKNOWN = "fits", "too close to call", "out of memory", "unknown"
LEFT_OUT = ("the CUDA context", "NCCL's buffers", "cuDNN's and cuFFT's workspaces", "sizes that depend on data")
_NO_FRAME = "(no Python frame, as in the backward pass)"
_LIBRARIES = tuple(str(Path(each).parent) + os.sep for each in (torch.__file__, Path(__file__).parent))
_RESERVING = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_MOST_LINES = 10


class DeviceReport(NamedTuple):
    process: int
    device: int
    peak_allocated: int
    peak_reserved: int
    times_out_of_memory: int
    verdict: str
    lines: list[tuple[str, int]]  # Those that hold most, with their bytes.
    lines_at: int  # What was allocated then. Less than the peak, if that has left the history.
    history: list[tuple[int, int]]  # Allocated and reserved, after each event that is left.


def margin(capacity: int) -> int:
    """For what is left out. It is a choice, and no measurement."""
    return max(2 * GIB, capacity // 20)


def read_reports(folder: str, capacity: int, has_failed: bool) -> Iterator[tuple[DeviceReport, Any]]:
    """Each with its process's snapshot."""
    for path in sorted(Path(folder).glob("*.pickle"), key=lambda path: int(path.stem)):
        peaks, snapshot = pickle.loads(path.read_bytes())
        for device, (allocated, reserved, failures) in enumerate(peaks):
            if reserved or failures:
                is_close = reserved + margin(capacity) > capacity
                verdict = OUT_OF_MEMORY if failures else UNKNOWN if has_failed else TOO_CLOSE if is_close else FITS
                figures = int(path.stem), device, allocated or reserved, reserved, failures, verdict
                yield DeviceReport(*figures, *_replayed(snapshot, device)), snapshot


def _replayed(snapshot: Any, device: int) -> tuple[list[tuple[str, int]], int, list[tuple[int, int]]]:
    """Backwards from the end, since the history may have lost its start. A free has its allocation's frames."""
    segments = [each for each in snapshot["segments"] if each["device"] == device]
    blocks = [each for segment in segments for each in segment["blocks"] if each["state"] == "active_allocated"]
    events = snapshot["device_traces"][device] if device < len(snapshot["device_traces"]) else []
    allocated, reserved = sum(each["requested_size"] for each in blocks), sum(each["total_size"] for each in segments)
    history = [(allocated, reserved)]
    for event in reversed(events):
        allocated -= _growth(event)
        reserved -= _RESERVING.get(event["action"], 0) * event["size"]
        history.append((allocated, reserved))
    steps_back = max(range(len(history)), key=lambda at: history[at][0])
    live = {each["address"]: (each["requested_size"], each["frames"]) for each in blocks}
    for event in events[: -steps_back - 1 : -1]:
        if _growth(event) > 0:
            live.pop(event["addr"], None)
        elif _growth(event) < 0:
            live[event["addr"]] = event["size"], event["frames"]
    held: Counter[str] = Counter()
    for size, frames in live.values():
        held[_line(frames)] += size
    return held.most_common(_MOST_LINES), history[steps_back][0], history[::-1]


def _growth(event: Any) -> int:
    return int({"alloc": 1, "free_requested": -1}.get(event["action"], 0) * event["size"])


def _line(frames: list[Any]) -> str:
    """The innermost outside torch."""
    own = (each for each in frames if not each["filename"].startswith((*_LIBRARIES, "<")))
    frame = next(own, frames[0] if frames else None)
    return f"{frame['filename']}:{frame['line']} in {frame['name']}" if frame else _NO_FRAME
