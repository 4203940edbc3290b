"""Measure wall intrusions, stuck pedestrians, and walking speed against density.

Fills in docs/places.md.
"""

import numpy as np
import shapely
from matplotlib.figure import Figure
from study import write_figure, write_table

import crowdsafe
from crowdsafe.evaluation.crowd_task import CrowdTask
from crowdsafe.evaluation.rollout import run_episodes
from crowdsafe.policies.loading import load_policy
from crowdsafe.rendering.figures import apply_figure_style
from crowdsafe.report.plots import get_line_style
from crowdsafe.scenario.catalog import load_suite_members
from crowdsafe.scenario.floor_plan import load_floor_plan
from crowdsafe.sim.simulator import Simulator
from crowdsafe.sim.types import RUNNING, to_world_major

EPISODES, SCORED_EPISODES = 15_000, 2000  # of each of the seven scenarios
# Weidmann's walkers have a mean free speed of 1.34 m/s, and jam at 5.4 to a square metre.
PEDESTRIAN_OVERRIDES = {"speed": [0.9, 1.78], "radius": 0.2, "clearance": 0, "robot_clearance": 0}


def build_suite_row(name: str) -> list[str]:
    """Check each pedestrian against the walls at every step, which is too short to cross one."""
    scenario = crowdsafe.load_scenario(name)
    task, radius = CrowdTask(scenario, 2048, 0), scenario.crowd.radius[0]
    configuration_space, intrusions = (
        load_floor_plan(scenario.floor, name).free_space.buffer(0.01 - radius),
        [0],
    )
    shapely.prepare(configuration_space)

    def count_intrusions() -> None:
        positions, present = (
            to_world_major(task.simulator.bodies[field])[:, :-1]
            for field in ("position", "present")
        )
        intrusions[0] += np.count_nonzero(
            ~shapely.contains_xy(configuration_space, positions[present > 0])
        )

    rows = run_episodes(
        task, load_policy("orca"), "orca", range(EPISODES), on_state=count_intrusions
    )
    result = crowdsafe.evaluate(name, "orca", "mpc", episodes=SCORED_EPISODES)
    rates = [
        100 * result[agent][f"{outcome}_rate"].value
        for agent in ("orca", "mpc")
        for outcome in ("collision", "success")
    ]
    return [
        name,
        intrusions[0],
        f"{100 * rows['stuck_share'].mean():.2f}",
        *(f"{rate:.1f}" for rate in rates),
    ]


def measure_density_and_speed(
    model: str, count: int, is_bidirectional: bool
) -> tuple[float, float]:
    """Return people/m² and speed toward the goal, in the corridor's middle 6 m from 5 to 25 s."""
    flows = [{"start": "west", "goal": "east"}, {"start": "east", "goal": "west"}][
        : 1 + is_bidirectional
    ]
    crowd = PEDESTRIAN_OVERRIDES | {"model": model, "count": count, "flows": flows}
    simulator = Simulator(crowdsafe.load_scenario("corridor", {"crowd": crowd}), 16)
    simulator.reset(np.arange(16), np.arange(16))
    speeds = []
    for step in range(100):
        simulator.episode_states["outcome"] = RUNNING  # the robot is invisible
        simulator.step(np.zeros((16, 2), np.float32))
        x, vx, goal = (
            simulator.bodies[field][0, :-1, 0] for field in ("position", "velocity", "goal")
        )
        if step >= 20:
            speeds += list(
                (vx * np.sign(goal))[(np.abs(x) < 3) & (simulator.bodies["present"][0, :-1] > 0)]
            )
    return len(speeds) / (80 * 16 * 6 * 4), float(np.mean(speeds))


def compute_weidmann_speed(density: np.ndarray) -> np.ndarray:
    return 1.34 * (1 - np.exp(-1.913 * (1 / density - 1 / 5.4)))


@apply_figure_style()
def plot_fundamental_diagram() -> None:
    figure = Figure(figsize=(6, 3.8))
    axes = figure.add_subplot(xlabel="people/m²", ylabel="walking speed (m/s)", ylim=(0, 1.45))
    densities = np.linspace(0.05, 4, 80)
    axes.plot(densities, compute_weidmann_speed(densities), color="black", label="Weidmann (1993)")
    for index, model in enumerate(("orca", "social_force")):
        for is_bidirectional, marker in ((False, "o-"), (True, "s:")):
            points = [
                measure_density_and_speed(model, count, is_bidirectional)
                for count in (8, 30, 60, 100, 140, 190)
            ]
            label = f"{model}, {'both ways' if is_bidirectional else 'one way'}"
            axes.plot(
                *np.transpose(points),
                marker,
                color=get_line_style(index)["color"],
                label=label,
                ms=4,
            )
            print(label, np.round(points, 2).tolist())
    axes.legend()
    write_figure("fundamental-diagram", figure)


if __name__ == "__main__":
    plot_fundamental_diagram()
    header = ["scenario", "people in a wall", "stuck (%)"]
    header += [
        f"{agent} {rate} (%)" for agent in ("orca", "mpc") for rate in ("collisions", "success")
    ]
    write_table("places.md", "suite", header, map(build_suite_row, load_suite_members("suite")))
