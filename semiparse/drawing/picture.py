"""A finished picture, in each of its forms."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

# Each role's colour on a light and on a dark page.
COLOURS = {
    "paper": ("#ffffff", "#14181f"),
    "ink": ("#1f2328", "#e6edf3"),
    "muted": ("#667080", "#9aa5b1"),
    "faint": ("#e4e8ee", "#2a313c"),
    "blue": ("#1f5fbf", "#79b0ff"),
    "red": ("#c8262e", "#ff8078"),
}
DARK_STYLE = "".join(
    f".semiparse .fill-{role}{{fill:{dark}}}.semiparse .stroke-{role}{{stroke:{dark}}}"
    for role, (_, dark) in COLOURS.items()
)
STYLE = f".semiparse text{{white-space:pre}}@media (prefers-color-scheme:dark){{{DARK_STYLE}}}"
FONTS = "Menlo, Consolas, 'DejaVu Sans Mono', monospace"
PAGE = """<!doctype html>
<meta charset="utf-8">
<meta name="color-scheme" content="light dark">
<title>semiparse</title>
<style>body {{ margin: 1em; background: light-dark({}, {}) }}</style>
{}
"""


@dataclass(frozen=True, repr=False)
class Picture:
    """What the `draw_` functions return. It shows itself in a notebook, prints as text, and saves."""

    _text: str
    _elements: str
    _width: float
    _height: float

    @staticmethod
    def stack(pictures: Iterable[Picture]) -> Picture:
        """One under another."""
        given, elements, height = list(pictures), [], 0.0
        for each in given:
            elements.append(f'<g transform="translate(0 {height:.1f})">{each._elements}</g>')
            height += each._height
        width = max((each._width for each in given), default=0)
        return Picture("\n\n".join(map(str, given)), "\n".join(elements), width, height)

    @property
    def svg(self) -> str:
        """A whole SVG document. It brings its own background, and follows the reader's dark mode."""
        width, height = math.ceil(self._width), math.ceil(self._height)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" class="semiparse" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="{FONTS}" direction="ltr">\n'
            f"<style>{STYLE}</style>\n"
            f'<rect width="100%" height="100%" rx="6" class="fill-paper" fill="{COLOURS["paper"][0]}"/>\n'
            f"{self._elements}\n</svg>\n"
        )

    @property
    def html(self) -> str:
        """A whole page that holds the `svg`."""
        return PAGE.format(*COLOURS["paper"], self.svg)

    def save(self, path: str | Path) -> None:
        """Write an `.svg` or an `.html` file."""
        path = Path(path)
        if path.suffix.lower() not in (".svg", ".html"):
            raise ValueError(f"a picture is saved as .svg or .html, which {path.name} is not")
        path.write_text(self.svg if path.suffix.lower() == ".svg" else self.html, encoding="utf-8")

    def __repr__(self) -> str:
        return self._text

    def _repr_svg_(self) -> str:
        return self.svg
