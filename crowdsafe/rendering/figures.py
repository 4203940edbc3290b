"""The common Matplotlib style, in which user-supplied text is never parsed as math or TeX."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from crowdsafe.rendering import style
from crowdsafe.rendering.fonts import find_fallback_fonts, format_label

_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": style.MUTED_COLOR,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": style.BORDER_COLOR,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
    "svg.hashsalt": "crowdsafe",
}


@contextmanager
def apply_figure_style() -> Iterator[None]:
    """Apply the common `rcParams` in a block, or in a decorated function that creates figures."""
    with matplotlib.rc_context(_STYLE):
        yield


def truncate_label(name: str, max_length: int = 28) -> str:
    """Return the user's text `name` as a drawable label of at most `max_length` characters."""
    return format_label(name, max_length)


@functools.cache
def _register_font(path: Path) -> str:
    """Return a family name that selects exactly the font file `path`."""
    family = f"crowdsafe fallback {len(font_manager.fontManager.ttflist)}"
    entry = font_manager.FontEntry(str(path), name=family, weight=400, size="scalable")
    font_manager.fontManager.ttflist.append(entry)
    return family


def apply_font_fallback(figure: Figure) -> list[Path]:
    """Give the texts of `figure` the installed fonts that they need, and return those fonts."""
    texts = figure.findobj(Text)
    fonts = (path for text in texts for path in find_fallback_fonts(text.get_text()).values())
    paths = sorted({path for path in fonts if path})
    for text in texts if paths else ():
        text.set_fontfamily(["DejaVu Sans", *map(_register_font, paths)])
    return paths


def save_figure(figure: Figure, target: Path | IO[bytes], file_format: str) -> None:
    """Write `figure` to `target` as "png", "pdf" or "svg", without a timestamp."""
    metadata = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(file_format)
    # Type 42 holds only TrueType outlines, and .otf and .ttc files may have PostScript ones.
    is_truetype = all(path.suffix.lower() == ".ttf" for path in apply_font_fallback(figure))
    with apply_figure_style(), matplotlib.rc_context({} if is_truetype else {"pdf.fonttype": 3}):
        figure.savefig(target, format=file_format, metadata=metadata)
    figure.set_layout_engine("none")  # A later save reuses the layout, which is the main cost.
