"""Deep CPT-RL compared with its published tables. Updates docs/deep-cpt-rl.md."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from study import (
    RUNS_DIRECTORY,
    RecipeVariant,
    format_seed_interval,
    train_agents,
    write_figure,
    write_table,
)

import crowdsafe
from crowdsafe.assess.comparison import Comparison
from crowdsafe.rendering.figures import apply_figure_style
from crowdsafe.report.plots import draw_histogram, draw_return_cdf
from crowdsafe.report.tables import build_score_table
from crowdsafe.stats.risk_measures import CPT, CVaR, Mean

PAGE, OUTPUT_DIRECTORY = "deep-cpt-rl.md", RUNS_DIRECTORY / "deep-cpt-rl"
SCENARIO = "deep-cpt-rl"
COLUMNS = "return_mean", "return_median", "return_q01", "progress", "time", "velocity"
PUBLISHED = {
    "10": {
        "CVaR": "0.262 0.260 -0.029 4.35 8.61 0.617",
        "AVG": "0.418 0.414 -0.172 6.23 10.26 0.661",
        "CPT": "0.432 0.461 -0.085 6.63 11.52 0.631",
    },
    "[11,15]": {
        "CVaR": "0.239 0.232 -0.020 3.81 7.14 0.621",
        "AVG": "0.358 0.320 -0.066 5.39 9.07 0.640",
        "CPT": "0.375 0.360 -0.123 5.86 10.55 0.605",
    },
}
# The budgets take about the same time. Both methods get the scenario's unshaped reward.
METHODS = {
    "SPSA": {"algorithm": "spsa", "steps": 4_000_000},
    "PG": {"steps": 1_000_000, "update.learning_rate": 5e-4, "reward.collision": 0},
}
# Stage 1's steps, the seeds, the methods, and a CPT reference near stage 1's median return.
STAGES = {"trained": (3_000_000, 3, ["SPSA"], 0.57), "short": (400_000, 4, ["SPSA", "PG"], 0.5)}


def build_objectives(median: float) -> dict[str, tuple[dict[str, object], object]]:
    return {
        "mean": ({"objective": "mean"}, Mean()),
        "CVaR": ({"objective": "cvar"}, CVaR(0.25)),
        "CPT": ({"objective": "cpt"}, CPT()),
        f"CPT at {median}": ({"objective": "cpt", "metrics.cpt_reference": median}, CPT(median)),
    }


def iter_jobs(stage: str) -> Iterator[tuple[str, Path, RecipeVariant]]:
    steps, seeds, methods, median = STAGES[stage]
    for seed in range(seeds):
        common_overrides = {"scenario": SCENARIO, "seed": seed}
        common_overrides |= {"validation.times": 2, "metrics.episodes": 100}
        stage_1_directory = OUTPUT_DIRECTORY / stage / "stage-1" / f"seed-{seed}"
        yield "stage 1", stage_1_directory, ("ppo", common_overrides | {"steps": steps})
        for method in methods:
            for name, (objective_overrides, _) in build_objectives(median).items():
                directory = (
                    OUTPUT_DIRECTORY / stage / f"{method}-{name}".replace(" ", "-") / f"seed-{seed}"
                )
                overrides = (
                    common_overrides
                    | METHODS[method]
                    | objective_overrides
                    | {"start_from": str(stage_1_directory)}
                )
                yield f"{method}, {name}", directory, ("ppo", overrides)


def write_published_comparison(people: str, result: crowdsafe.Evaluation) -> None:
    table = build_score_table(result.grid).select_metrics(("collision_rate", *COLUMNS))
    rows = [
        [f"published {name}", "not given", *row.split()] for name, row in PUBLISHED[people].items()
    ]
    write_table(PAGE, f"people {people}", table.header, rows + table.format_rows())


def write_gain_table(stage: str, comparison: Comparison, agents: dict[str, list[Path]]) -> None:
    """Each seed's fine-tuned agents share a first stage, so differences are paired by seed."""
    runs = {score.name: score.runs for score in comparison.scores}

    def compute_seed_values(name: str, measure: object) -> np.ndarray:
        return np.array([measure(run.results["return"]) for run in runs[name]])

    rows = []
    for name in list(agents)[1:]:
        method, objective = name.split(", ")
        measure = build_objectives(STAGES[stage][3])[objective][1]
        agent_values, baselines = (
            compute_seed_values(name, measure),
            ["stage 1", f"{method}, mean", f"SPSA, {objective}"],
        )
        changes = [
            ""
            if baseline == name
            else format_seed_interval(agent_values - compute_seed_values(baseline, measure), "+.4f")
            for baseline in baselines
        ]
        rows.append([name, *changes[: 1 + len(STAGES[stage][2])]])
    header = ["agent", "over stage 1", "over the mean's agent", "over SPSA"]
    write_table(PAGE, f"gains {stage}", header[: len(rows[0])], rows)


@apply_figure_style()
def plot_distributions(stage: str, comparison: Comparison) -> None:
    figure = Figure(figsize=(8.5, 3.5))
    left, right = figure.subplots(1, 2)
    draw_histogram(left, comparison, "return", "return")
    lines = draw_return_cdf(right, comparison)
    figure.legend(
        lines, [score.name for score in comparison.scores], loc="outside upper left", ncols=5
    )
    write_figure(f"deep-cpt-rl-{stage}", figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    workers, all_jobs = (
        parser.parse_args().workers,
        [job for item in STAGES for job in iter_jobs(item)],
    )
    for is_stage_1 in (True, False):
        train_agents(
            {
                directory: job
                for name, directory, job in all_jobs
                if (name == "stage 1") == is_stage_1
            },
            workers,
        )
    for stage in STAGES:
        agents: dict[str, list[Path]] = {}
        for name, directory, _ in iter_jobs(stage):
            agents.setdefault(name, []).append(directory)
        result = crowdsafe.evaluate(SCENARIO, agents, workers=workers)
        if stage == "trained":
            write_published_comparison("10", result)
            dense_result = crowdsafe.evaluate(
                SCENARIO, agents, set="crowd.count=[11,15]", workers=workers
            )
            write_published_comparison("[11,15]", dense_result)
        else:
            metric_names = (
                "collision_rate",
                "timeout_rate",
                "return_mean",
                "return_q01",
                "return_cvar",
            )
            table = build_score_table(result.grid).select_metrics(metric_names)
            write_table(PAGE, "short", table.header, table.format_rows())
        comparison = result.grid.first
        write_gain_table(stage, comparison, agents)
        plotted_runs = [
            item.runs
            for item in comparison.scores
            if item.name.startswith(("stage", STAGES[stage][2][-1]))
        ]
        plot_distributions(stage, Comparison(comparison.scenario, 0, plotted_runs))
