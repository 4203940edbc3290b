"""`crowdsafe.compare`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from crowdsafe.api.command import as_command
from crowdsafe.api.results import Evaluation, Results, Sweep
from crowdsafe.api.stored_results import load_results
from crowdsafe.api.train import Training
from crowdsafe.assess.joining import LabeledGrid, join_grids
from crowdsafe.errors import InputError
from crowdsafe.execution.output_directory import lock_output_directory, stage_output_files
from crowdsafe.files import parse_output_path
from crowdsafe.plugins.activation import PluginSources, get_active_plugins


@as_command
def compare(
    *directories: str | Path | Results | Training,
    out: str | Path | None = None,
    plugins: PluginSources = (),
) -> Evaluation:
    """Join runs of the same episodes into one report with paired differences, without rerunning.

    The runs must have the same scenario settings, scenario files, seed and episode count. An agent
    name that several runs have is followed by its directory, as in `orca (monday)`.

    Args:
        *directories: Two or more output directories, or results, of `evaluate` or `sweep`.
        out: A new or empty directory for the joined results and the report.
        plugins: Python files or modules to import. A plug-in's risk measure needs its plug-in
            here, and so do the clips of its pedestrian model. Its metrics do not.

    Returns:
        What one call of `evaluate` with all the agents would return, or a `Sweep` for sweeps. The
        first agent of the first run is the baseline. A metric that any run lacks is left out.

    Raises:
        InputError: If a directory can't be loaded, `out` can't be used, or the runs differ. The
            message then lists the differences.
    """
    if len(directories) < 2:
        raise InputError(f"compare needs two result directories or more, not {len(directories)}.")
    labels, runs, notes = _make_labels(directories), [], []
    for label, source in zip(labels, directories, strict=True):
        result = load_results(source) if isinstance(source, str | Path) else source
        result = result.evaluation if isinstance(result, Training) else result
        if not isinstance(result, Results):
            raise InputError(
                f"{label}: is of type {type(result).__name__}, which has no episodes to compare. "
                "Give the output of evaluate or sweep."
            )
        if hasattr(result, "verdict"):
            notes.append(f"{label} is from certify. The intervals ignore its early stopping.")
        runs.append(LabeledGrid(label, result.grid))
    grid = join_grids(runs, notes)
    arguments = [str(d) if isinstance(d, str | Path) else "DIRECTORY" for d in directories]
    arguments += [word for source in get_active_plugins().sources for word in ("--plugin", source)]
    command = shlex.join(["crowdsafe", "compare", *arguments])
    joined = (Sweep if grid.keys else Evaluation)(grid, command)
    if out is not None:
        job, names = {"command": command}, Results._OUTPUT_NAMES
        with (
            lock_output_directory(parse_output_path(out), job, names) as work_directory,
            stage_output_files(work_directory) as staging_directory,
        ):
            joined._write(staging_directory)
    return cast(Evaluation, joined)


def _make_labels(sources: Sequence[object]) -> list[str]:
    """Return a unique label for each run: its directory's name or path, or else its number."""
    numbers = [f"run {number}" for number in range(1, len(sources) + 1)]
    paths = [Path(source) if isinstance(source, str | Path) else None for source in sources]
    for get_label in (lambda path: path.resolve().name, str):
        labels = [get_label(p) if p else number for p, number in zip(paths, numbers, strict=True)]
        if len(set(labels)) == len(labels):
            return labels
    return numbers
