"""Shapes and text on a pygame surface, with subpixel positions. All lengths are in pixels."""

import functools
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from crowdsafe.rendering.fonts import find_fallback_fonts, format_label, get_bundled_font

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame as pygame

_SUBPIXELS = 4  # Positions per pixel. pygame's circles snap to integer positions, which jitters.


@functools.lru_cache(maxsize=4096)
def _render_disc(
    radius: float, offset: tuple[int, int], color: str, edge: str, edge_width: float, opacity: float
) -> pygame.Surface:
    """Return a sprite of a disc whose center is shifted by `offset` subpixels."""
    half_size = int(radius) + 2
    grid = np.arange(-half_size, half_size + 1, dtype=np.float32) + 0.5
    distances = np.hypot(grid - offset[0] / _SUBPIXELS, (grid - offset[1] / _SUBPIXELS)[:, None])
    fill_coverage = (radius - edge_width - distances + 0.5).clip(0, 1)
    edge_coverage = (radius - distances + 0.5).clip(0, 1) - fill_coverage
    alpha = edge_coverage + fill_coverage * opacity
    edge_weight = (edge_coverage / np.maximum(alpha, 1e-6))[..., None]
    rgb = edge_weight * pygame.Color(edge)[:3] + (1 - edge_weight) * pygame.Color(color)[:3]
    pixels = np.dstack([rgb[..., ::-1], 255 * alpha]).round().astype(np.uint8)
    return pygame.image.frombytes(pixels.tobytes(), alpha.shape, "BGRA")


def draw_disc(
    surface: pygame.Surface,
    center: Iterable[float],
    radius: float,
    color: str,
    edge: str | None = None,
    edge_width: float = 0,
    opacity: float = 1,
) -> None:
    """Draw an antialiased disc on `surface`.

    Args:
        surface: The target.
        center: x and y.
        radius: The outer radius, including the edge.
        color: The fill color.
        edge: The color of the edge, which is opaque. By default, `color`.
        edge_width: The width of the edge.
        opacity: The opacity of the fill, from 0 to 1.
    """
    (x, dx), (y, dy) = (divmod(round(value * _SUBPIXELS), _SUBPIXELS) for value in center)
    sprite = _render_disc(
        round(radius * 4) / 4, (dx, dy), color, edge or color, edge_width, opacity
    )
    surface.blit(sprite, (x - sprite.width // 2, y - sprite.width // 2))


def draw_polyline(
    surface: pygame.Surface, points: np.ndarray, color: str, width: float = 1
) -> None:
    """Draw an antialiased line of `width` through `points`, shape (n, 2), on `surface`."""
    points = points - 0.5  # pygame puts integer coordinates at the centers of pixels.
    if width <= 1:
        pygame.draw.aalines(surface, color, False, points.tolist())
        return
    # `aalines` has no width, so draw parallel lines.
    tangents = np.gradient(points, axis=0)
    normals = tangents[:, ::-1] * (1, -1) / np.maximum(np.hypot(*tangents.T), 1e-6)[:, None]
    for offset in np.linspace(1 - width, width - 1, int(2 * width) - 1) / 2:
        pygame.draw.aalines(surface, color, False, (points + offset * normals).tolist())


def draw_capsule(surface: pygame.Surface, ends: np.ndarray, radius: float, color: str) -> None:
    """Draw a capsule of `radius` between `ends`, shape (2, 2), on `surface`. It is aliased."""
    axis = ends[1] - ends[0]
    normal = axis[::-1] * (1, -1) * radius / max(np.hypot(*axis), 1e-9)
    pygame.draw.polygon(surface, color, np.vstack([ends + normal, ends[::-1] - normal]).tolist())
    for end in ends.tolist():
        pygame.draw.circle(surface, color, end, radius)


@functools.lru_cache(maxsize=16)
def _load_font(path: Path | None, size: int, bold: bool) -> pygame.font.Font:
    pygame.font.init()
    return pygame.font.Font(path or get_bundled_font(bold), size)


def _split_by_font(text: str, size: int, bold: bool) -> list[tuple[pygame.font.Font, str]]:
    runs = itertools.groupby(text, find_fallback_fonts(text, bold).get)
    return [(_load_font(path, size, bold), "".join(characters)) for path, characters in runs]


@functools.lru_cache(maxsize=256)
def render_label(
    text: str, size: int, color: str, bold: bool = False, max_width: int = 10_000
) -> pygame.Surface:
    """Return `text` as one line in font `size`, truncated at its start to fit `max_width`."""
    text = " ".join(text.split()) or " "
    for max_length in range(len(format_label(text, 200, bold)), 0, -1):
        runs = _split_by_font(format_label(text, max_length, bold), size, bold)
        if sum(font.size(run)[0] for font, run in runs) <= max_width:
            break
    images = [font.render(run, True, color) for font, run in runs]
    baseline = _load_font(None, size, bold).get_ascent()
    tops = [baseline - font.get_ascent() for font, _ in runs]
    height = max(top + image.height for top, image in zip(tops, images, strict=True))
    surface = pygame.Surface((sum(image.width for image in images), height), pygame.SRCALPHA)
    left = 0
    for top, image in zip(tops, images, strict=True):
        surface.blit(image, (left, top))
        left += image.width
    return surface
