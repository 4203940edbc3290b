"""`crowdsafe.load_results`, and the restoration of pickled results."""

import base64
import re
from collections.abc import Sequence
from functools import cached_property
from html import escape
from pathlib import Path

from crowdsafe.api.certify import Certification
from crowdsafe.api.evaluate import evaluate
from crowdsafe.api.explain import Explanation
from crowdsafe.api.results import Evaluation, Sweep
from crowdsafe.api.train import Training
from crowdsafe.errors import InputError
from crowdsafe.execution.output_directory import has_unfinished_job
from crowdsafe.files import read_text, resolve_user_path
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.policies.catalog import CARD_FILENAME, RECIPE_FILENAME, WEIGHTS_FILENAME
from crowdsafe.policies.serialization import read_tensors
from crowdsafe.report import migration
from crowdsafe.report.stored_files import convert_content_errors, read_document, read_results
from crowdsafe.report.stored_grid import relocate_files, restore_certificate, restore_grid
from crowdsafe.report.summary import SUMMARY_FILENAME, list_points, strip_storage_keys
from crowdsafe.training.config import load_training_config
from crowdsafe.types import JsonDict, JsonValue


def load_results(
    directory: str | Path,
) -> Evaluation | Sweep | Certification | Explanation | Training:
    """Return the result of the command that wrote `directory`. No policy or plug-in is imported.

    Args:
        directory: The `out` of `evaluate`, `sweep`, `certify`, `explain`, `score`, `compare` or
            `train`, in any format up to the current one. It can have been moved.

    Returns:
        What that command returned, with the estimates as they were stored. An explanation has no
        `analysis`. The `evaluation` of a training run is computed from its weights on first use.

    Raises:
        InputError: If the directory is missing, unfinished, damaged, edited or of a newer format.
    """
    if not isinstance(directory, str | Path):
        raise InputError(f"directory is of type {type(directory).__name__}. Give a path.")
    path = resolve_user_path(directory)
    if not path.is_dir():
        fix = "Give the directory that holds it." if path.exists() else "Check the path."
        raise InputError(f"{directory}: is not a directory. {fix}")
    if not (summary_path := path / SUMMARY_FILENAME).exists():
        return _load_training(path)
    document = read_document(summary_path)
    with convert_content_errors(summary_path):
        entries = list_points(document)
        is_format_1 = entries[0]["format"] == 1
        if "outcome" in entries[0]:
            if is_format_1:
                migration.migrate_explanation(document, path)
            return StoredExplanation(document, path / "episode.mp4")
        for entry in entries:
            relocate_files(entry, path.resolve())
        if is_format_1:
            results = migration.migrate_results(entries, path)
        else:
            results = read_results(path / "episodes.csv", entries)
        result = restore_results(document, results)
        result._attach_directory(path.resolve())
        return result


def restore_results(
    document: JsonValue, results: Sequence[EpisodeResults]
) -> Evaluation | Sweep | Certification:
    """Return the result whose `summary.json` is `document`, given each run's `results`."""
    grid, command = restore_grid(document, results), list_points(document)[0]["metadata"]["command"]
    result: Evaluation | Sweep | Certification
    if isinstance(document, dict) and "verdict" in document:
        result = Certification(grid, command, restore_certificate(document, grid))
    else:
        result = (Sweep if grid.keys else Evaluation)(grid, command)
    result._stored_document, result._plugins = document, None
    return result


class StoredExplanation(Explanation):
    """The explanation whose `summary.json` is `document`, with the clip at `video_path`."""

    def __init__(self, document: JsonDict, video_path: Path) -> None:
        metadata = document["metadata"]
        self.summary, self.notes = strip_storage_keys(document), document["notes"]
        self.title, self.command = metadata["title"], metadata["command"]
        self.smallest = document["smallest"] and document["smallest"]["toml"]
        self._paragraphs = dict(metadata["paragraphs"])
        self._video = video_path.read_bytes() if video_path.is_file() else b""

    def _repr_html_(self) -> str:
        source = f"data:video/mp4;base64,{base64.b64encode(self._video).decode()}"
        video = f'<video controls muted src="{source}"></video>' if self._video else ""
        return f"{video}<pre>{escape(repr(self))}</pre>"


class StoredTraining(Training):
    """The training run `name`, whose agents are in the directories `folders`."""

    def __init__(self, name: str, folders: tuple[Path, ...]) -> None:
        vars(self).update(name=name, folders=folders)  # `Training` is frozen.

    @cached_property
    def evaluation(self) -> Evaluation:
        """The results of the agents on their test episodes. Stored weights run no user code."""
        scenario = load_training_config(self.folder.absolute()).scenario
        return evaluate(scenario, {self.name: self.folders}, progress=False)


def _load_training(directory: Path) -> Training:
    seed_paths = sorted(directory.glob("seed-*/"), key=lambda path: (len(path.name), path.name))
    for path in (directory, *seed_paths):
        if has_unfinished_job(path):
            raise InputError(f"{path}: holds an unfinished run. Repeat its command to resume it.")
    for path in (folders := tuple(seed_paths) or (directory,)):
        if not (path / RECIPE_FILENAME).exists():
            raise InputError(
                f"{directory}: has no {SUMMARY_FILENAME}, and no trained agent. Give a directory "
                "that a crowdsafe command wrote with --out."
            )
        read_tensors(path / WEIGHTS_FILENAME)  # It raises if the weights are damaged.
    card_path = folders[0] / CARD_FILENAME
    title = re.match(r"# (.+)", read_text(card_path)) if card_path.is_file() else None
    name = re.sub(r"\\(.)", r"\1", title[1]) if title else directory.resolve().name
    return StoredTraining(name, folders)
