"""The top view of a crowd in a video frame."""

from collections.abc import Sequence

import numpy as np

from crowdsafe.rendering import layout, style
from crowdsafe.rendering.primitives import draw_disc, draw_polyline, pygame, render_label
from crowdsafe.scenario.schema.robot import SensingConfig
from crowdsafe.sim.sensors.pipeline import compute_beam_angles
from crowdsafe.trajectory.trajectory import ROBOT, CrowdTrajectory

PEDESTRIAN_TRAIL_SECONDS, ROBOT_TRAIL_SECONDS = 2.0, 120.0
_WALL_SUPERSAMPLING = 3


def _compute_ray_ends(origin: np.ndarray, angles: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return origin + (np.array([np.cos(angles), np.sin(angles)]) * lengths).T


class CrowdRenderer:
    """Draws trajectories of one scenario in a common viewport.

    Args:
        trajectories: The first supplies the scenario.
        size: The side of the square view, in pixels.
        fit: Whether the viewport also encloses every position in `trajectories`.
    """

    def __init__(self, trajectories: Sequence[CrowdTrajectory], size: int, fit: bool) -> None:
        self._scenario = trajectories[0].scenario
        self._size, self._line_width = size, max(size / 400, 1)
        self._center, extent = layout.compute_viewport(self._scenario, trajectories if fit else ())
        self._scale = size / float(extent.max())  # Pixels per metre.
        self._floor = self._render_floor(float(extent.max()))
        self._has_ideal_sensing = self._scenario.sensing == SensingConfig()

    def draw(
        self, surface: pygame.Surface, trajectory: CrowdTrajectory, time: float, color: str
    ) -> None:
        """Draw `trajectory` at `time` seconds on `surface`, with the robot in `color`."""
        line_width, step = self._line_width, trajectory.find_occupancy_step(time)
        paths = trajectory.compute_paths(time - PEDESTRIAN_TRAIL_SECONDS, time)
        positions, radii, trails = paths[-1], trajectory.radii[step], self._to_pixels(paths)
        centers, pixel_radii = trails[-1].tolist(), np.maximum(radii * self._scale, 2).tolist()
        pedestrians, has_ended = np.flatnonzero(radii[:ROBOT]), time >= trajectory.end_time
        collided = trajectory.collided_pedestrian if has_ended else None

        surface.blit(self._floor)
        goal = self._to_pixels(trajectory.goals[trajectory.find_latest_step(time), ROBOT])
        if np.isfinite(goal).all():  # A log may have no goal.
            radius, edge_width = max(pixel_radii[ROBOT], 6), 1.5 * line_width
            draw_disc(surface, goal, radius, style.BACKGROUND_COLOR, style.TEXT_COLOR, edge_width)
            draw_disc(surface, goal, radius / 2.5, style.TEXT_COLOR)

        personal_space = self._scenario.metrics.personal_space
        gaps = np.hypot(*(positions - positions[ROBOT]).T) - radii - radii[ROBOT]
        for index in pedestrians:
            is_close = gaps[index] < personal_space
            fill, opacity = (style.WARNING_COLOR, 0.35) if is_close else (style.TRAIL_COLOR, 0.13)
            radius = min(pixel_radii[index] + personal_space * self._scale, self._size)
            draw_disc(surface, centers[index], radius, fill, opacity=opacity)

        for index in pedestrians:
            draw_polyline(surface, trails[:, index], style.TRAIL_COLOR)
        robot_path = trajectory.compute_paths(time - ROBOT_TRAIL_SECONDS, time)[:, ROBOT]
        draw_polyline(surface, self._to_pixels(robot_path), color, 2 * line_width)

        for index in pedestrians:
            is_sensed = trajectory.is_sensed[step, index]
            fill = style.PEDESTRIAN_COLOR if is_sensed else style.BACKGROUND_COLOR
            edge = style.COLLISION_COLOR if index == collided else style.PEDESTRIAN_EDGE_COLOR
            edge_width = 3 * line_width if index == collided else line_width
            draw_disc(surface, centers[index], pixel_radii[index], fill, edge, edge_width)

        if not self._has_ideal_sensing:
            heading = trajectory.interpolate_robot_heading(time)
            self._draw_sensor_range(surface, positions[ROBOT], heading)
            self._draw_lidar_hits(surface, trajectory, trajectory.find_latest_step(time))
        radius = max(pixel_radii[ROBOT], 4)
        draw_disc(surface, centers[ROBOT], radius, color, style.TEXT_COLOR, line_width)
        self._draw_headings(surface, trajectory, time, positions)
        if has_ended and trajectory.contact_time is not None:
            bodies = [ROBOT, ROBOT if collided is None else collided]
            self._draw_contact(surface, trails[-1, bodies], np.take(pixel_radii, bodies))

    def _to_pixels(self, points: np.ndarray) -> np.ndarray:
        return (points - self._center) * (self._scale, -self._scale) + self._size / 2

    def _render_floor(self, view_width: float) -> pygame.Surface:
        """Return the static background: grid, walls and scale bar. `view_width` is in metres."""
        floor, size = pygame.Surface((self._size,) * 2, depth=32), self._size
        floor.fill(style.BACKGROUND_COLOR)
        spacing = layout.choose_tick_spacing(view_width / 5)
        ticks = np.arange(-8, 9)[:, None] + np.round(self._center / spacing)
        for x, y in self._to_pixels(ticks * spacing).astype(int).tolist():
            pygame.draw.line(floor, style.FLOOR_COLOR, (x, 0), (x, size))
            pygame.draw.line(floor, style.FLOOR_COLOR, (0, y), (size, y))
        if polygons := layout.compute_obstacle_polygons(self._scenario, self._center, view_width):
            floor.blit(self._render_walls(polygons))
        margin = round(10 * self._line_width)
        bar = floor.fill(style.MUTED_COLOR, (margin, size - margin, spacing * self._scale, 2))
        label = render_label(f"{spacing:g} m", round(11 * self._line_width), style.MUTED_COLOR)
        floor.blit(label, label.get_rect(bottomleft=(margin, bar.top - 2)))
        return floor

    def _render_walls(self, polygons: list[list[np.ndarray]]) -> pygame.Surface:
        """Return a transparent layer with `polygons`, supersampled to antialias their edges."""
        transparent = (*pygame.Color(style.WALL_COLOR)[:3], 0)
        line_width = round(_WALL_SUPERSAMPLING * self._line_width)
        layer = pygame.Surface((self._size * _WALL_SUPERSAMPLING,) * 2, pygame.SRCALPHA)
        layer.fill(transparent)
        for rings in polygons:
            for index, ring in enumerate(rings):
                vertices = (self._to_pixels(ring) * _WALL_SUPERSAMPLING).tolist()
                pygame.draw.polygon(layer, transparent if index else style.OBSTACLE_COLOR, vertices)
                pygame.draw.lines(layer, style.WALL_COLOR, True, vertices, line_width)
        return pygame.transform.smoothscale(layer, (self._size,) * 2)

    def _draw_sensor_range(
        self, surface: pygame.Surface, origin: np.ndarray, heading: float
    ) -> None:
        sensing = self._scenario.sensing
        if sensing.range or sensing.field_of_view < 360:
            radius = (sensing.range or 2 * self._size / self._scale) + self._scenario.robot.radius
            angles = heading + np.radians(sensing.field_of_view) * np.linspace(-0.5, 0.5, 60)
            arc = _compute_ray_ends(origin, angles, np.array(radius))
            outline = arc if sensing.field_of_view == 360 else np.vstack([origin, arc, origin])
            draw_polyline(surface, self._to_pixels(outline), style.AGENT_COLORS[4])

    def _draw_lidar_hits(
        self, surface: pygame.Surface, trajectory: CrowdTrajectory, step: int
    ) -> None:
        lidar, ranges = self._scenario.sensing.lidar, trajectory.lidar_ranges[step]
        angles = trajectory.headings[step, ROBOT] + compute_beam_angles(lidar)
        ends = _compute_ray_ends(trajectory.positions[step, ROBOT], angles, ranges)
        for point in self._to_pixels(ends[ranges < lidar.range]).tolist():
            draw_disc(surface, point, 1.5 * self._line_width, style.LIDAR_COLOR)

    def _draw_headings(
        self,
        surface: pygame.Surface,
        trajectory: CrowdTrajectory,
        time: float,
        positions: np.ndarray,
    ) -> None:
        """Draw a dot at the front of each body. It moves toward the center below 0.2 m/s."""
        time_step = trajectory.time_step
        radii = trajectory.radii[trajectory.find_occupancy_step(time)]
        paths = trajectory.compute_paths(time - time_step / 2, time + time_step / 2)
        displacements = paths[-1] - paths[0]
        directions = displacements / np.hypot(*displacements.T).clip(0.2 * time_step)[:, None]
        if self._scenario.robot.drive == "differential":
            heading = trajectory.interpolate_robot_heading(time)
            directions[ROBOT] = np.cos(heading), np.sin(heading)
        dots = self._to_pixels(positions + 0.55 * directions * radii[:, None]).tolist()
        for index in np.flatnonzero(radii * self._scale >= 4):
            color = style.BACKGROUND_COLOR if index == len(radii) - 1 else style.TEXT_COLOR
            draw_disc(surface, dots[index], radii[index] * self._scale * 0.22, color)

    def _draw_contact(
        self, surface: pygame.Surface, centers: np.ndarray, radii: np.ndarray
    ) -> None:
        """Circle the point where two discs touch. `centers`, (2, 2), and `radii` are in pixels."""
        contact = centers[0] + radii[0] / radii.sum() * (centers[1] - centers[0])
        radius, color = max(2.6 * radii.max(), 14), style.COLLISION_COLOR
        draw_disc(surface, contact, radius, color, color, 2 * self._line_width, opacity=0.1)
