"""Stills: Matplotlib figures that show entire episodes."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle, PathPatch
from matplotlib.path import Path

from crowdsafe.errors import InputError
from crowdsafe.rendering import layout, style
from crowdsafe.rendering.figures import apply_figure_style, truncate_label
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.types import OUTCOME_NAMES
from crowdsafe.trajectory.trajectory import ROBOT, CrowdTrajectory, MujocoTrajectory, Trajectory

_MAX_TOTAL_TRAIL_SECONDS = 250  # Summed over pedestrians. Longer trails are illegible.
_POSE_COUNT = 8


@apply_figure_style()
def plot_trajectories(trajectories: Sequence[Trajectory]) -> Figure:
    """Return a figure with a panel for each of `trajectories`, which share a type and a scenario.

    Raises:
        InputError: If that type of trajectory has no still.
    """
    if plot_still := _STILL_PLOTTERS.get(type(trajectories[0])):
        return plot_still(trajectories)
    name = trajectories[0].scenario.name
    raise InputError(f"{name}: has no still image format. Use .mp4 or .gif for --out.")


def set_coordinate_ticks(axes: Axes) -> None:
    """Label the ticks of `axes` with whole coordinates, and use few if they are as long as UTM."""
    axes.ticklabel_format(style="plain", useOffset=False)
    if np.abs(axes.get_xlim()).max() >= 10_000:
        axes.locator_params("x", nbins=3)


def draw_floor_axes(
    axes: Axes,
    scenario: CrowdScenario,
    trajectories: Sequence[CrowdTrajectory] = (),
    endpoints: Sequence[np.ndarray] = (),
) -> None:
    """Set `axes` to a top view in metres, and draw the walls and the robot's start and goal.

    Args:
        axes: The target.
        scenario: Supplies the extent and the walls.
        trajectories: The view also encloses these.
        endpoints: The start and the goal. By default the scenario's, unless they are random.
    """
    center, size = layout.compute_viewport(scenario, trajectories)
    size = np.maximum(size, size.max() * (0.35 if scenario.has_walls else 1))
    xlim, ylim = zip(center - size / 2, center + size / 2, strict=True)
    axes.set(xlim=xlim, ylim=ylim, aspect=1, xlabel="x (m)", ylabel="y (m)")
    set_coordinate_ticks(axes)
    for rings in layout.compute_obstacle_polygons(scenario, center, size.max()):
        outline = Path.make_compound_path(*(Path(ring, closed=True) for ring in rings))
        axes.add_patch(PathPatch(outline, fc=style.OBSTACLE_COLOR, ec=style.WALL_COLOR, lw=0.8))
    if not endpoints and not scenario.robot.random_square:
        endpoints = np.array(scenario.robot.start), np.array(scenario.robot.goal)
    for point, marker, marker_size in zip(endpoints, "s*", (4, 10), strict=False):
        axes.plot(*point, marker=marker, markersize=marker_size, color=style.TEXT_COLOR, zorder=2.5)


def _set_title(axes: Axes, trajectory: Trajectory, return_decimals: int) -> None:
    outcome = f"{OUTCOME_NAMES[trajectory.outcome]} at {trajectory.end_time:.1f} s"
    total = f"{trajectory.total_return:z.{return_decimals}f}"
    axes.set_title(f"{truncate_label(trajectory.name)}\n{outcome}, return {total}", size=9)


def _plot_crowd_paths(trajectories: Sequence[CrowdTrajectory]) -> Figure:
    column_count, row_count = layout.compute_panel_grid(len(trajectories))
    figure = Figure(figsize=(3.3 * column_count + 0.3, 3.8 * row_count))
    max_end_time = max(trajectory.end_time for trajectory in trajectories)
    interval = layout.choose_tick_spacing(max_end_time / 4 + 1e-3)
    for index, trajectory in enumerate(trajectories):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        endpoints = trajectory.positions[0, ROBOT], trajectory.goals[0, ROBOT]
        draw_floor_axes(axes, trajectories[0].scenario, trajectories, endpoints)
        marker_times = np.arange(interval, trajectory.end_time - interval / 4, interval)
        _draw_pedestrian_paths(axes, trajectory, marker_times)
        _draw_robot_path(axes, trajectory, marker_times, style.get_agent_color(index))
        _set_title(axes, trajectory, return_decimals=2)
    return figure


def _draw_pedestrian_paths(axes: Axes, trajectory: CrowdTrajectory, times: np.ndarray) -> None:
    """Draw the pedestrians at their final positions, and their trails with a dot at `times`."""
    end_time, last_step = trajectory.end_time, trajectory.find_occupancy_step(trajectory.end_time)
    radii, track_ids = trajectory.radii[last_step], trajectory.track_ids[last_step]
    pedestrians = np.flatnonzero(radii[:ROBOT])
    start_time = end_time - max(_MAX_TOTAL_TRAIL_SECONDS / max(len(pedestrians), 1), 2)
    paths = trajectory.compute_paths(start_time, end_time)
    trails = list(paths[:, pedestrians].swapaxes(0, 1))
    axes.add_collection(LineCollection(trails, colors=style.TRAIL_COLOR, linewidths=0.6))

    discs = [Circle(paths[-1, index], radii[index]) for index in pedestrians]
    fill, edge = style.PEDESTRIAN_COLOR, style.PEDESTRIAN_EDGE_COLOR
    axes.add_collection(PatchCollection(discs, fc=fill, ec=edge, lw=0.5, zorder=2))
    if (index := trajectory.collided_pedestrian) is not None:
        edge = style.COLLISION_COLOR
        axes.add_patch(Circle(paths[-1, index], radii[index], fc=fill, ec=edge, lw=1.8, zorder=5))

    for time in times[times >= start_time]:
        step = trajectory.find_occupancy_step(time)
        is_present = (trajectory.track_ids[step] == track_ids) & (trajectory.radii[step] > 0)
        positions = trajectory.interpolate_positions(time)[pedestrians[is_present[pedestrians]]]
        axes.plot(*positions.T, ".", color=style.TRAIL_COLOR, markersize=2.5, zorder=1.5)


def _draw_robot_path(
    axes: Axes, trajectory: CrowdTrajectory, times: np.ndarray, color: str
) -> None:
    """Draw the robot's path, with its outline at `times`, labeled in seconds where labels fit."""
    path = trajectory.compute_paths(0, trajectory.end_time)[:, ROBOT]
    radius = trajectory.radii[0, ROBOT]
    axes.plot(*path.T, color=color, linewidth=1.6, zorder=3)
    label_width, last_labeled = np.ptp(axes.get_xlim()) / 25, np.full(2, np.inf)
    label_offset = label_width if radius < label_width / 2 else 0  # Beside a small disc.
    for time in times:
        x, y = position = trajectory.interpolate_positions(time)[ROBOT]
        axes.add_patch(Circle((x, y), radius, fc=style.BACKGROUND_COLOR, ec=color, zorder=4))
        if np.hypot(*(position - last_labeled)) > label_width:
            last_labeled, x = position, x + label_offset
            axes.text(x, y, f"{time:g}", size=6.5, ha="center", va="center_baseline", zorder=5)
    axes.add_patch(Circle(path[-1], radius, fc=color, ec=style.TEXT_COLOR, lw=0.6, zorder=6))


