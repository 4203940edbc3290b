"""Font fallback for characters that the bundled DejaVu Sans lacks."""

import functools
import zlib
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from crowdsafe.errors import escape_control_characters

# Known to be in DejaVu Sans, so that most clips need not import Matplotlib.
_COMMON_CHARACTERS = frozenset(map(chr, range(0x20, 0x7F))) | frozenset("·…²")
_PLACEHOLDER_PROBE = 0x0378  # unassigned: a font that maps it draws placeholders


def get_bundled_font(bold: bool = False) -> Path:
    """Return the path of Matplotlib's DejaVu Sans, in its `bold` or regular weight."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return Path(spec.origin).parent / f"mpl-data/fonts/ttf/DejaVuSans{'-Bold' * bold}.ttf"


@functools.cache
def list_installed_fonts() -> list[Path]:
    """Return the system's font files, upright sans-serif ones first."""
    from matplotlib.font_manager import findSystemFonts

    def rank_font(path: Path) -> tuple[bool, bool, Path]:
        name = path.stem.lower()
        styles = "bold", "italic", "oblique", "light", "thin", "black"
        return any(style in name for style in styles), "sans" not in name, path

    return sorted(map(Path, findSystemFonts()), key=rank_font)


def _filter_supported(characters: set[str], path: Path) -> set[str]:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(str(path))
    except OSError, RuntimeError:
        return set()
    if not font.scalable or font.get_char_index(_PLACEHOLDER_PROBE):
        return set()
    return {character for character in characters if font.get_char_index(ord(character))}


@functools.lru_cache(maxsize=1024)
def find_fallback_fonts(text: str, bold: bool = False) -> Mapping[str, Path | None]:
    """Map each character of `text` that the bundled font lacks to an installed font, or None."""
    missing = set(text) - _COMMON_CHARACTERS - {"\n"}
    if missing:
        missing -= _filter_supported(missing, get_bundled_font(bold))
    fonts: dict[str, Path | None] = dict.fromkeys(sorted(missing))
    for path in list_installed_fonts() if missing else ():
        supported = _filter_supported(missing, path)
        fonts |= dict.fromkeys(supported, path)
        if not (missing := missing - supported):
            break
    return fonts


def format_label(text: str, max_length: int, bold: bool = False) -> str:
    """Return `text` as one drawable line, cut at its start to `max_length` characters.

    A control character, or one that no font has, becomes its escape sequence. Escapes are long,
    so a cut label that had any ends in a checksum of `text`, which keeps labels distinct.
    """
    printable = escape_control_characters(text)
    fonts = find_fallback_fonts(printable, bold)
    tokens = [
        character if fonts.get(character, True) else character.encode("unicode_escape").decode()
        for character in printable
    ]
    label = "".join(tokens)
    if len(label) <= max_length:
        return label
    suffix = "" if label == printable else f"#{zlib.crc32(printable.encode()) & 0xFFFF:04x}"
    while tokens and 1 + len(tokens[-1]) + len(suffix) <= max_length:
        suffix = tokens.pop() + suffix
    return f"…{suffix}"
