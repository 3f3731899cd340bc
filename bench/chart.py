"""The bar chart of docs/performance.md."""

from __future__ import annotations

_COLOURS = {"pylance": "#c98a3c", "lancepack": "#1f6f8b", "--no-fsync": "#6fb3cc", "cp": "#a0a4a8"}
_LEFT, _WIDTH, _BAR = 120, 520, 15


def svg(seconds: dict[str, dict[str, float]]) -> str:
    """A group of bars for each workload, one for each contender."""
    longest = max(value for group in seconds.values() for value in group.values())
    parts = []
    top = 40
    for number, (name, colour) in enumerate(_COLOURS.items()):
        left = _LEFT + 110 * number
        parts.append(f'<rect x="{left}" y="12" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{left + 18}" y="23">{name}</text>')
    for workload, group in seconds.items():
        parts.append(f'<text x="{_LEFT - 10}" y="{top + 2 * _BAR - 4}" text-anchor="end">{workload}</text>')
        for name, colour in _COLOURS.items():
            width = _WIDTH * group[name] / longest
            parts.append(f'<rect x="{_LEFT}" y="{top}" width="{width:.1f}" height="{_BAR - 2}" fill="{colour}"/>')
            parts.append(f'<text x="{_LEFT + width + 6:.1f}" y="{top + 11}" font-size="11">{group[name]:.2f} s</text>')
            top += _BAR
        top += 12
    size = f'width="{_LEFT + _WIDTH + 60}" height="{top}"'
    frame = f'xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13"'
    background = '<title>Seconds to compact each workload</title><rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f"<svg {frame}>", background, *parts, "</svg>", ""])
