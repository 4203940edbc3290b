"""`crowdsafe.explain` and its result."""

import textwrap
from functools import partial
from pathlib import Path

from crowdsafe.api.command import as_command
from crowdsafe.api.runner import CommandRunner, RunOptions
from crowdsafe.assess.counterexample.analysis import EpisodeAnalysis, analyze_episode
from crowdsafe.assess.episode_selection import (
    describe_replay_mismatch,
    find_worst_episode,
    validate_episode_choice,
)
from crowdsafe.config.settings import Overrides
from crowdsafe.errors import InputError, escape_control_characters
from crowdsafe.plugins.activation import PluginSources, get_active_plugins
from crowdsafe.policies.loading import parse_policy_entries
from crowdsafe.report.explanation import (
    build_analysis_summary,
    format_counterexample_file,
    format_explanation,
)
from crowdsafe.report.formatting import format_scenario_name
from crowdsafe.report.summary import FORMAT, format_document
from crowdsafe.scenario.loading import ScenarioSource


class Explanation:
    """The result of `explain`. Printing it gives the explanation as text.

    Attributes:
        summary: What `--json` prints: the outcome, the contact, the latest escape and the minimal
            scene.
        smallest: The text of a minimal scenario file that reproduces the failure, or None.
        title: A line that names the agent, the scenario, the episode and its outcome.
        notes: Remarks on how the episode was chosen and replayed.
        command: The command line that explains this episode again.
        analysis: The analysis from which all of these are computed.
    """

    _OUTPUT_NAMES = "episode.mp4", "report.html", "smallest.toml", "summary.json"

    def __init__(
        self, analysis: EpisodeAnalysis, seed: int, notes: list[str], command: str, scenario: str
    ) -> None:
        self.analysis, self.notes, self.command = analysis, notes, command
        self.summary = build_analysis_summary(analysis) | {"seed": seed, "notes": notes}
        self._plugins = get_active_plugins()
        if self._plugins.hashes:
            self.summary["plugins"] = self._plugins.hashes
        self._paragraphs = format_explanation(analysis)
        self.smallest = format_counterexample_file(analysis)
        self.title = "{agent} on {}, episode {episode}: {outcome}".format(scenario, **self.summary)

    def __repr__(self) -> str:
        sections = [
            f"{heading}\n{textwrap.fill(text, 80, initial_indent='  ', subsequent_indent='  ')}"
            for heading, text in self._paragraphs.items()
        ]
        title, *notes = map(escape_control_characters, [self.title, *self.notes])
        scene = textwrap.indent((self.smallest or "").rstrip(), "    ")
        scene = escape_control_characters(scene, keep="\n")
        return "\n\n".join(filter(None, [title, *sections, scene, *notes]))

    def _render_html(self, is_page: bool) -> tuple[str, bytes]:
        from crowdsafe.report.page import render_explanation_html

        with self._plugins.activate():
            return render_explanation_html(
                self.analysis, self.title, self.notes, self.command, is_page
            )

    def _repr_html_(self) -> str:
        return self._render_html(is_page=False)[0]

    def _write(self, directory: Path, output_directory: Path | None) -> None:
        """Write to `directory`, with the scenario's paths relative to `output_directory`."""
        page, video = self._render_html(is_page=True)
        (directory / "report.html").write_text(page, "utf-8", "backslashreplace")
        (directory / "episode.mp4").write_bytes(video)
        if scene := format_counterexample_file(self.analysis, output_directory):
            (directory / "smallest.toml").write_text(scene, "utf-8")
        paragraphs = list(self._paragraphs.items())
        metadata = {"title": self.title, "command": self.command, "paragraphs": paragraphs}
        document = {"format": FORMAT} | self.summary | {"metadata": metadata}
        (directory / "summary.json").write_text(format_document(document))


@as_command
def explain(
    scenario: ScenarioSource,
    agent: object,
    episode: int | str = "worst",
    episodes: int | None = None,
    seed: int = 0,
    set: Overrides = None,
    workers: int = 1,
    batch_size: int | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    cluster: str | None = None,
    *,
    plugins: PluginSources = (),
) -> Explanation:
    """Describe how an episode ended, when a collision was last avoidable, and a minimal scene.

    Args:
        scenario: A crowd scenario: a built-in name, a file or a loaded scenario.
        agent: One agent with one set of weights, in any form that `evaluate` takes.
        episode: The index of a test episode, or `"worst"` to search for the worst one.
        episodes: The number of episodes to search. The default is `metrics.episodes`.
        seed: The seed of the test episodes.
        set: Overrides of scenario keys, as `{"crowd.count": 20}` or `["crowd.count=20"]`.
        workers: The number of worker processes for the search.
        batch_size: The number of environments per call of a policy. It is chosen by default.
        out: A new or empty directory for `episode.mp4`, `report.html`, `smallest.toml` and
            `summary.json`. An interrupted search resumes from it.
        progress: Whether to show a progress bar in a terminal or notebook.
        cluster: The address of a Dask scheduler, whose workers then run the search.
        plugins: Python files or modules to import, which register metrics, risk measures,
            pedestrian models or environments for this call.

    Returns:
        The explanation.

    Raises:
        InputError: If the scenario is not a crowd, an argument is invalid, the policy fails, or
            `out` can't be used.
    """
    options = RunOptions(episodes, seed, set, workers, cluster, batch_size, out, progress)
    entries = parse_policy_entries([agent])
    runner = CommandRunner(scenario, entries, options)
    name = runner.require_single_scenario().require_crowd("Use render --episode worst.").name
    if (count := len(runner.evaluator.assignments)) > 1:
        raise InputError(f"explain takes one set of weights, not {count}. Name one agent or seed.")
    episode, notes = validate_episode_choice(episode, episodes, runner.evaluator), []
    if isinstance(episode, int) and (workers != 1 or cluster):
        raise InputError(f"--episode {episode} needs no workers. Remove --workers or --cluster.")
    with runner.start(Explanation._OUTPUT_NAMES, episode=episode):
        if isinstance(episode, int):
            analysis = analyze_episode(*runner.evaluator.assignments[0], episode)
        else:
            with runner.show_progress("Searching") as on_progress:
                [[[run]]] = runner.run_episodes(on_progress)
            episode = find_worst_episode(run)
            analysis = analyze_episode(run.chunk, run.policy, episode)
            notes.append(f"It is the worst of {len(run.results):,} episodes.")
            if mismatch := describe_replay_mismatch(run, episode, analysis.row):
                notes.append(mismatch)
        command = runner.format_command("explain", entries, episode=episode)
        label = format_scenario_name(name, runner.overrides)
        result = Explanation(analysis, runner.evaluator.seed, notes, command, label)
        runner.publish(partial(result._write, output_directory=runner.output_directory))
    return result
