"""Several agents' scores on the same episodes, and their paired differences from the first."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from crowdsafe.assess.provenance import Provenance
from crowdsafe.assess.run_record import RunRecord
from crowdsafe.evaluation.runner import PolicyRun
from crowdsafe.evaluation.tasks import build_metrics
from crowdsafe.metrics.base import MeanMetric, Metric, ReturnMetric
from crowdsafe.metrics.failures import FAILURE_KINDS
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.sim.collision_cost import compute_collision_cost
from crowdsafe.stats import intervals
from crowdsafe.stats.intervals import Estimate
from crowdsafe.stats.overlap import BLOCK_LENGTH_IN_EPISODES, MIN_BLOCKS, estimate_with_overlap
from crowdsafe.types import JsonDict

type Estimates = dict[str, Estimate]

# With fewer collisions, the allowance for unobserved ones sets the lower limits of the returns.
MIN_COLLISIONS = 10
_RULES_NOTES = {
    "crowdnav": "Scored under CrowdNav's rules, for comparison with its published results. "
    "These rules miss some real contacts.",
    "crowdnav-plus": "Scored under CrowdNav++'s rules, for comparison with its published results. "
    "These rules test for contact only at the end of each step.",
}


@dataclass(frozen=True)
class AgentScore:
    """One agent's results.

    Attributes:
        name: The agent's name.
        runs: One run, or one for each training seed.
        estimates: The estimate of each metric, by name.
        failures: The number of failed episodes of each kind that occurred.
    """

    name: str
    runs: list[RunRecord]
    estimates: Estimates
    failures: dict[str, int]

    @property
    def episodes(self) -> int:
        """The number of episodes in the longest run."""
        return max(len(run.results) for run in self.runs)

    @property
    def value_range(self) -> float | None:
        """The mean over the runs of the estimate of max V − min V, or None if none has one."""
        ranges = [run.value_range for run in self.runs if run.value_range is not None]
        return float(np.mean(ranges)) if ranges else None


class Comparison:
    """The scores of several agents on the same episodes of one scenario.

    Args:
        scenario: The scenario of the episodes.
        seed: The seed of the episodes, or None for a log.
        agent_runs: Each agent's runs, one for each training seed. The first agent is the baseline.
        metrics: The metrics to estimate. The default is those of `scenario`.
        notes: Notes to list before those that follow from the results.
        is_log: Whether the episodes come from a log, and not from simulating `scenario`.
        is_paired: Whether row k of every run is the same episode. If not, there are no differences.
        provenance: The hashes of the inputs. By default, of the current files and plug-ins.

    Attributes:
        metrics: The scenario's metrics, by name.
        scores: Each agent's score.
        differences: By agent name, its estimates minus the baseline's, paired by episode.
        has_exact_bounds: False if the metrics' bounds could not be restored from stored results.
    """

    has_exact_bounds = True

    def __init__(
        self,
        scenario: Scenario,
        seed: int | None,
        agent_runs: Sequence[Sequence[PolicyRun | RunRecord]],
        *,
        metrics: Sequence[Metric] | None = None,
        notes: Sequence[str] = (),
        is_log: bool = False,
        is_paired: bool = True,
        provenance: Provenance | None = None,
    ) -> None:
        self.scenario, self.seed, self._confidence = scenario, seed, scenario.metrics.confidence
        self.extra_notes, self.is_log, self.is_paired = list(notes), is_log, is_paired
        self.provenance = provenance or Provenance.from_scenario(scenario)
        self.metrics = {metric.name: metric for metric in metrics or build_metrics(scenario)}
        if "cost" not in (agent_runs[0][0].results.dtype.names or ()):  # See `assess.costs`.
            self.metrics.pop("cost", None)
        [self.failure_metric] = [metric for metric in self.metrics.values() if metric.is_failure]
        self.scores = [self._build_score(runs) for runs in agent_runs]
        self.baseline = self.scores[0]
        self.episodes = max(score.episodes for score in self.scores)
        self.differences = {
            score.name: {m.name: self._estimate_difference(m, score) for m in self.metrics.values()}
            for score in self.scores[1:]
            if is_paired
        }

    @cached_property
    def collision_cost(self) -> float | None:
        """The effective `reward.collision`, or None if the environment has its own rules."""
        scenario = self.scenario
        return compute_collision_cost(scenario.require_crowd()) if scenario.rules_name else None

    def _build_score(self, runs: Sequence[PolicyRun | RunRecord]) -> AgentScore:
        records = [run if isinstance(run, RunRecord) else RunRecord.from_run(run) for run in runs]
        estimates = {name: self._estimate(metric, records) for name, metric in self.metrics.items()}
        failures = {}
        if self.failure_metric.has_failure_kinds:
            counts = np.bincount(np.concatenate([run.results["failure"] for run in records]))
            failures = {FAILURE_KINDS[code]: int(n) for code, n in enumerate(counts) if code and n}
        return AgentScore(records[0].name, records, estimates, failures)

    def _is_deterministic(self, run: RunRecord) -> bool:
        return len(run.results) == 1 and not (self.is_log or self.scenario.is_random)

    def _apply_estimator(
        self, metric: Metric, estimate: Callable[..., Estimate], samples: np.ndarray, run: RunRecord
    ) -> Estimate:
        """Return `estimate` of `samples`, with a wider interval if the episodes overlap in time."""
        estimator = partial(estimate, confidence=self._confidence)
        if self.is_log and not len(samples := samples[~np.isnan(samples)]):
            return Estimate()
        if (duration := self.scenario.overlap_duration) is None:
            return estimator(samples)
        if self.is_log:  # It does not say which episodes overlap.
            return Estimate(estimator(samples).value)
        start_times = run.results["start_time"]
        return estimate_with_overlap(
            metric.compute_influence, estimator, samples, start_times, duration, self._confidence
        )

    def _estimate(self, metric: Metric, runs: Sequence[RunRecord]) -> Estimate:
        estimates = [
            self._apply_estimator(metric, metric.estimate, metric.extract_samples(run.results), run)
            for run in runs
        ]
        if len(runs) > 1:
            return intervals.estimate_across_seeds(estimates, self._confidence, metric.bounds)
        return Estimate(estimates[0].value) if self._is_deterministic(runs[0]) else estimates[0]

    def _estimate_difference(self, metric: Metric, score: AgentScore) -> Estimate:
        pair = score, self.baseline
        minuend, subtrahend = (agent.estimates[metric.name] for agent in pair)
        is_exact = [len(a.runs) == 1 and self._is_deterministic(a.runs[0]) for a in pair]
        if is_exact == [True, False]:  # An exact value has an interval of zero width.
            minuend = Estimate(*[minuend.value] * 3)
        elif is_exact == [False, True]:
            subtrahend = Estimate(*[subtrahend.value] * 3)
        # Neither an exact value nor independent training seeds correlate with the other agent.
        if any(is_exact) or any(len(agent.runs) > 1 for agent in pair):
            return intervals.estimate_difference(minuend, subtrahend, 0)
        samples, baseline = (metric.extract_samples(agent.runs[0].results) for agent in pair)
        if isinstance(metric, ReturnMetric):
            if self.is_log and np.isnan(samples - baseline).any():
                return Estimate()
            return metric.estimate_difference(samples, baseline, minuend, subtrahend)
        assert isinstance(metric, MeanMetric)
        if metric.bounds[1] == math.inf:  # As for one agent, the observed maximum is the bound.
            maximum = np.fmax.reduce([samples, baseline], axis=None, initial=metric.bounds[0])
            metric = replace(metric, bounds=(metric.bounds[0], float(maximum)))
        estimator = metric.estimate_mean_difference
        return self._apply_estimator(metric, estimator, samples - baseline, score.runs[0])

    def estimate_failure_fraction(self, score: AgentScore, kind: str) -> Estimate:
        """Return the fraction of the failures in `score` that are of `kind`.

        The estimate has an interval only if the failures are independent samples.
        """
        if not (total := sum(score.failures.values())):
            return Estimate()
        fraction = intervals.estimate_rate(score.failures.get(kind, 0), total, self._confidence)
        is_sampled = len(score.runs) == 1 and not self._is_deterministic(score.runs[0])
        is_independent = is_sampled and self.scenario.overlap_duration is None
        return fraction if is_independent else Estimate(fraction.value)

    def list_notes(self, brief: bool = False) -> list[str]:
        """Return the caveats of the results. With `brief`, they fit any point of a sweep."""
        return list(self._generate_notes(brief))

    def _generate_notes(self, brief: bool) -> Iterator[str]:
        yield from self.extra_notes
        if self.is_log and all(s.estimates["return_mean"].value is None for s in self.scores):
            return  # The other notes that can apply to a log are all about its returns.
        if self.scenario.rules_name in _RULES_NOTES and not self.is_log:
            yield _RULES_NOTES[self.scenario.rules_name]
        if self.collision_cost == 0:
            yield "Scored with reward.collision = 0, so returns do not rank agents by safety."
        if self.scenario.overlap_duration is not None and not self.is_log:
            yield (
                "Recorded people never react to the robot. The episodes overlap in time, so "
                f"intervals are computed from blocks of {BLOCK_LENGTH_IN_EPISODES} time limits, "
                f"and need at least {MIN_BLOCKS} blocks. To narrow them, use a longer recording."
            )
        if deterministic := [s.name for s in self.scores if self._is_deterministic(s.runs[0])]:
            yield (
                f"Nothing is random for {', '.join(deterministic)}, so one episode is scored, with "
                "no interval. To vary the episodes, give a range such as crowd.speed = [0.8, 1.2]."
            )
        sampled = [score for score in self.scores if score.name not in deterministic]
        min_episodes = intervals.compute_min_sample_count(0.01, self._confidence)
        if sampled and self.episodes < min_episodes:
            yield f"A lower limit for the 1% quantile needs {min_episodes} episodes."
        rare_collisions: dict[str, int] = {}
        for score in sampled:
            if len(score.runs) > 1:
                yield f"{score.name}: intervals are across {len(score.runs)} training seeds."
            elif self.collision_cost is not None:
                count = np.count_nonzero(self.failure_metric.extract_samples(score.runs[0].results))
                if count < MIN_COLLISIONS:
                    rare_collisions[score.name] = int(count)
        if rare_collisions:
            yield _describe_rare_collisions(rare_collisions, self.episodes, brief)

    def build_summary(self) -> JsonDict:
        """Return the results as `--json` prints them."""
        config = self.scenario.metrics
        return {
            "scenario": self.scenario.name,
            "rules": self.scenario.rules_name,
            "seed": self.seed,
            "episodes": self.episodes,
            "confidence": config.confidence,
            "tail": config.tail,
            "cpt_reference": config.cpt_reference,
            "collision_cost": self.collision_cost,
            "agents": [
                {
                    "name": score.name,
                    "episodes": score.episodes,
                    "metrics": _to_json(score.estimates),
                    "failures": score.failures,
                    "value_range_estimate": score.value_range,
                }
                for score in self.scores
            ],
            "differences": [
                {"name": name, "baseline": self.baseline.name, "metrics": _to_json(estimates)}
                for name, estimates in self.differences.items()
            ],
            "notes": self.list_notes(),
            **({"plugins": self.provenance.plugins} if self.provenance.plugins else {}),
        }


def _describe_rare_collisions(counts: dict[str, int], episodes: int, brief: bool) -> str:
    effect = "the lower limits of the returns allow for unobserved collisions"
    if brief:
        return f"With under {MIN_COLLISIONS} collisions, {effect}. More episodes narrow them."
    required = 3 * MIN_COLLISIONS * episodes / max(min(counts.values()), 1)
    required = round(required, 1 - math.floor(math.log10(required)))
    agents = ", ".join(f"{name} ({count})" for name, count in counts.items())
    return (
        f"Fewer than {MIN_COLLISIONS} collisions occurred for {agents}, so {effect}. "
        f"Sampling enough collisions needs at least {required:,.0f} episodes."
    )


def _to_json(estimates: Estimates) -> JsonDict:
    return {name: estimate._asdict() for name, estimate in estimates.items()}
