"""`crowdsafe.train`: train agents from a recipe, and write their directories."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from zipfile import ZipFile

import tomli_w

from crowdsafe.api.command import as_command
from crowdsafe.api.evaluate import evaluate
from crowdsafe.api.progress import show_progress
from crowdsafe.api.results import Evaluation
from crowdsafe.assess.sweep import SweepGrid
from crowdsafe.config.extends import FORMAT
from crowdsafe.config.settings import Overrides
from crowdsafe.errors import InputError, require_extra, validate_integer
from crowdsafe.evaluation.tasks import build_metrics, make_task
from crowdsafe.execution.dask import make_worker_pool
from crowdsafe.execution.executor import Job, WorkerPool
from crowdsafe.execution.output_directory import (
    has_unfinished_job,
    lock_output_directory,
    stage_output_files,
)
from crowdsafe.files import (
    WORK_DIRECTORY_NAME,
    anchor_path,
    parse_output_path,
    read_toml,
)
from crowdsafe.plugins.activation import PluginSources, get_active_plugins
from crowdsafe.plugins.monitoring import describe_exception
from crowdsafe.policies.catalog import CARD_FILENAME, RECIPE_FILENAME, WEIGHTS_FILENAME
from crowdsafe.policies.serialization import ONNX_FILENAME, read_tensors
from crowdsafe.report.card import format_results_sections, format_training_section
from crowdsafe.report.exports import escape_markdown
from crowdsafe.scenario.loading import load_scenario
from crowdsafe.scenario.migrations import migrate_record, read_job_format
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.training.bundle import RecipeBundle
from crowdsafe.training.config import (
    CHECKPOINT_FILENAME,
    LOG_FILENAME,
    TENSORBOARD_DIRECTORY_NAME,
    TrainingConfig,
    load_training_config,
)
from crowdsafe.types import JsonDict

if TYPE_CHECKING:
    import pandas as pd

MAX_SEEDS = 100
STRESS_EPISODE_FRACTION = 0.2


@dataclass(frozen=True, repr=False)
class Training:
    """The result of `train`. Pass it to `evaluate` as an agent to evaluate all of its seeds.

    Attributes:
        name: The name of the recipe.
        folders: The agent directory of each seed.
        evaluation: The results of the trained agents on the scenario's test episodes.
    """

    name: str
    folders: tuple[Path, ...]
    evaluation: Evaluation

    @property
    def folder(self) -> Path:
        """The agent directory of the first seed."""
        return self.folders[0]

    @property
    def log(self) -> pd.DataFrame:
        """The training logs, with a row for each update. The column `run` indexes `folders`."""
        import pandas as pd

        paths = enumerate(directory / LOG_FILENAME for directory in self.folders)
        return pd.concat(
            [pd.read_csv(path).assign(run=run) for run, path in paths], ignore_index=True
        )

    @property
    def notes(self) -> list[str]:
        """A message for each seed whose training did not improve on `start_from`."""
        return [
            f"{directory} has its initial weights, because no update improved the validation "
            "score. Increase steps."
            for directory in self.folders
            if not read_tensors(directory / WEIGHTS_FILENAME)[1]["steps"]
        ]

    def __repr__(self) -> str:
        return "\n\n".join([repr(self.evaluation), *self.notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return notes + self.evaluation._repr_html_()


@as_command
def train(
    recipe: str | Path,
    set: Overrides = None,
    seeds: int = 1,
    out: str | Path | None = None,
    workers: int = 1,
    progress: bool = True,
    cluster: str | None = None,
    *,
    plugins: PluginSources = (),
) -> Training:
    """Train an agent, write its directory and evaluate it. Repeat an interrupted call to resume.

    Args:
        recipe: A recipe file, an agent directory or the name of a shipped agent.
        set: Overrides of the recipe's values by dotted key, such as `{"steps": 500_000}`.
        seeds: The number of agents to train, with consecutive seeds. If there are several, each
            gets a subdirectory `seed-N` of `out`.
        out: The output directory. The default is `runs/NAME`, where NAME is the recipe's name.
        workers: The number of worker processes. Each trains one seed at a time, except that they
            share the episodes of a single SPSA run.
        progress: Whether to show a progress bar on a terminal or in a notebook.
        cluster: The address of a Dask scheduler whose workers are used instead.
        plugins: Python files or modules to import, which register metrics, risk measures,
            pedestrian models or environments for this call.

    Returns:
        The agent directories, the training logs and the evaluation.

    Raises:
        InputError: If an argument or the recipe is invalid, or if training diverges.
    """
    config = load_training_config(recipe, set)
    user_path = Path("runs", config.name) if out is None else parse_output_path(out)
    if (version := _read_run_format(user_path)) != FORMAT:
        config = load_training_config(recipe, set, version)
    validate_integer("--seeds", seeds, 1, MAX_SEEDS)
    pool = make_worker_pool(workers, cluster)
    distributes_episodes = seeds == 1 and config.recipe.algorithm == "spsa"
    if workers > seeds and not distributes_episodes:
        raise InputError(
            f"--workers is {workers}, but each trains one seed. Use --seeds {workers}."
        )
    require_extra("train", "Training")
    build_metrics(config.scenario)  # This adds the script's environment to the active plug-ins.
    output_directory = anchor_path(user_path)
    runs = pending_runs = {output_directory: config}
    if seeds > 1:
        runs = _expand_seeds(config, seeds, output_directory)
        pending_runs = {path: run for path, run in runs.items() if not is_trained(run, path)}

    total_steps = config.recipe.steps * len(pending_runs)
    with pool, show_progress(config.name, total_steps, progress) as advance:
        if pool.is_in_process or distributes_episodes:
            for path, run in pending_runs.items():
                train_agent(run, path, lambda steps, log: advance(steps, **_get_status(log)), pool)
        else:
            for _ in train_on_pool(pool, pending_runs):
                advance(config.recipe.steps)
    directories = [user_path / path.relative_to(output_directory) for path in runs]
    evaluation = evaluate(config.scenario, {config.name: directories}, progress=progress)
    return Training(config.name, tuple(directories), evaluation)


def is_trained(config: TrainingConfig, directory: Path) -> bool:
    """Return whether `directory` holds a finished run of `config`, from the same input files."""
    if not (directory / RECIPE_FILENAME).exists() or has_unfinished_job(directory):
        return False
    stored_recipe = read_toml(directory / RECIPE_FILENAME) | {"format": FORMAT}
    # A format 1 recipe names the user's files, and a later one names its own copies.
    if stored_recipe not in (config.to_dict(), RecipeBundle(config).table):
        return False
    header = migrate_record(read_tensors(directory / WEIGHTS_FILENAME)[1])
    provenance = {"plugins": None} | config.get_provenance()
    return all(header.get(key) == value for key, value in provenance.items())


def train_on_pool(pool: WorkerPool, runs: dict[Path, TrainingConfig]) -> Iterator[Path]:
    """Train `runs`, keyed by output directory, on `pool`. Yield each directory when it is done."""
    directories = list(runs)
    if pool.has_shared_filesystem:
        jobs = [Job(partial(train_agent, config, path)) for path, config in runs.items()]
        yield from (directories[index] for index, _ in pool.run(jobs))
        return
    with ExitStack() as locks:
        work_paths = [locks.enter_context(_lock_run(config, path)) for path, config in runs.items()]
        zip_jobs = [
            Job(partial(_train_to_zip, run), run.list_required_files) for run in runs.values()
        ]
        for index, archive in pool.run(zip_jobs):
            with stage_output_files(work_paths[index]) as staging_directory:
                ZipFile(BytesIO(archive)).extractall(staging_directory)
            yield directories[index]


def train_agent(
    config: TrainingConfig,
    directory: Path,
    on_progress: Callable[[int, dict[str, float]], None] = lambda *_: None,
    pool: WorkerPool | None = None,
) -> None:
    """Start or resume one run of `config`, and write the agent's files to `directory`.

    `on_progress` is passed to `TrainingRunner.run`, and SPSA runs its episodes on `pool`.
    """
    with _lock_run(config, directory) as work_directory:
        from crowdsafe.training.learners import make_learner
        from crowdsafe.training.runner import TrainingRunner

        runner = TrainingRunner(config, make_learner(config, pool), work_directory)
        bundle = RecipeBundle(config)  # The user may edit the input files during training.
        recipe_text = tomli_w.dumps(bundle.table)
        runner.run(on_progress)
        card = build_card(config, work_directory)
        with stage_output_files(work_directory) as staging_directory:
            for name in (WEIGHTS_FILENAME, ONNX_FILENAME):
                if (work_directory / name).exists():
                    shutil.copy(work_directory / name, staging_directory)
            bundle.write_files(staging_directory)
            (staging_directory / RECIPE_FILENAME).write_text(recipe_text, encoding="utf-8")
            (staging_directory / CARD_FILENAME).write_text(card, encoding="utf-8")


def build_card(
    config: TrainingConfig, directory: Path, format_1_config: TrainingConfig | None = None
) -> str:
    """Evaluate the agent in `directory`, trained by `config`, and return its card as Markdown.

    A failed evaluation is reported in the card and not raised, so that the agent is still saved.
    `format_1_config` is the recipe with format 1's defaults, if the weights were trained on those.
    """

    def evaluate_agent(scenario: Scenario, episode_fraction: float) -> SweepGrid:
        episodes = max(round(scenario.metrics.episodes * episode_fraction), 1)
        return evaluate(scenario, {config.name: directory}, episodes=episodes, progress=False).grid

    steps = read_tensors(directory / WEIGHTS_FILENAME)[1]["steps"]
    training_section = format_training_section(config, steps, format_1_config)
    for name, digest in config.get_provenance().get("plugins", ()):
        training_section += escape_markdown(f"Plug-in: {name}, with SHA-256 {digest}.") + "\n\n"
    try:
        stress_results: dict[str, SweepGrid | str] = {}
        for description, scenario in _build_stress_scenarios(config.scenario):
            try:
                stress_results[description] = evaluate_agent(scenario, STRESS_EPISODE_FRACTION)
            except InputError as error:
                stress_results[description] = _format_error(error)
        nominal_results = evaluate_agent(config.scenario, 1)
        return training_section + format_results_sections(nominal_results, stress_results)
    except Exception as error:
        message = escape_markdown(f"The evaluation failed: {_format_error(error)}")
        return f"{training_section}## Test results\n\n{message}\n"


def _build_stress_scenarios(scenario: Scenario) -> Iterator[tuple[str, Scenario]]:
    """Yield each valid stress variant that differs from `scenario`, after its description."""
    for description, overrides in scenario.list_stress_overrides().items():
        try:
            make_task(variant := load_scenario(scenario, overrides), 1, 0)
        except InputError:
            continue
        if variant != scenario:
            yield description, variant


def _format_error(error: Exception) -> str:
    """Return the message of `error` with no local directories, since cards are published."""
    message = str(error) if isinstance(error, InputError) else describe_exception(error)
    return re.sub(r"(?<!\w)/(?:[^/:\n]+/)+", "", message)


def _read_run_format(output_directory: Path) -> int:
    """Return the format in which the run in `output_directory`, or a seed of it, was started."""
    job_format = read_job_format([output_directory, *output_directory.glob("seed-*")])
    weights_paths = output_directory.glob(f"seed-*/{WEIGHTS_FILENAME}")
    return min([job_format, *(read_tensors(path)[1]["format"] for path in weights_paths)])


def _get_status(log: dict[str, float]) -> dict[str, str]:
    """Return the progress bar's fields for the entries of one `log` row."""
    if "collision_rate" in log:
        return {"status": f"collisions {log['collision_rate']:.1%}"}
    return {"status": f"return {log['return']:.4g}"} if "return" in log else {}