def _plot_mujoco_poses(trajectories: Sequence[MujocoTrajectory]) -> Figure:
    """Plot a row of evenly timed poses for each of `trajectories`."""
    figure = Figure(figsize=(7, 1.9 * len(trajectories)))
    projection, _ = layout.choose_projection(trajectories)
    for index, trajectory in enumerate(trajectories):
        axes = figure.add_subplot(len(trajectories), 1, index + 1)
        color = style.get_agent_color(index)
        times = np.linspace(0, trajectory.end_time, _POSE_COUNT)
        poses = np.array([layout.project_limbs(trajectory, time, projection)[0] for time in times])
        # Center each pose, except that a side view keeps the height above the floor.
        poses -= poses.mean((1, 2), keepdims=True) * (1, projection[2, 1] < 1)
        offsets = 1.1 * max(np.ptp(poses, axis=(1, 2)).max(), 0.1) * np.arange(_POSE_COUNT)
        poses[..., 0] += offsets[:, None, None]
        limbs = list(poses.reshape(-1, 2, 2))
        axes.add_collection(LineCollection(limbs, colors=color, lw=3, capstyle="round"))
        axes.set_xticks(offsets, [f"{time:.1f} s" for time in times])
        axes.set(aspect=1, yticks=[])
        axes.spines["left"].set_visible(False)
        axes.autoscale()
        _set_title(axes, trajectory, return_decimals=0)
    return figure


_STILL_PLOTTERS: dict[type[Trajectory], Callable[..., Figure]] = {
    CrowdTrajectory: _plot_crowd_paths,
    MujocoTrajectory: _plot_mujoco_poses,
}
