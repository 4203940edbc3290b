import io

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from crowdsafe.rendering import fonts, primitives
from crowdsafe.rendering.figures import apply_figure_style, save_figure, truncate_label

pytestmark = pytest.mark.filterwarnings("error")
NAMES = "东走廊", "西走廊"


def build_font(path, characters):
    """Write a font in which each of `characters` is a triangle of a different height."""
    glyphs = {}
    for index, name in enumerate(
        [".notdef", *(f"uni{ord(character):X}" for character in characters)]
    ):
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0))
        pen.lineTo((400, 150 * (index + 1)))
        pen.lineTo((800, 0))
        pen.closePath()
        glyphs[name] = pen.glyph()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(
        {ord(character): f"uni{ord(character):X}" for character in characters}
    )
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Test", "styleName": "Regular", "psName": "Test"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return path


@pytest.fixture(params=[False, True], ids=["no-font", "installed-font"])
def has_font(request, tmp_path, monkeypatch):
    paths = [build_font(tmp_path / "test.ttf", "东西走廊")] if request.param else []
    monkeypatch.setattr(fonts, "list_installed_fonts", lambda: paths)
    cached_functions = fonts.find_fallback_fonts, primitives.render_label
    for function in cached_functions:
        function.cache_clear()
    yield request.param
    for function in cached_functions:
        function.cache_clear()


def test_character_is_escaped_only_if_no_font_has_it(has_font):
    assert truncate_label("é Ж 东") == ("é Ж 东" if has_font else r"é Ж \u4e1c")


@pytest.mark.parametrize("width", [90, 1000])
def test_clip_labels_of_different_names_differ(has_font, width):
    first, second = (primitives.render_label(name, 15, "#000000", True, width) for name in NAMES)
    assert first.width <= width
    assert bytes(first.get_buffer()) != bytes(second.get_buffer())


@pytest.mark.parametrize("file_format", ["png", "pdf"])
def test_tick_labels_of_different_names_differ(has_font, file_format):
    def draw_figure(name):
        with apply_figure_style():
            (figure := Figure(figsize=(2, 1))).add_subplot().set_xticks(
                [0], [truncate_label(name, 12)]
            )
        save_figure(figure, file := io.BytesIO(), file_format)
        return file.getvalue()

    assert draw_figure(NAMES[0]) != draw_figure(NAMES[1])


@given(st.text(), st.integers(6, 40))
def test_label_is_within_max_length(text, max_length):
    assert len(fonts.format_label(text, max_length)) <= max_length
