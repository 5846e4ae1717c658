"""Putting text and shapes on a picture that grows to hold them."""

from __future__ import annotations

from html import escape
from typing import Literal

from semiparse.drawing.picture import COLOURS, Picture
from semiparse.drawing.text import ems, runs_leftward

MARGIN = 14
SIZE, SMALL = 14, 11  # Font sizes.

Anchor = Literal["start", "middle", "end"]
_OPPOSITE = {"start": "end", "middle": "middle", "end": "start"}


def width_of(text: str, size: float = SIZE) -> float:
    return ems(text) * size


class Canvas:
    """Coordinates may be negative, and y grows downward. Colours are roles in `COLOURS`.

    A text runs the way of its first letter. One with no letter, such as a bracket, runs `leftward` or not.
    """

    def __init__(self, leftward: bool = False) -> None:
        self._leftward = leftward
        self._elements: list[str] = []
        self._xs, self._ys = [0.0], [0.0]

    def text(
        self, x: float, y: float, text: str, colour: str = "ink", size: float = SIZE, anchor: Anchor = "start"
    ) -> None:
        """A line of text, centred on y."""
        width = width_of(text, size)
        left = x - width * {"start": 0, "middle": 0.5, "end": 1}[anchor]
        self._add(
            self._text(x, y, text, colour, size, anchor), left, y - size * 0.6, left + width, y + size * 0.6
        )

    def slanted_text(self, x: float, y: float, text: str, colour: str = "ink", size: float = SIZE) -> None:
        """Rising at 60 degrees from (x, y), as over a narrow column."""
        width = width_of(text, size) + size
        element = (
            f'<g transform="rotate(-60 {x:.1f} {y:.1f})">{self._text(x, y, text, colour, size, "start")}</g>'
        )
        self._add(element, x - size, y - width * 0.87, x + width / 2, y + size / 2)

    def box(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        colour: str,
        opacity: float = 1,
        radius: float = 2,
    ) -> None:
        shape = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="{radius}"'
        fading = f' opacity="{opacity:.2f}"' if opacity < 1 else ""
        self._add(f"<rect {shape} {_paint('fill', colour)}{fading}/>", x, y, x + width, y + height)

    def line(self, x1: float, y1: float, x2: float, y2: float, colour: str = "ink") -> None:
        self._stroke(f"M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}", colour, x1, y1, x2, y2)

    def bridge(self, x1: float, x2: float, base: float, top: float, colour: str) -> None:
        """Up from x1, across and down to x2, with round corners."""
        bend = 7 if x2 > x1 else -7
        path = (
            f"M{x1:.1f} {base:.1f}V{top + 7:.1f}q0 -7 {bend} -7"
            f"H{x2 - bend:.1f}q{bend} 0 {bend} 7V{base - 4:.1f}"
        )
        self._stroke(path, colour, x1, top, x2, base)

    def arrowhead(self, x: float, y: float, colour: str) -> None:
        """Pointing down at (x, y)."""
        self._add(f'<path d="M{x:.1f} {y:.1f}l-3.5 -7h7z" {_paint("fill", colour)}/>', x - 4, y - 7, x + 4, y)

    def finish(self, as_text: str) -> Picture:
        left, top = min(self._xs) - MARGIN, min(self._ys) - MARGIN
        elements = "\n".join([f'<g transform="translate({-left:.1f} {-top:.1f})">', *self._elements, "</g>"])
        return Picture(as_text, elements, max(self._xs) + MARGIN - left, max(self._ys) + MARGIN - top)

    def _text(self, x: float, y: float, text: str, colour: str, size: float, anchor: Anchor) -> str:
        place = f'x="{x:.1f}" y="{y + size * 0.35:.1f}" font-size="{size}"'
        if self._leftward if (own := runs_leftward(text)) is None else own:
            place += f' text-anchor="{_OPPOSITE[anchor]}" direction="rtl" unicode-bidi="embed"'
        else:
            place += f' text-anchor="{anchor}"'
        return f"<text {place} {_paint('fill', colour)}>{escape(text)}</text>"

    def _stroke(self, path: str, colour: str, *corners: float) -> None:
        self._add(f'<path d="{path}" fill="none" stroke-width="1.2" {_paint("stroke", colour)}/>', *corners)

    def _add(self, element: str, *corners: float) -> None:
        self._elements.append(element)
        self._xs += corners[::2]
        self._ys += corners[1::2]


def _paint(kind: str, colour: str) -> str:
    return f'class="{kind}-{colour}" {kind}="{COLOURS[colour][0]}"'
