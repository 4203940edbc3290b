"""`crowdsafe.evaluate` and `crowdsafe.sweep`."""

from collections.abc import Iterable
from pathlib import Path
from typing import cast

from crowdsafe.api.command import as_command
from crowdsafe.api.results import Evaluation, Results, Sweep
from crowdsafe.api.runner import CommandRunner, RunOptions
from crowdsafe.config.settings import Overrides
from crowdsafe.plugins.activation import PluginSources
from crowdsafe.policies.loading import parse_policy_entries
from crowdsafe.scenario.loading import ScenarioSource
from crowdsafe.scenario.sweep import SweepValues
from crowdsafe.trajectory.table import TRAJECTORY_FILE


@as_command
def evaluate(
    scenario: ScenarioSource,
    *agents: object,
    episodes: int | None = None,
    seed: int = 0,
    set: Overrides = None,
    workers: int = 1,
    cluster: str | None = None,
    batch_size: int | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    trajectories: str | int | None = None,
    plugins: PluginSources = (),
) -> Evaluation:
    """Run agents on the same test episodes, and estimate each metric with a confidence interval.

    Args:
        scenario: A built-in name, a scenario or suite file, a CrowdNav `env.config`, a Gymnasium
            id or a loaded scenario.
        *agents: Each is a built-in name, a path, `"file.py:name"`, a callable from observations
            to actions, a Stable-Baselines3 model or a result of `train`. `"NAME=agent"` or a dict
            by name sets the name. A list as a dict value is one agent's training seeds.
        episodes: The episode count per agent. The default is the scenario's `metrics.episodes`.
        seed: The seed of the test episodes.
        set: Overrides of scenario keys, as `{"crowd.count": 20}` or `["crowd.count=20"]`.
        workers: The number of worker processes. They speed up slow policies; the simulator
            already uses every core.
        cluster: The address of a Dask scheduler, whose workers then run the episodes.
        batch_size: The number of environments per call of a policy. It is chosen by default.
        out: A new or empty directory for the results and the report. An interrupted run
            resumes from it.
        progress: Whether to show a progress bar in a terminal or notebook.
        trajectories: Which episodes to write to `trajectories.parquet` in `out`: `"all"`,
            `"failures"`, or a number N for the first N.
        plugins: Python files or modules to import, which register metrics, risk measures,
            pedestrian models or environments for this call.

    Returns:
        Each agent's estimates, and its paired differences from the first agent. For a suite, the
        result is a `Sweep` over its scenarios.

    Raises:
        InputError: If an argument is invalid, a policy fails, or `out` can't be used.
    """
    options = RunOptions(
        episodes, seed, set, workers, cluster, batch_size, out, progress, trajectories
    )
    return cast(Evaluation, _evaluate_points(scenario, agents, options, None))


@as_command
def sweep(
    scenario: ScenarioSource,
    *agents: object,
    vary: SweepValues,
    episodes: int | None = None,
    seed: int = 0,
    set: Overrides = None,
    workers: int = 1,
    cluster: str | None = None,
    batch_size: int | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    trajectories: str | int | None = None,
    plugins: PluginSources = (),
) -> Sweep:
    """Evaluate agents at every combination of the values of one or more scenario keys.

    Every combination, or sweep point, is validated before any episode runs.

    Args:
        scenario: A built-in name, a scenario or suite file, a CrowdNav `env.config`, a Gymnasium
            id or a loaded scenario.
        *agents: Each is a built-in name, a path, `"file.py:name"`, a callable from observations
            to actions, a Stable-Baselines3 model or a result of `train`. `"NAME=agent"` or a dict
            by name sets the name. A list as a dict value is one agent's training seeds.
        vary: The values of each key, as `{"crowd.count": [5, 10]}` or `["crowd.count=5,10"]`.
        episodes: The episode count per agent and point. The default is `metrics.episodes`.
        seed: The seed of the test episodes.
        set: Overrides of scenario keys, as `{"crowd.count": 20}` or `["crowd.count=20"]`.
        workers: The number of worker processes. They speed up slow policies; the simulator
            already uses every core.
        cluster: The address of a Dask scheduler, whose workers then run the episodes.
        batch_size: The number of environments per call of a policy. It is chosen by default.
        out: A new or empty directory for the results and the report. An interrupted run
            resumes from it.
        progress: Whether to show a progress bar in a terminal or notebook.
        trajectories: Which episodes to write to `trajectories.parquet` in `out`: `"all"`,
            `"failures"`, or a number N for the first N.
        plugins: Python files or modules to import, which register metrics, risk measures,
            pedestrian models or environments for this call.

    Returns:
        The estimates at each point. The last key of `vary` changes fastest.

    Raises:
        InputError: If an argument is invalid, a policy fails, or `out` can't be used.
    """
    options = RunOptions(
        episodes, seed, set, workers, cluster, batch_size, out, progress, trajectories
    )
    return cast(Sweep, _evaluate_points(scenario, agents, options, {} if vary is None else vary))


def _evaluate_points(
    source: ScenarioSource, agents: Iterable[object], options: RunOptions, vary: SweepValues | None
) -> Results:
    entries = parse_policy_entries(agents)
    runner = CommandRunner(source, entries, options, vary)
    subcommand = "evaluate" if vary is None else "sweep"
    command = runner.format_command(subcommand, entries, episodes=options.episodes)
    trajectory_files = [] if options.trajectories is None else [TRAJECTORY_FILE]
    with runner.start([*Results._OUTPUT_NAMES, *trajectory_files]):
        with runner.show_progress(runner.scenarios[0].name) as on_progress:
            runs = runner.run_episodes(on_progress)
        grid = runner.build_grid(runs)
        result = (Sweep if grid.keys else Evaluation)(grid, command)

        def write_files(directory: Path) -> None:
            result._write(directory)
            for name in trajectory_files:
                runner.write_trajectories(grid, directory / name)

        runner.publish(write_files)
        if trajectory_files and runner.output_directory:
            result._attach_directory(runner.output_directory)
    return result
