"""Lines, areas and words, saved as SVG, PNG or PDF.

Matplotlib takes longer to import and to lay a chart out than a short run takes to train, so it
only writes the PDF.
"""

import html
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont, PngImagePlugin

from shieldwall.files import replacing

MAKER = "shieldwall figure"
_DPI, _OVERSAMPLING = 150, 2
_POINTS_PER_INCH = 72


class Shape(NamedTuple):
    """Lines through each [points, 2] of `pieces`, or with no `width`, the areas within them."""

    pieces: Sequence[np.ndarray]
    colour: str
    width: float = 0
    opacity: float = 1


class Text(NamedTuple):
    """`y` is the baseline. `align`, 0, 0.5 or 1, is the share of the words left of `x`."""

    words: str
    x: float
    y: float
    align: float = 0
    size: float = 9
    colour: str = "#1c1c1c"


class Picture(NamedTuple):
    """Lengths are in points, from the top left. Texts lie over shapes."""

    width: float
    height: float
    shapes: list[Shape]
    texts: list[Text]

    def save(self, paths: Sequence[Path]) -> None:
        for path in paths:
            with replacing(path) as file:
                _WRITERS[path.suffix](self, file)


@lru_cache(maxsize=4096)
def text_width(words: str, size: float = 9) -> float:
    return _font(100).getlength(words) * size / 100


@lru_cache
def _font(pixels: float) -> Any:
    """Matplotlib's DejaVu Sans. Where a distribution has moved it, Pillow finds it by name."""
    package = Path(getattr(find_spec("matplotlib"), "origin", "")).parent
    try:
        return ImageFont.truetype(package / "mpl-data/fonts/ttf/DejaVuSans.ttf", pixels)
    except OSError:
        return ImageFont.load_default(pixels)


def _write_svg(picture: Picture, file: BinaryIO) -> None:
    width, height = picture.width, picture.height
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}pt" height="{height:g}pt" '
        f'viewBox="0 0 {width:g} {height:g}" font-family="DejaVu Sans, Verdana, sans-serif" '
        f'stroke-linejoin="round"><!-- {MAKER} -->',
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for pieces, colour, thickness, opacity in picture.shapes:
        path = "".join(("M" + "%.2f,%.2f " * len(each)) % tuple(each.flat) for each in pieces)
        stroke = f'fill="none" stroke="{colour}" stroke-width="{thickness:g}"'
        paint = stroke if thickness else f'fill="{colour}"'
        lines.append(f'<path d="{path}" {paint} opacity="{opacity:g}"/>')
    for words, x, y, align, size, colour in picture.texts:
        anchor = ("start", "middle", "end")[int(2 * align)]
        lines.append(
            f'<text x="{x:.2f}" y="{y:.2f}" font-size="{size:g}" text-anchor="{anchor}" '
            f'fill="{colour}">{html.escape(words)}</text>'
        )
    file.write("\n".join([*lines, "</svg>\n"]).encode())


def _write_png(picture: Picture, file: BinaryIO) -> None:
    """Pillow does not smooth lines, so it draws large and shrinks."""
    scale = _OVERSAMPLING * _DPI / _POINTS_PER_INCH
    image = Image.new("RGB", (round(picture.width * scale), round(picture.height * scale)), "#fff")
    pen = ImageDraw.Draw(image, "RGBA")
    for pieces, colour, thickness, opacity in picture.shapes:
        ink = (*ImageColor.getrgb(colour), round(255 * opacity))
        for piece in pieces:
            points = np.rint(piece * scale).ravel().tolist()
            if thickness:
                pen.line(points, ink, round(thickness * scale))
            else:
                pen.polygon(points, ink)
    for words, x, y, align, size, colour in picture.texts:
        anchor = ("ls", "ms", "rs")[int(2 * align)]
        pen.text((x * scale, y * scale), words, colour, _font(size * scale), anchor)
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", MAKER)
    image.reduce(_OVERSAMPLING).save(file, "png", pnginfo=notes, dpi=(_DPI, _DPI), compress_level=2)


def _write_pdf(picture: Picture, file: BinaryIO) -> None:
    """Words become outlines: embedding a font would take most of a report's time."""
    from matplotlib.backends.backend_pdf import FigureCanvasPdf
    from matplotlib.collections import PathCollection
    from matplotlib.figure import Figure
    from matplotlib.path import Path as Outline
    from matplotlib.transforms import Affine2D

    drawn = [
        (Outline.make_compound_path(*map(Outline, pieces)), (colour, opacity), thickness)
        for pieces, colour, thickness, opacity in picture.shapes
    ]
    for words, x, y, align, size, colour in picture.texts:
        place = Affine2D().scale(size, -size).translate(x - align * text_width(words, size), y)
        drawn.append((place.transform_path(_outline(words)), (colour, 1), 0))
    figure = Figure(figsize=np.array([picture.width, picture.height]) / _POINTS_PER_INCH)
    upright = Affine2D().scale(1 / picture.width, -1 / picture.height).translate(0, 1)
    collection = PathCollection(
        [path for path, _, _ in drawn],
        facecolors=["none" if thickness else ink for _, ink, thickness in drawn],
        edgecolors=[ink if thickness else "none" for _, ink, thickness in drawn],
        linewidths=[thickness for _, _, thickness in drawn],
        joinstyle="round",
        transform=upright + figure.transFigure,
    )
    figure.add_artist(collection)
    FigureCanvasPdf(figure).print_pdf(file, metadata={"Creator": MAKER, "CreationDate": None})


@lru_cache(maxsize=4096)
def _outline(words: str) -> Any:
    """At size 1."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.path import Path as Outline
    from matplotlib.textpath import text_to_path

    with warnings.catch_warnings():
        # A name in another script is still right in the SVG, where the viewer picks the font.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        points, codes = text_to_path.get_text_path(FontProperties(family="DejaVu Sans"), words)
    return Outline(np.reshape(points, (-1, 2)) / text_to_path.FONT_SCALE, codes)


_WRITERS: dict[str, Callable[[Picture, BinaryIO], None]] = {
    ".svg": _write_svg,
    ".png": _write_png,
    ".pdf": _write_pdf,
}
