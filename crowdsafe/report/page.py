"""The HTML report, as one self-contained file and as a fragment for a notebook."""

import base64
import io
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import jinja2
import tomli_w

from crowdsafe.assess.counterexample.analysis import EpisodeAnalysis
from crowdsafe.assess.sweep import SweepGrid
from crowdsafe.config.extends import FORMAT
from crowdsafe.metrics.base import MetricGroup
from crowdsafe.rendering.figures import apply_figure_style, save_figure
from crowdsafe.rendering.preview import plot_scenario
from crowdsafe.report import clips, formatting
from crowdsafe.report.certificate import Certificate
from crowdsafe.report.explanation import format_counterexample_file, format_explanation
from crowdsafe.report.plots import FIGURE_WIDTH, Plot, build_comparison_plots
from crowdsafe.report.sweep_plots import build_envelope_plot, build_sweep_plots
from crowdsafe.report.tables import build_report_tables
from crowdsafe.scenario.sweep import SUITE_KEY
from crowdsafe.sim.collision_cost import build_resolved_table

MAX_SCENARIO_PLOTS = 12
_EXPLANATION_PANEL_SIZE = 480  # pixels
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("crowdsafe.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _to_bytes(content: bytes | str) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def _to_data_url(content: bytes | str, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(_to_bytes(content)).decode()}"


def _encode_plot(plot: Plot, file_format: str) -> bytes:
    save_figure(plot.figure, buffer := io.BytesIO(), file_format)
    return buffer.getvalue()


_TEMPLATES.filters |= {"to_data_url": _to_data_url, "encode_plot": _encode_plot}
_TEMPLATES.globals |= {"zip": zip, "social_groups": (MetricGroup.PEOPLE, MetricGroup.PATH)}


class Report:
    """The tables, figures and clips of a run. Figures are built on first use.

    Args:
        grid: The results.
        command: The command line that repeats the run.

    Attributes:
        certificate: The verdict to show above the results, if any.
        worst_point: The point whose episodes the figures and clips show.
    """

    def __init__(self, grid: SweepGrid, command: str) -> None:
        self.grid, self.command, self.tables = grid, command, build_report_tables(grid)
        self.title, self.subtitle = formatting.format_title(grid), formatting.format_subtitle(grid)
        self.worst_point = grid.worst_point
        self.certificate: Certificate | None = None

    @cached_property
    @apply_figure_style()
    def sweep_plots(self) -> list[Plot]:
        """The curves or heat maps over the varied keys."""
        return list(build_sweep_plots(self.grid))

    @cached_property
    @apply_figure_style()
    def plots(self) -> list[Plot]:
        """The figures of the episodes at `worst_point`."""
        return list(build_comparison_plots(self.worst_point.comparison))

    @cached_property
    @apply_figure_style()
    def envelope_plots(self) -> list[Plot]:
        """The map of the verdicts, if a sweep was certified."""
        certificate = self.certificate
        return [build_envelope_plot(certificate)] if certificate and self.grid.keys else []

    @cached_property
    def scenario_plots(self) -> list[Plot]:
        """A picture of each simulated scenario that has walls or belongs to a suite."""
        grid, seed, plots = self.grid, self.grid.first.seed, []
        if seed is None:  # A log's episodes were not simulated, so they have no initial state.
            return []
        points = {p.settings[SUITE_KEY]: p for p in grid.points if grid.is_suite}.values()
        for number, point in enumerate([*points][:MAX_SCENARIO_PLOTS] or [self.worst_point], 1):
            scenario, overrides = point.comparison.scenario, grid.overrides | point.settings
            if not point.comparison.provenance.can_simulate(scenario):
                continue
            if scenario.has_walls or (grid.is_suite and scenario.rules_name):
                subject = formatting.get_valid_description(scenario, overrides)
                subject = subject or formatting.format_scenario_name(scenario.name, overrides)
                caption = f"{subject}. The initial state of episode 0."
                figure = plot_scenario(scenario.require_crowd(), seed, width=FIGURE_WIDTH)
                plots.append(Plot(f"scenario-{number}", caption, figure))
        return plots

    def render_notebook_html(self) -> str:
        """Return the main tables and figures as an HTML fragment."""
        return _TEMPLATES.get_template("notebook.html").render(report=self)

    def write(self, directory: Path) -> None:
        """Write `report.html`, `scenario.toml`, `tables/` and `figures/` in `directory`."""
        grid, scenario = self.grid, self.grid.first.scenario
        plots = self.envelope_plots + self.scenario_plots + self.sweep_plots + self.plots
        pdfs = {plot.name: _encode_plot(plot, "pdf") for plot in plots}
        files: dict[str, bytes | str] = {f"figures/{name}.pdf": pdf for name, pdf in pdfs.items()}
        for name, table in self.tables.items():
            files |= {f"tables/{name}.{ext}": text for ext, text in table.export_all().items()}
        # In a sweep, a default collision cost stays unset, so that it follows the varied keys.
        settings = scenario.to_dict() if grid.keys else build_resolved_table(scenario)
        if grid.first.is_log and "success_rate" not in grid.metrics:  # Its goal is a placeholder.
            del settings["robot"]["goal"]
        if grid.first.is_log and "return_mean" not in grid.metrics:
            del settings["reward"]["collision"]
        comment = f"# The first of {len(grid.points)} points.\n" if grid.keys else ""
        toml = comment + tomli_w.dumps({"format": FORMAT} | settings)
        files["scenario.toml"] = toml.encode(errors="replace")
        files["report.html"] = _TEMPLATES.get_template("page.html").render(
            report=self,
            description=formatting.get_valid_description(scenario, grid.overrides),
            worst_settings=formatting.format_settings(self.worst_point.settings),
            pdfs=pdfs,
            worst_clips=list(clips.render_worst_clips(self.worst_point.comparison)),
            failure_clips=list(clips.render_failure_kind_clips(grid)),
            scenario_toml=toml,
            version=version("crowdsafe"),
        )
        for name, content in files.items():
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_bytes(_to_bytes(content))


def render_explanation_html(
    analysis: EpisodeAnalysis, title: str, notes: list[str], command: str, is_page: bool
) -> tuple[str, bytes]:
    """Return the HTML that explains one episode, and its clip as an MP4 file.

    Args:
        analysis: The analysis of the episode.
        title: The heading.
        notes: Paragraphs to show under the heading.
        command: The command line that repeats the run.
        is_page: Whether to return a whole document, rather than a fragment for a notebook.
    """
    trajectories = [t for t in (analysis.trajectory, analysis.escape_trajectory) if t]
    caption = (
        "Left: the collision. Right: the latest escape." if analysis.escape else "The episode."
    )
    size = _EXPLANATION_PANEL_SIZE
    clip = clips.render_embedded_clip(trajectories, caption, size=size, max_seconds=30)
    html = _TEMPLATES.get_template("explanation.html").render(
        title=title,
        notes=notes,
        command=command,
        is_page=is_page,
        clip=clip,
        width=size * len(trajectories),
        ratio=f"{4 * len(trajectories)} / 5",
        paragraphs=format_explanation(analysis),
        scenario_toml=format_counterexample_file(analysis),
    )
    return html, clip.video
