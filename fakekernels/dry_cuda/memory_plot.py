"""Draws allocated and reserved memory over the allocator's events, as SVG."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fakekernels.dry_cuda.machine import GIB
from fakekernels.dry_cuda.memory_report import DeviceReport

_LEFT, _TOP, _WIDTH, _HEIGHT, _PANEL = 90, 40, 800, 200, 280
_AREAS = (("reserved", 1, "#b8cce4"), ("allocated", 0, "#1f5fa8"))


def plot(reports: Sequence[DeviceReport]) -> str:
    panels = (
        f'<g transform="translate({_LEFT} {_TOP + at * _PANEL})">{"".join(_panel(each))}</g>'
        for at, each in enumerate(reports)
    )
    size = f'width="{_LEFT + _WIDTH + 20}" height="{_PANEL * max(len(reports), 1)}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
        f'<rect {size} fill="white"/>{"".join(panels)}</svg>\n'
    )


def _panel(report: DeviceReport) -> Iterator[str]:
    top, count = max(report.peak_reserved, 1), len(report.history)
    # Each column shows the highest of its events, so that no peak is lost.
    columns = [report.history[x * count // _WIDTH : (x + 1) * count // _WIDTH + 1] for x in range(_WIDTH)]
    for name, part, colour in _AREAS:
        heights = (_HEIGHT * (1 - max(each[part] for each in column) / top) for column in columns)
        points = " ".join(f"{x},{y:.1f} {x + 1},{y:.1f}" for x, y in enumerate(heights))
        yield f'<polygon points="0,{_HEIGHT} {points} {_WIDTH},{_HEIGHT}" fill="{colour}"/>'
        yield f'<rect x="{_WIDTH - 180 + 90 * part}" y="-24" width="12" height="12" fill="{colour}"/>'
        yield f'<text x="{_WIDTH - 164 + 90 * part}" y="-13">{name}</text>'
    for share in (0, 0.5, 1):
        yield f'<text x="-6" y="{_HEIGHT * (1 - share) + 4}" text-anchor="end">{top * share / GIB:.3g} GiB</text>'
    yield f'<text y="-13" font-weight="bold">cuda:{report.device}: {report.verdict}</text>'
    yield f'<text y="{_HEIGHT + 18}">{count - 1:,} events of the allocator, in order</text>'
