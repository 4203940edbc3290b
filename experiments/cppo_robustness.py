"""Is CPPO more robust than PPO, TRPO and VPG? Trains them all, and fills in docs/robustness.md.

The published budget is `--steps 3000000 --seeds 10 --other-seeds 10`.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats
from study import (
    RUNS_DIRECTORY,
    RecipeVariant,
    estimate_seed_interval,
    format_seed_interval,
    train_agents,
    write_figure,
    write_table,
)

import crowdsafe
from crowdsafe.execution.executor import Job, WorkerPool
from crowdsafe.files import write_text
from crowdsafe.rendering.figures import apply_figure_style
from crowdsafe.report.plots import get_line_style

# Mass scales, and the largest noise and attack. They span the paper's ranges, which omit Ant.
TASKS = {
    "hopper": ([0.3, 0.6, 0.8, 1.2], 0.1, 0.1),
    "walker2d": ([0.3, 0.6, 1.5, 2], 0.4, 0.2),
    "halfcheetah": ([0.5, 0.75, 1.3, 1.6], 0.5, 0.5),
    "swimmer": ([0.7, 0.85, 1.25, 1.55], 0.4, 0.4),
    "ant": ([0.5, 0.75, 1.5, 2], 0.2, 0.1),
}
# Each learner is a shipped recipe with these changes, which cppo_tuning.py chose.
LEARNERS = {
    "ppo": ("ppo", {}),
    "cppo": ("cppo", {}),
    "trpo": ("ppo", {"algorithm": "trpo", "update.max_kl": 0.01}),
    "vpg": ("ppo", {"algorithm": "vpg", "update.learning_rate": 0.01}),
}
NOMINAL, EPISODES = {"observation_noise": 0, "attack": 0, "mass_scale": 1}, 8
type AgentDirectories = dict[tuple[str, str], list[Path]]


def build_jobs(task: str, learner: str, options: argparse.Namespace) -> dict[Path, RecipeVariant]:
    recipe, changes = LEARNERS[learner]
    is_main = learner in ("ppo", "cppo") and task != "ant"
    directory = RUNS_DIRECTORY / f"robustness-{options.steps}" / f"{task}-{learner}"
    common_overrides = {"steps": options.steps, "metrics.episodes": 2}  # its card is not used
    return {
        directory / f"seed-{seed}": (
            f"{task}-{recipe}",
            changes | common_overrides | {"seed": seed},
        )
        for seed in range(options.seeds if is_main else options.other_seeds)
    }


def list_disturbance_levels(task: str) -> dict[str, list[float]]:
    masses, noise, attack = TASKS[task]
    fractions = np.array([0.2, 0.5, 1])
    return dict(
        zip(NOMINAL, (list(noise * fractions), list(attack * fractions), masses), strict=True)
    )


def measure_agent(task: str, directory: Path) -> dict:
    """Return an agent's nominal and disturbed mean returns, cached in its directory."""
    if not (path := directory / "robustness.json").exists():
        nominal = crowdsafe.evaluate(task, {"a": directory}, episodes=2 * EPISODES)
        metrics = {
            "calm": nominal["a"]["return_mean"].value,
            "range": nominal.grid.first.baseline.value_range,
        }
        for key, values in list_disturbance_levels(task).items():
            sweep = crowdsafe.sweep(
                task, {"a": directory}, vary={f"disturb.{key}": values}, episodes=EPISODES
            )
            metrics[key] = [estimate.value for estimate in sweep["a"]["return_mean"]]
        write_text(path, json.dumps(metrics))
    return json.loads(path.read_text())


def collect_measurements(
    directories: AgentDirectories, task: str, learner: str, key: str
) -> np.ndarray:
    return np.array(
        [measure_agent(task, directory)[key] for directory in directories[task, learner]]
    )


def load_training_curves(
    directories: AgentDirectories, task: str, learner: str
) -> tuple[np.ndarray, np.ndarray]:
    logs = [
        pd.read_csv(directory / "log.csv").dropna(subset="return")
        for directory in directories[task, learner]
    ]
    steps = np.linspace(0, logs[0].steps.max(), 60)
    return steps / 1e6, np.array([np.interp(steps, log.steps, log["return"]) for log in logs])


