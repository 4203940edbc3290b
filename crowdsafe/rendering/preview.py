"""A figure of a scenario's initial state: walls, regions, pedestrians and the robot's route."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Polygon

from crowdsafe.rendering import style
from crowdsafe.rendering.figures import apply_figure_style, truncate_label
from crowdsafe.rendering.layout import compute_viewport
from crowdsafe.rendering.still import draw_floor_axes
from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.navigation.map_builder import compute_robot_path
from crowdsafe.sim.simulator import Simulator
from crowdsafe.trajectory.trajectory import ROBOT, capture_crowd_snapshots


@apply_figure_style()
def plot_scenario(
    scenario: CrowdScenario, seed: int = 0, episode: int = 0, width: float = 6
) -> Figure:
    """Return a figure, `width` inches wide, of the start of test episode `episode` under `seed`."""
    simulator = Simulator(scenario, 1, seed)
    observation = simulator.reset(np.arange(1), [episode])
    bodies = capture_crowd_snapshots(simulator, observation, 1)[0].state.arrays
    positions, radii = bodies["positions"], bodies["radii"]
    # Pedestrians may start at rest, so take their directions from the first step.
    simulator.step(np.zeros((1, 2), np.float32))
    velocities = simulator.bodies["velocity"][0, ..., 0]

    view_width, view_height = compute_viewport(scenario)[1]
    aspect_ratio = np.clip(view_height / view_width, 0.35, 1)
    figure = Figure(figsize=(width, 0.9 + 0.87 * width * aspect_ratio))
    axes = figure.add_subplot(title=truncate_label(scenario.name, 50))
    observed_endpoints = [observation["robot"][0, :2], observation["destination"][0]]
    start, goal = np.add(observed_endpoints, scenario.origin)
    draw_floor_axes(axes, scenario, endpoints=(start, goal))
    if scenario.floor.has_geometry:
        _draw_regions(axes, scenario)
    for index in np.flatnonzero(radii[:ROBOT]):
        _draw_pedestrian(axes, positions[index], radii[index], velocities[index])
    straight_route = [complex(*start), complex(*goal)]
    route = np.array(compute_robot_path(scenario) if scenario.has_walls else straight_route)
    color = style.get_agent_color(0)
    axes.plot(route.real, route.imag, "--", color=color, linewidth=1.2)
    axes.add_patch(Circle(start, scenario.robot.radius, fc=color, ec=style.TEXT_COLOR, zorder=4))
    return figure


def _draw_pedestrian(axes: Axes, position: np.ndarray, radius: float, velocity: np.ndarray) -> None:
    fill, edge = style.PEDESTRIAN_COLOR, style.PEDESTRIAN_EDGE_COLOR
    axes.add_patch(Circle(tuple(position), radius, fc=fill, ec=edge, lw=0.6, zorder=3))
    tip = position + velocity / max(np.hypot(*velocity), 1e-3) * radius * 2
    axes.plot(*np.column_stack([position, tip]), color=style.TEXT_COLOR, linewidth=0.7, zorder=3)


def _draw_regions(axes: Axes, scenario: CrowdScenario) -> None:
    import shapely

    from crowdsafe.scenario.floor_plan import load_floor_plan

    floor_plan = load_floor_plan(scenario.floor, scenario.name)
    for name, region in floor_plan.regions.items():
        for part in shapely.get_parts(region):
            vertices = shapely.get_coordinates(part.exterior)
            axes.add_patch(Polygon(vertices, color=style.AGENT_COLORS[2], alpha=0.15, lw=0))
        left, bottom, right, top = region.bounds
        x, y = (left + right) / 2, (bottom + top) / 2
        rotation = 90 if top - bottom > 1.5 * (right - left) else 0
        label = truncate_label(floor_plan.region_labels[name])
        axes.text(x, y, label, ha="center", va="center", size=8, rotation=rotation, zorder=5)
