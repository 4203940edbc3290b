"""A MuJoCo body in a video frame, drawn from capsules so that it needs no OpenGL."""

from collections.abc import Sequence

import numpy as np

from crowdsafe.rendering import style
from crowdsafe.rendering.layout import choose_projection, choose_tick_spacing, project_limbs
from crowdsafe.rendering.primitives import draw_capsule, pygame, render_label
from crowdsafe.trajectory.trajectory import MujocoTrajectory

_SUPERSAMPLING = 2


class MujocoRenderer:
    """Draws a body over a grid in metres, with a camera that follows it.

    Args:
        trajectories: They determine the projection, and the first pose determines the zoom.
        size: The side of the square view, in pixels.
        fit: Has no effect, because the camera moves.
    """

    def __init__(self, trajectories: Sequence[MujocoTrajectory], size: int, fit: bool) -> None:
        self._projection, self._is_side_view = choose_projection(trajectories)
        points = project_limbs(trajectories[0], 0, self._projection)[0].reshape(-1, 2)
        self._view_width = 2.1 * max(np.ptp(points, axis=0).max(), 0.2)  # Metres.
        self._camera_height = points[:, 1].mean() + 0.05 * self._view_width
        self._canvas = pygame.Surface((size * _SUPERSAMPLING,) * 2, depth=32)

    def draw(
        self, surface: pygame.Surface, trajectory: MujocoTrajectory, time: float, color: str
    ) -> None:
        """Draw `trajectory` at `time` seconds on `surface`, with the limbs in `color`."""
        canvas, size = self._canvas, self._canvas.width
        limb_ends, radii = project_limbs(trajectory, time, self._projection)
        center, scale = limb_ends.mean((0, 1)), size / self._view_width
        if self._is_side_view:
            center[1] = self._camera_height

        def to_pixels(points: np.ndarray) -> np.ndarray:
            return (points - center) * (scale, -scale) + size / 2

        canvas.fill(style.BACKGROUND_COLOR)
        floor_top = int(to_pixels(np.zeros(2))[1].clip(0, size)) if self._is_side_view else 0
        canvas.fill(style.FLOOR_COLOR, (0, floor_top, size, size))
        spacing = choose_tick_spacing(self._view_width / 2.5)
        ticks = (np.arange(-4, 5)[:, None] + np.round(center / spacing)) * spacing
        for distance, (x, y) in zip(ticks[:, 0], to_pixels(ticks).tolist(), strict=True):
            row = floor_top if self._is_side_view else y
            pygame.draw.line(canvas, style.PEDESTRIAN_COLOR, (x, floor_top), (x, size), 2)
            pygame.draw.line(canvas, style.PEDESTRIAN_COLOR, (0, row), (size, row), 2)
            label = render_label(f"{distance:zg} m", size // 34, style.MUTED_COLOR)
            canvas.blit(label, (x + 8, size * 0.89))
        for ends, radius in zip(to_pixels(limb_ends), (radii * scale).clip(2), strict=True):
            draw_capsule(canvas, ends, radius + size / 320, style.TEXT_COLOR)
            draw_capsule(canvas, ends, radius, color)
        pygame.transform.smoothscale(canvas, surface.size, surface)