def compute_disturbance_curves(
    directories: AgentDirectories, task: str, learner: str, key: str
) -> tuple[np.ndarray, np.ndarray]:
    x_values = np.array([NOMINAL[key], *list_disturbance_levels(task)[key]])
    returns = np.column_stack(
        [collect_measurements(directories, task, learner, name) for name in ("calm", key)]
    )
    return np.sort(x_values), returns[:, np.argsort(x_values)]


@apply_figure_style()
def plot_curves(name: str, directories: AgentDirectories, rows: dict[str, partial]) -> None:
    figure = Figure(figsize=(12, 0.5 + 2.4 * len(rows)))
    for (label, curves), row in zip(
        rows.items(), figure.subplots(len(rows), 5, squeeze=False), strict=True
    ):
        for task, axes in zip(TASKS, row, strict=True):
            for index, learner in enumerate(LEARNERS):
                x_values, returns = curves(directories, task, learner)
                mean, margin = estimate_seed_interval(returns)
                axes.plot(x_values, mean, label=learner.upper(), **get_line_style(index))
                band = axes.fill_between(x_values, mean - margin, mean + margin, alpha=0.13, lw=0)
                band.set_color(get_line_style(index)["color"])
            heights = np.concatenate([line.get_ydata() for line in axes.lines])
            axes.set(
                title=task, xlabel=label, ylim=(min(heights.min(), 0) * 1.3, heights.max() * 1.2)
            )
        row[0].set_ylabel("mean return")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper left", ncols=4)
    write_figure(f"robustness-{name}", figure)


def write_tables(directories: AgentDirectories) -> None:
    returns, verdicts = [], []
    for task in TASKS:
        disturbed, retained_percent = {}, {}
        for learner in LEARNERS:
            collect = partial(collect_measurements, directories, task, learner)
            disturbed[learner] = np.array([collect(key).mean(1) for key in NOMINAL])
            retained_percent[learner] = 100 * disturbed[learner].mean(0) / collect("calm")
            loss = collect("calm") - disturbed[learner].mean(0)
            cells = [
                format_seed_interval(values, ".0f")
                for values in (collect("calm"), *disturbed[learner], loss)
            ]
            returns.append(
                [task, learner.upper(), len(loss), *cells, f"{collect('range').mean():.0f}"]
            )
        overall = {learner: values.mean(0) for learner, values in disturbed.items()}
        verdicts.append(
            [task, *compare_cppo_with_ppo(overall), *compare_cppo_with_ppo(retained_percent)]
        )
    header = ["task", "learner", "seeds", "nominal", "noise", "attack", "mass", "loss"]
    write_table("robustness.md", "returns", [*header, "value range (estimate)"], returns)
    header = [
        "task",
        "return when disturbed",
        "CPPO is",
        "nominal return retained (points)",
        "CPPO is",
    ]
    write_table("robustness.md", "verdicts", header, verdicts)


def compare_cppo_with_ppo(values: dict[str, np.ndarray]) -> tuple[str, str]:
    """Return CPPO minus PPO with Welch's interval, and the verdict."""
    low, high = stats.ttest_ind(
        values["cppo"], values["ppo"], equal_var=False
    ).confidence_interval()
    verdict = "more robust" if low > 0 else "less robust" if high < 0 else "not distinguishable"
    return f"{(low + high) / 2:+.0f} [{low:.0f}, {high:.0f}]", verdict


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, default=5, help="of PPO and CPPO, except on Ant")
    parser.add_argument("--other-seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    jobs = {
        (task, learner): build_jobs(task, learner, options)
        for learner in LEARNERS
        for task in TASKS
    }
    train_agents(
        {
            directory: job
            for learner_jobs in jobs.values()
            for directory, job in learner_jobs.items()
        },
        options.workers,
    )
    directories = {pair: list(learner_jobs) for pair, learner_jobs in jobs.items()}
    measurements = [
        partial(measure_agent, task, item)
        for (task, _), learner_jobs in directories.items()
        for item in learner_jobs
    ]
    with WorkerPool(options.workers) as pool:
        list(pool.run([Job(item) for item in measurements]))
    write_tables(directories)
    plot_curves("training", directories, {"steps (millions)": partial(load_training_curves)})
    for name, keys in {
        "observations": ["observation_noise", "attack"],
        "dynamics": ["mass_scale"],
    }.items():
        plot_curves(
            name, directories, {key: partial(compute_disturbance_curves, key=key) for key in keys}
        )
