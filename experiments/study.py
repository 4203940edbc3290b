"""Shared study helpers: resumable training, and writing tables and figures into the docs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from crowdsafe.api.train import is_trained, train_on_pool
from crowdsafe.execution.executor import WorkerPool
from crowdsafe.files import write_text
from crowdsafe.rendering.figures import apply_figure_style
from crowdsafe.report.exports import format_markdown_table
from crowdsafe.training.config import load_training_config

ROOT = Path(__file__).parents[1]
RUNS_DIRECTORY, DOCS_DIRECTORY = Path("runs"), ROOT / "docs"

# A recipe, and the keys that a study changes in it.
type RecipeVariant = tuple[str, dict[str, object]]


def train_agents(jobs: Mapping[Path, RecipeVariant], workers: int) -> None:
    """Train an agent in each directory of `jobs`. Finished runs are kept, and others resume."""
    configs = {directory: load_training_config(*job) for directory, job in jobs.items()}
    pending = {
        directory: config
        for directory, config in configs.items()
        if not is_trained(config, directory)
    }
    with WorkerPool(workers) as pool:
        for count, directory in enumerate(train_on_pool(pool, pending), 1):
            print(f"{count}/{len(pending)} {directory}", flush=True)


def estimate_seed_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean over training seeds (the first axis) and its 95% margin by Student's t."""
    return values.mean(0), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def format_seed_interval(values: np.ndarray, number_format: str) -> str:
    mean, margin = estimate_seed_interval(values)
    return f"{mean:{number_format}} ± {margin:{number_format.lstrip('+')}}"


@apply_figure_style()
def write_figure(name: str, figure: Figure) -> None:
    (DOCS_DIRECTORY / "figures").mkdir(exist_ok=True)
    figure.savefig(DOCS_DIRECTORY / "figures" / f"{name}.png", dpi=110)


def write_table(
    page: str, name: str, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Replace the table that follows `<!-- name -->` in a page of the docs."""
    path, table = DOCS_DIRECTORY / page, format_markdown_table(header, rows)
    print(f"\n{name}\n{table}", flush=True)
    pattern = rf"(<!-- {re.escape(name)} -->\n)(\|.*\n)*"
    text, match_count = re.subn(
        pattern, lambda match: f"{match[1]}{table}\n", path.read_text("utf-8")
    )
    if not match_count:
        raise LookupError(f"{path} has no marker <!-- {name} --> for the table")
    write_text(path, text)
