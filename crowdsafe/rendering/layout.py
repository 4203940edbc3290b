"""Geometry that frames and figures share: panels, tick spacing, viewports and projections."""

import math
from collections.abc import Sequence

import numpy as np

from crowdsafe.scenario.extent import compute_extent
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.trajectory.trajectory import CrowdTrajectory, MujocoTrajectory

VIEWPORT_MARGIN = 0.6  # Metres around the outermost body.


def compute_panel_grid(panel_count: int) -> tuple[int, int]:
    """Return the numbers of columns and rows for `panel_count` panels."""
    row_count = 1 if panel_count <= 3 else 2 if panel_count <= 8 else 3
    return math.ceil(panel_count / row_count), row_count


def choose_tick_spacing(max_spacing: float) -> float:
    """Return the largest of 1, 2 and 5 times a power of ten that is at most `max_spacing`."""
    power = 10.0 ** math.floor(math.log10(max_spacing))
    return max(digit for digit in (1, 2, 5) if digit * power <= max_spacing) * power


def compute_viewport(
    scenario: CrowdScenario, trajectories: Sequence[CrowdTrajectory] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Return the center and size, each (2,) in metres, of `scenario` and `trajectories`."""
    points = [*compute_extent(scenario)]
    for trajectory in trajectories:
        positions = trajectory.positions[trajectory.radii > 0]
        points += [positions.min(0), positions.max(0)]
    low, high = np.min(points, 0), np.max(points, 0)
    border = max(scenario.robot.radius, scenario.crowd.max_radius) + VIEWPORT_MARGIN
    return (low + high) / 2, (high - low + 2 * border) * 1.02


def compute_obstacle_polygons(
    scenario: CrowdScenario, center: np.ndarray, half_width: float
) -> list[list[np.ndarray]]:
    """Return the obstacles of `scenario` within `half_width` metres of `center` on each axis.

    Returns:
        The polygons, enclosing ones first. Each is its exterior ring and then its holes, as
        arrays of shape (vertices, 2).
    """
    if not scenario.has_walls:
        return []
    import shapely

    from crowdsafe.scenario.floor_plan import load_floor_plan

    view = shapely.box(*center - half_width, *center + half_width)
    free_space = load_floor_plan(scenario.floor, scenario.name).free_space
    parts = shapely.get_parts(shapely.orient_polygons(view.difference(free_space)))
    polygons = sorted((part for part in parts if part.area), key=lambda part: -part.envelope.area)
    return [list(map(shapely.get_coordinates, shapely.get_rings(polygon))) for polygon in polygons]


def choose_projection(trajectories: Sequence[MujocoTrajectory]) -> tuple[np.ndarray, bool]:
    """Choose a side, top or oblique camera, by the plane in which `trajectories` move.

    Returns:
        A (3, 3) matrix whose columns point right, up and away from the viewer, and whether the
        view is from the side.
    """
    points = [trajectory.limb_ends[:, :, 0].reshape(-1, 3) for trajectory in trajectories]
    _, depth, height = np.ptp(np.concatenate(points), axis=0)
    is_side_view, is_top_view = bool(depth < 0.3 * height), height < min(0.1 * depth, 0.1)
    tilt = 0.0 if is_side_view else np.pi / 2 if is_top_view else 0.6
    cos, sin = np.cos(tilt), np.sin(tilt)
    return np.array([[1, 0, 0], [0, sin, cos], [0, cos, -sin]]).T, is_side_view


def project_limbs(
    trajectory: MujocoTrajectory, time: float, projection: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Project the limbs of `trajectory` at `time` with a matrix from `choose_projection`.

    Returns:
        The ends, shape (limbs, 2, 2), and the radii, shape (limbs,), in metres, farthest first.
    """
    ends, radii = trajectory.interpolate_limb_ends(time) @ projection, trajectory.limb_radii[0]
    order = np.argsort((radii - ends[..., 2].mean(1)).round(1), kind="stable")
    return ends[order, :, :2], radii[order]
