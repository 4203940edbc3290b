"""Agents from an empty arena to the densest that fits. Fills in docs/density.md."""

import argparse
import itertools

from matplotlib.figure import Figure
from study import RUNS_DIRECTORY, train_agents, write_figure, write_table

import crowdsafe
from crowdsafe.rendering.figures import apply_figure_style
from crowdsafe.report.sweep_plots import draw_curves

AGENTS = "orca", "ppo", "cppo", "spsa-mean", "spsa-cvar", "spsa-cpt"
# The counts to test below the densest, and the range on which one agent trains.
SCENARIOS = {
    "circle-10": ([0, 2, 5, 10, 15, 20], [1, 20]),
    "plaza": ([0, 5, 10, 20, 30, 40, 60], [1, 40]),
}
STEPS, EPISODES = 4_000_000, 3000


def find_max_pedestrian_count(scenario: str, start: int) -> int:
    for count in itertools.count(start):
        try:
            crowdsafe.make_vec(scenario, 1, {"crowd.count": count + 1})
        except crowdsafe.InputError:
            break
    return count


@apply_figure_style()
def plot_sweep(scenario: str, result: crowdsafe.Sweep) -> None:
    figure, grid = Figure(figsize=(10, 3.8)), result.grid
    for axes, name in zip(
        figure.subplots(1, 3), ("collision_rate", "success_rate", "time_to_goal"), strict=True
    ):
        lines = draw_curves(axes, grid, "crowd.count", grid.metrics[name])
    figure.legend(lines, grid.agent_names, loc="outside upper left", ncols=8)
    write_figure(f"density-{scenario}", figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    workers, jobs = parser.parse_args().workers, {}
    for scenario, (_, count_range) in SCENARIOS.items():
        for name, count in (("one", 10), ("range", count_range)):
            overrides = {"scenario": scenario, "steps": STEPS, "crowd.count": count}
            jobs[RUNS_DIRECTORY / "density" / scenario / name] = "ppo", overrides
    train_agents(jobs, workers)
    for scenario, (counts, (min_count, max_count)) in SCENARIOS.items():
        directory = RUNS_DIRECTORY / "density" / scenario
        vary = {"crowd.count": [*counts, find_max_pedestrian_count(scenario, counts[-1])]}
        trained_agents = {
            "trained at 10": directory / "one",
            f"trained at {min_count}–{max_count}": directory / "range",
        }
        result = crowdsafe.sweep(
            scenario, *AGENTS, trained_agents, vary=vary, episodes=EPISODES, workers=workers
        )
        plot_sweep(scenario, result)
        header = [
            "people (per m²)",
            *(
                f"{point.settings['crowd.count']} ({point.density:.2f})"
                for point in result.grid.points
            ),
        ]
        rates = {
            name: zip(result[name]["collision_rate"], result[name]["timeout_rate"], strict=True)
            for name in result.grid.agent_names
        }
        rows = [
            [
                name,
                *(
                    f"{100 * collisions.value:.1f} / {100 * timeouts.value:.1f}"
                    for collisions, timeouts in pairs
                ),
            ]
            for name, pairs in rates.items()
        ]
        write_table("density.md", scenario, header, rows)
