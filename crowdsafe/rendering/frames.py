"""Video frames that show trajectories in adjacent panels, at a common time."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from crowdsafe.rendering import style
from crowdsafe.rendering.crowd import CrowdRenderer
from crowdsafe.rendering.layout import compute_panel_grid
from crowdsafe.rendering.mujoco_body import MujocoRenderer
from crowdsafe.rendering.primitives import draw_disc, pygame, render_label
from crowdsafe.sim.types import COLLISION, FALL, OUTCOME_NAMES, SUCCESS
from crowdsafe.trajectory.trajectory import (
    CrowdTrajectory,
    ImageTrajectory,
    MujocoTrajectory,
    Trajectory,
)

FINAL_FRAME_SECONDS = 1.5  # How long a clip holds its last frame.
_BADGE_COLORS = dict.fromkeys((COLLISION, FALL), style.COLLISION_COLOR) | {
    SUCCESS: style.SUCCESS_COLOR
}


class SceneRenderer[T: Trajectory](Protocol):
    """Draws one type of trajectory. It is constructed from `(trajectories, size, fit)`."""

    def draw(self, surface: pygame.Surface, trajectory: T, time: float, color: str) -> None:
        """Fill `surface` with `trajectory` at `time` seconds, with the agent in `color`."""


class ImageRenderer:
    """Draws the images that a task rendered itself."""

    def draw(
        self, surface: pygame.Surface, trajectory: ImageTrajectory, time: float, color: str
    ) -> None:
        """Scale the image of `trajectory` that is nearest to `time` seconds to fit `surface`."""
        before, _, fraction = trajectory.locate_step(time)
        image = pygame.image.load(io.BytesIO(trajectory.images[before + round(fraction)]))
        rect = image.get_rect().fit(surface.get_rect())
        surface.fill(style.BACKGROUND_COLOR)
        surface.blit(pygame.transform.smoothscale(image, rect.size), rect)


_SCENE_RENDERERS: dict[type[Trajectory], Callable[..., SceneRenderer[Any]]] = {
    CrowdTrajectory: CrowdRenderer,
    MujocoTrajectory: MujocoRenderer,
    ImageTrajectory: lambda *_: ImageRenderer(),
}


class FrameRenderer:
    """Draws a panel for each trajectory on `surface`, which is reused for every frame.

    Args:
        trajectories: Of one type and one scenario.
        size: The side of each panel's square view, in pixels. A header is added above it.
        first_color_index: The first panel's index in the agents' palette.
        fit: Whether a fixed viewport encloses `trajectories` as well as the scenario.
    """

    def __init__(
        self,
        trajectories: Sequence[Trajectory],
        size: int,
        first_color_index: int = 0,
        fit: bool = True,
    ) -> None:
        self._scene = _SCENE_RENDERERS[type(trajectories[0])](trajectories, size, fit)
        self._first_color_index, self._size = first_color_index, size
        self._header_height = 16 * max(round(size / 150), 3)
        column_count, row_count = compute_panel_grid(len(trajectories))
        height = size + self._header_height
        self.surface = pygame.Surface((column_count * size, row_count * height), depth=32)
        self.surface.fill(style.BACKGROUND_COLOR)
        self._panels = [
            self.surface.subsurface((column * size, row * height, size, height))
            for row, column in np.ndindex(row_count, column_count)
        ]

    def draw(self, panel_index: int, trajectory: Trajectory, time: float) -> pygame.Surface:
        """Draw `trajectory` at `time` seconds in panel `panel_index`, and return `surface`."""
        panel, time = self._panels[panel_index], min(time, trajectory.end_time)
        color = style.get_agent_color(self._first_color_index + panel_index)
        view = panel.subsurface((0, self._header_height, self._size, self._size))
        self._scene.draw(view, trajectory, time, color)
        self._annotate_panel(panel, trajectory, time, color)
        return self.surface

    def render_frames(
        self, trajectories: Sequence[Trajectory], fps: int, speed: float
    ) -> Iterator[pygame.Surface]:
        """Yield `surface` for each frame of `trajectories`, at `fps` and `speed` × real time."""
        start_time = min(trajectory.start_time for trajectory in trajectories)
        duration = max(trajectory.end_time for trajectory in trajectories) - start_time
        frame_count = math.ceil(duration / speed * fps - 1e-9) + round(FINAL_FRAME_SECONDS * fps)
        for frame in range(frame_count):
            for index, trajectory in enumerate(trajectories):
                is_final = start_time + (frame - 1) * speed / fps >= trajectory.end_time
                if not is_final:
                    self.draw(index, trajectory, start_time + frame * speed / fps)
            yield self.surface

    def _annotate_panel(
        self, panel: pygame.Surface, trajectory: Trajectory, time: float, color: str
    ) -> None:
        unit, size = self._header_height / 48, self._size
        margin, large_font, small_font = round(10 * unit), round(15 * unit), round(12 * unit)
        panel.fill(style.HEADER_COLOR, (0, 0, size, self._header_height))
        pygame.draw.rect(panel, style.BORDER_COLOR, panel.get_rect(), 1)
        draw_disc(panel, (margin + 6 * unit, 15 * unit), 6 * unit, color)
        max_width = round(size - 135 * unit)
        label = render_label(trajectory.name, large_font, style.TEXT_COLOR, True, max_width)
        panel.blit(label, (margin + 18 * unit, 6 * unit))

        total = trajectory.get_return(time)
        status = f"{time:.1f} s"
        if not np.isnan(total):
            status += f"  ·  return {total:z.{2 if abs(total) < 100 else 0}f}"
        panel.blit(render_label(status, small_font, style.MUTED_COLOR), (margin, 28 * unit))

        source = f"{trajectory.scenario.name} · episode {trajectory.episode}"
        source = f"episode {trajectory.episode}" if len(source) > 34 else source
        label = render_label(source, round(10 * unit), style.MUTED_COLOR)
        panel.blit(label, label.get_rect(bottomright=(size - margin, panel.height - margin // 2)))

        if time >= trajectory.end_time and (outcome := OUTCOME_NAMES.get(trajectory.outcome)):
            label = render_label(outcome, small_font, style.BACKGROUND_COLOR, True)
            rect = label.get_rect(midright=(size - 2 * margin, self._header_height // 2))
            badge_color = _BADGE_COLORS.get(trajectory.outcome, style.MUTED_COLOR)
            panel.fill(badge_color, rect.inflate(2 * margin, margin))
            panel.blit(label, rect)


def to_rgb_array(surface: pygame.Surface) -> np.ndarray:
    """Return a copy of `surface` as uint8, shape (height, width, 3)."""
    pixels = np.frombuffer(bytearray(pygame.image.tobytes(surface, "RGB")), np.uint8)
    return pixels.reshape(surface.height, surface.width, 3)


def encode_png(surface: pygame.Surface) -> bytes:
    """Return `surface` as the bytes of a PNG file."""
    pygame.image.save(surface, file := io.BytesIO(), "png")
    return file.getvalue()
