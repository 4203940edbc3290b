"""`crowdsafe.certify` and its result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from crowdsafe.api.command import as_command
from crowdsafe.api.results import Results
from crowdsafe.api.runner import CommandRunner, RunOptions
from crowdsafe.assess.certification.requirements import parse_requirements
from crowdsafe.assess.certification.verdicts import SequentialTester
from crowdsafe.assess.comparison import Comparison
from crowdsafe.assess.sweep import SweepGrid
from crowdsafe.config.settings import Overrides
from crowdsafe.errors import InputError, validate_integer
from crowdsafe.evaluation.runner import RunsByScenario
from crowdsafe.plugins.activation import PluginSources
from crowdsafe.policies.loading import PolicyEntry, parse_policy_entries
from crowdsafe.report.certificate import Certificate
from crowdsafe.scenario.loading import ScenarioSource
from crowdsafe.scenario.schema.scenario import MAX_EPISODES
from crowdsafe.scenario.sweep import SweepValues
from crowdsafe.types import JsonDict

if TYPE_CHECKING:
    from crowdsafe.report.page import Report

FIRST_ROUND_EPISODES = 256


class Certification(Results):
    """The result of `certify`. Printing it gives the verdict and the evidence for it.

    Attributes:
        verdict: "pass", "fail" or "inconclusive".
        summary: What `--json` prints. It has the verdict on each requirement, and the metrics.
        episodes: A pandas data frame with a row per agent and episode.
        tables: The report's tables by name, each with `to_csv`, `to_markdown` and `to_latex`.
        figures: The report's Matplotlib figures by name.
        command: The command line that repeats the run.
        grid: The comparisons from which all of these are computed.
    """

    _OUTPUT_NAMES = (*Results._OUTPUT_NAMES, "junit.xml")

    def __init__(self, grid: SweepGrid, command: str, certificate: Certificate) -> None:
        super().__init__(grid, command)
        self._certificate, self.verdict = certificate, certificate.verdict

    def _build_summary(self, summarize: Callable[[Comparison], JsonDict]) -> JsonDict:
        summaries = [summarize(point.comparison) for point in self.grid.points]
        return self._certificate.build_summary(summaries)

    def _build_report(self) -> Report:
        report = super()._build_report()
        report.certificate = self._certificate
        return report

    def _write(self, directory: Path) -> None:
        (directory / "junit.xml").write_bytes(self._certificate.format_junit())
        super()._write(directory)

    def __repr__(self) -> str:
        return self._certificate.format_text()


@as_command
def certify(
    scenario: ScenarioSource,
    agent: object,
    require: str | Sequence[str] = (),
    baseline: object = None,
    vary: SweepValues | None = None,
    max_episodes: int = 100_000,
    seed: int = 0,
    set: Overrides = None,
    workers: int = 1,
    batch_size: int | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    cluster: str | None = None,
    *,
    plugins: PluginSources = (),
) -> Certification:
    """Test requirements on an agent sequentially, running episodes until there is a verdict.

    The probability of any wrong verdict, over all requirements and all points of `vary` or of a
    suite, is at most α = 1 − `metrics.confidence`. α is divided equally among the points.

    Args:
        scenario: A built-in name, a scenario or suite file, a CrowdNav `env.config`, a Gymnasium
            id or a loaded scenario.
        agent: One agent with one set of weights, in any form that `evaluate` takes.
        require: Requirements such as `"collision_rate<0.001"`, added to the scenario's `require`.
            In a crowd, `collision_rate` needs an upper bound and `success_rate` a lower bound.
        baseline: A second agent, for requirements such as `"success_rate>baseline-0.01"`.
        vary: Scenario keys and their values, as for `sweep`. Each point gets a verdict.
        max_episodes: The episode count per point at which the verdict becomes "inconclusive".
        seed: The seed of the test episodes.
        set: Overrides of scenario keys, as `{"crowd.count": 20}` or `["crowd.count=20"]`.
        workers: The number of worker processes. They speed up slow policies; the simulator
            already uses every core.
        batch_size: The number of environments per call of a policy. It is chosen by default.
        out: A new or empty directory for the results, the report and `junit.xml`. An interrupted
            run resumes from it.
        progress: Whether to show a progress bar in a terminal or notebook.
        cluster: The address of a Dask scheduler, whose workers then run the episodes.
        plugins: Python files or modules to import, which register metrics, risk measures,
            pedestrian models or environments for this call.

    Returns:
        The verdict, and the metrics of the episodes that it used. A failed requirement raises no
        exception.

    Raises:
        InputError: If a requirement or another argument is invalid, a policy fails, or `out` can't
            be used.
    """
    max_episodes = validate_integer("--max-episodes", max_episodes, 1, MAX_EPISODES)
    options = RunOptions(max_episodes, seed, set, workers, cluster, batch_size, out, progress)
    entries = _parse_entries(agent, baseline)
    runner = CommandRunner(scenario, entries, options, vary or None)
    require = [require] if isinstance(require, str) else list(require)
    alpha = min(1 - point.metrics.confidence for point in runner.scenarios)
    point_alpha, testers = alpha / len(runner.scenarios), []
    for point in runner.scenarios:
        requirements = parse_requirements(point, require, baseline is not None)
        testers.append(SequentialTester(point, requirements, point_alpha, max_episodes))
    command = runner.format_command(
        "certify", entries[:1], baseline=entries[1:], require=require, max_episodes=max_episodes
    )
    with runner.start(Certification._OUTPUT_NAMES, requirements=require):
        grid = runner.build_grid(_run_until_decided(runner, testers))
        result = Certification(grid, command, Certificate(grid, testers, alpha))
        runner.publish(result._write)
    return result


def _parse_entries(agent: object, baseline: object) -> list[PolicyEntry]:
    """Return the entry of `agent`, followed by that of `baseline` unless it is None."""
    agents = [agent] if baseline is None else [agent, baseline]
    entries = [entry for source in agents for entry in parse_policy_entries([source])]
    if sum(len(entry.sources) for entry in entries) > len(agents):
        raise InputError("certify takes one set of weights. Certify each agent or seed separately.")
    if len(entries) == 2 and entries[0].name == entries[1].name:
        entries[1] = replace(entries[1], name="baseline")
    return entries


def _run_until_decided(
    runner: CommandRunner, testers: Sequence[SequentialTester]
) -> RunsByScenario:
    """Run rounds that each add 50% more episodes, until the tester of every point is done.

    Returns:
        The runs, truncated to the episodes that each tester used.
    """
    counts, round_count = [0] * len(testers), FIRST_ROUND_EPISODES
    with runner.show_progress(runner.scenarios[0].name) as on_progress:
        while undecided := [index for index, tester in enumerate(testers) if not tester.is_done]:
            for index in undecided:
                counts[index] = round_count
            runs = runner.run_episodes(on_progress, counts)
            for index in undecided:
                testers[index].update(*(run.results for (run,) in runs[index]))
            round_count += round_count // 2
    return [
        [[replace(run, results=run.results[: tester.episodes])] for (run,) in point_runs]
        for tester, point_runs in zip(testers, runs, strict=True)
    ]
