"""The text of a trained agent's card: its training, its test results and its stress tests."""

from collections.abc import Mapping
from pathlib import Path

from crowdsafe.assess.sweep import SweepGrid
from crowdsafe.config.settings import flatten_keys
from crowdsafe.report import formatting
from crowdsafe.report.exports import escape_markdown, format_markdown_table
from crowdsafe.report.tables import ResultTable, build_score_table
from crowdsafe.training.config import TrainingConfig
from crowdsafe.types import JsonDict


def format_training_section(
    config: TrainingConfig, steps: int, format_1_config: TrainingConfig | None = None
) -> str:
    """Return the card's title and its Training section, as Markdown.

    Args:
        config: The configuration that `recipe.toml` specifies.
        steps: The number of environment steps after which the weights were saved.
        format_1_config: For weights of format 1, that recipe with format 1's defaults.
    """
    provenance, default_shaping = ", as in `recipe.toml`.", None
    if format_1_config and format_1_config.training_scenario != config.training_scenario:
        config, default_shaping = format_1_config, {"collision": 0}
        cppo = config.recipe.cppo
        constraint = f" and with `cppo.min_cvar = {cppo.min_cvar}`" if cppo else ""
        provenance = (
            f". They were trained on that reward{constraint}. `recipe.toml` trains on the default "
            "reward instead, so it gives other weights."
        )
    recipe, overrides = config.recipe, dict(config.overrides)
    shaping = overrides.pop("reward", default_shaping)
    reward = "a custom reward function" if recipe.reward_function else "the scenario's reward"
    paragraph = (
        f"{recipe.algorithm.upper()} for the {recipe.objective} of {reward}"
        + (f" with {_format_settings(shaping)}" if shaping else "")
        + f", on `{config.scenario.name}`"
        + (f" with {_format_settings(overrides)}" if overrides else "")
        + (f" and the {len(config.mix)} scenarios of its `mix`" if config.mix else "")
        + (f", starting from `{Path(recipe.start_from).name}`" if recipe.start_from else "")
        + f". These weights scored best on validation episodes, after {steps:,} "
        f"steps of a budget of {recipe.steps:,}, with seed {recipe.seed}{provenance}"
    )
    title, description = f"# {escape_markdown(config.name)}", escape_markdown(recipe.description)
    return "\n\n".join(filter(None, [title, description, "## Training", paragraph])) + "\n\n"


def format_results_sections(nominal: SweepGrid, stress: Mapping[str, SweepGrid | str]) -> str:
    """Return the card's sections of test results and stress tests, as Markdown.

    Args:
        nominal: The results on the unchanged scenario.
        stress: The results or the error message of each stress test, by its description.
    """
    grids = {change: grid for change, grid in stress.items() if isinstance(grid, SweepGrid)}
    main_metrics = [name for name, metric in nominal.metrics.items() if not metric.is_detail]
    table = build_score_table(nominal).select_metrics(main_metrics)
    rows = list(zip(table.header, *table.format_rows(), strict=True))[1:]
    if (value_range := nominal.first.baseline.value_range) is not None:
        rows.append(("range of its value function (an estimate)", f"{value_range:.3g}"))
    conditions = f"{formatting.format_title(nominal)}; {formatting.format_subtitle(nominal)}"
    paragraphs = [
        "## Test results",
        f"Test episodes, on the scenario's own reward. {conditions}.",
        format_markdown_table(["metric", "value"], rows),
        "## Stress tests",
        "Each row changes the scenario in one way. These results apply to this simulation only.",
        _format_stress_table(grids) if grids else "",
    ]
    for change, message in stress.items():
        if isinstance(message, str):
            paragraphs.append(escape_markdown(f"It can't be run with {change}. {message}"))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _format_settings(table: JsonDict) -> str:
    return ", ".join(
        f"`{key} = {Path(value).name if key.endswith('.file') else value}`"
        for key, value in flatten_keys(table)
    )


def _format_stress_table(grids: Mapping[str, SweepGrid]) -> str:
    rows = [([change], grid.first.baseline.estimates) for change, grid in grids.items()]
    first_grid = next(iter(grids.values()))
    metrics = [metric for metric in first_grid.metrics.values() if metric.is_primary]
    metrics.append(first_grid.metrics["return_mean"])
    header = [f"change ({first_grid.first.episodes:,} episodes each)"]
    return ResultTable("", header, rows, metrics).to_markdown()