def _expand_seeds(
    config: TrainingConfig, count: int, directory: Path
) -> dict[Path, TrainingConfig]:
    """Return `config` with each of `count` consecutive seeds, by its path in `directory`."""
    if directory.is_file() or any(not path.match("seed-*") for path in directory.glob("[!.]*")):
        raise InputError(f"{directory}: already holds other files. Choose another --out directory.")
    seeds = range(config.recipe.seed, config.recipe.seed + count)
    recipes = [config.recipe.model_copy(update={"seed": seed}) for seed in seeds]
    return {directory / f"seed-{recipe.seed}": replace(config, recipe=recipe) for recipe in recipes}


def _train_to_zip(config: TrainingConfig) -> bytes:
    """Train `config` on a remote worker, and return the agent directory as a ZIP archive."""
    with TemporaryDirectory() as temporary_directory:
        train_agent(config, directory := Path(temporary_directory, "agent"))
        return Path(shutil.make_archive(str(directory), "zip", directory)).read_bytes()


def _lock_run(config: TrainingConfig, directory: Path) -> AbstractContextManager[Path]:
    """Return a context that locks `directory` for `config`, and yields its work directory."""
    table, *mix = (scenario.to_dict() for scenario in config.training_scenarios)
    job: JsonDict = {
        "recipe": config.to_dict(),
        "scenario": table,
        "mix": mix,
        "files": config.file_hashes,
    }
    job["plugins"] = get_active_plugins().hashes or None
    output_names = [CARD_FILENAME, RECIPE_FILENAME, WEIGHTS_FILENAME]
    if config.recipe.network.module:
        output_names.append(ONNX_FILENAME)
    # The first checkpoint precedes the log, so any log from before it is the user's file.
    if not (directory / WORK_DIRECTORY_NAME / CHECKPOINT_FILENAME).exists():
        output_names += [LOG_FILENAME, TENSORBOARD_DIRECTORY_NAME]
    return lock_output_directory(directory, job, output_names)
