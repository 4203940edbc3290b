"""Sequential tests that decide requirements as episodes finish, at a stated error probability."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from crowdsafe.assess.certification.requirements import Requirement, compare_values
from crowdsafe.errors import InputError
from crowdsafe.metrics.base import EpisodeResults
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.stats import sequential
from crowdsafe.stats.overlap import BLOCK_LENGTH_IN_EPISODES
from crowdsafe.stats.risk_measures import CVaR, Mean
from crowdsafe.types import JsonDict

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
# The fraction of the error probability α that bounds a false pass. The rest bounds a false fail,
# so α holds even when the true value equals the threshold.
PASS_ALPHA_FRACTION = 0.8
# After this many episodes per time limit of a recording, every block has been sampled.
_EPISODES_PER_TIME_LIMIT = 20


def combine_verdicts(verdicts: Iterable[str]) -> str:
    """Return FAIL if any of `verdicts` is, otherwise INCONCLUSIVE if any is, otherwise PASS."""
    distinct = set(verdicts)
    return FAIL if FAIL in distinct else INCONCLUSIVE if INCONCLUSIVE in distinct else PASS


class RequirementVerdict(NamedTuple):
    """The result of one `RequirementTest`. `requirement` is its text, as the user wrote it."""

    requirement: str
    quantity: str
    verdict: str
    observed: float | None

    @property
    def is_relative(self) -> bool:
        """Whether `observed` is a difference from the baseline."""
        return bool(re.search(r"[<>]\s*=?\s*baseline", self.requirement, re.IGNORECASE))


class PointVerdict(NamedTuple):
    """The result of one `SequentialTester`, which describes the attributes."""

    verdict: str
    episodes: int
    independent_episodes: int
    more_episodes_needed: int | None
    tests: Sequence[RequirementVerdict]
    stop_reason: str | None

    @classmethod
    def from_summary(cls, summary: JsonDict, stop_reason: str | None) -> PointVerdict:
        """Return the verdict for which `build_summary` gave the entries in `summary`."""
        verdict, episodes, independent, needed = (summary[key] for key in cls._fields[:4])
        tests = [RequirementVerdict(**entry) for entry in summary["requirements"]]
        return cls(verdict, episodes, independent, needed, tests, stop_reason)

    def build_summary(self) -> JsonDict:
        """Return the verdicts and episode counts as `--json` prints them."""
        counts = dict(zip(self._fields[:4], self, strict=False))
        return counts | {"requirements": [test._asdict() for test in self.tests]}


class RequirementTest:
    """The sequential test of one requirement: one martingale for a pass, and one for a fail.

    Args:
        requirement: The requirement to test.
        pass_alpha: The maximum probability of a false pass.
        fail_alpha: The maximum probability of a false fail.
    """

    def __init__(self, requirement: Requirement, pass_alpha: float, fail_alpha: float) -> None:
        self.requirement, self.verdict = requirement, INCONCLUSIVE
        low, high = requirement.bounds
        threshold, tail = (requirement.threshold - low) / (high - low), requirement.tail
        directions = {PASS: requirement.is_above, FAIL: not requirement.is_above}
        self._martingales = {
            verdict: sequential.make_cvar_martingale(threshold, is_above, tail)
            if tail
            else sequential.make_mean_martingale(threshold, is_above)
            for verdict, is_above in directions.items()
        }
        self._log_targets = {PASS: -math.log(pass_alpha), FAIL: -math.log(fail_alpha)}
        self._level_counts = {verdict: np.zeros(len(sequential.LEVELS)) for verdict in directions}
        self._samples = [np.zeros(0, np.float32)]

    def add_samples(self, samples: np.ndarray) -> None:
        """Add independent `samples`, shape (episodes,), and update `verdict`. NaN is skipped."""
        self._samples.append(samples := samples[~np.isnan(samples)])
        if self.verdict != INCONCLUSIVE:
            return
        low, high = self.requirement.bounds
        if len(outliers := samples[abs(samples - (low + high) / 2) > 0.501 * (high - low)]):
            raise InputError(
                f"Requirement {self.requirement.text!r}: an episode gave {outliers[0]:.3g}, "
                f"outside the {low:.3g} to {high:.3g} that its test assumes. "
                "Bound a share(…) instead."
            )
        normalized = (samples - low) / (high - low)
        for verdict, martingale in self._martingales.items():
            self._level_counts[verdict] += sequential.count_levels(normalized, martingale.rounds_up)
        self.verdict = self._compute_verdict(1)

    def _compute_verdict(self, factor: float) -> str:
        """Return the verdict for `factor` times as many samples with the same distribution."""
        for verdict, martingale in self._martingales.items():
            log_wealth = martingale.compute_log_wealth(self._level_counts[verdict] * factor)
            if log_wealth >= self._log_targets[verdict]:
                return verdict
        return INCONCLUSIVE

    def predict_verdict(self) -> tuple[str, float]:
        """Return the expected verdict, and the factor by which the sample must grow to reach it."""
        for factor in np.geomspace(1, 1e5, 400) if self.verdict == INCONCLUSIVE else ():
            if (verdict := self._compute_verdict(factor)) != INCONCLUSIVE:
                return verdict, factor
        return self.verdict, 1

    @property
    def observed(self) -> float | None:
        """The mean or CVaR of the samples so far, or None if there are none."""
        samples, tail = np.concatenate(self._samples), self.requirement.tail
        return (CVaR(tail) if tail else Mean())(samples) if len(samples) else None


class SequentialTester:
    """The joint test of all the requirements of one scenario.

    A false pass needs the violated requirement to pass, so each test gets the whole probability of
    a false pass. One failed requirement is a fail, so the tests divide that of a false fail.

    Args:
        scenario: The scenario of the episodes.
        requirements: The requirements to test.
        alpha: The maximum probability of a wrong verdict.
        max_episodes: The episode count at which testing stops.

    Attributes:
        episodes: The number of episodes consumed.
        independent_episodes: How many of those were used as samples.
        stop_reason: Why more episodes cannot decide the verdict, or None.
    """

    def __init__(
        self,
        scenario: Scenario,
        requirements: Sequence[Requirement],
        alpha: float,
        max_episodes: int,
    ) -> None:
        pass_alpha = alpha * PASS_ALPHA_FRACTION
        fail_alpha = alpha * (1 - PASS_ALPHA_FRACTION) / len(requirements)
        self.tests = [RequirementTest(r, pass_alpha, fail_alpha) for r in requirements]
        self._scenario, self._max_episodes = scenario, max_episodes
        self.episodes = self.independent_episodes = 0
        self.stop_reason: str | None = None
        self._sampled_blocks: set[float] = set()

    @property
    def verdict(self) -> str:
        """PASS, FAIL or INCONCLUSIVE, over all the requirements."""
        return combine_verdicts(test.verdict for test in self.tests)

    @property
    def is_done(self) -> bool:
        """Whether the test needs no more episodes."""
        is_exhausted = self.episodes >= self._max_episodes or bool(self.stop_reason)
        return is_exhausted or self.verdict != INCONCLUSIVE

    def update(self, rows: EpisodeResults, baseline: EpisodeResults | None = None) -> None:
        """Consume new episodes, and check the verdict after each 1% of growth in their count.

        The checks do not depend on the batch size, so neither do the verdict and the counts.

        Args:
            rows: The agent's results from episode 0, including those already consumed.
            baseline: The baseline's results in the same episodes, if a requirement is relative.
        """
        if not self._scenario.is_random:
            if baseline is not None:  # A deterministic agent's one row represents every episode.
                rows, baseline = np.broadcast_arrays(rows, baseline)
            if len(rows) == 1:
                self._test_single_episode(rows, baseline)
        while not self.is_done:
            stop = min(self.episodes + max(self.episodes // 100, 1), self._max_episodes)
            if stop > len(rows):
                return
            indices = self._select_independent(rows, np.arange(self.episodes, stop))
            self._add_episodes(rows, baseline, indices)
            self.episodes = stop

    def _add_episodes(
        self, rows: EpisodeResults, baseline: EpisodeResults | None, indices: np.ndarray
    ) -> None:
        self.independent_episodes += len(indices)
        for test in self.tests if len(indices) else ():
            samples = test.requirement.extract_samples(rows[indices])
            if test.requirement.is_relative and baseline is not None:
                samples = samples - test.requirement.extract_samples(baseline[indices])
            test.add_samples(samples)

    def _test_single_episode(self, rows: EpisodeResults, baseline: EpisodeResults | None) -> None:
        """A deterministic episode can refute a requirement, but is no sample that can prove one."""
        self._add_episodes(rows, baseline, np.arange(1))
        self.episodes = 1
        self.stop_reason = (
            "Nothing is random, so there is one episode, and copies of it are not evidence. "
            "Give a range, such as crowd.speed = [0.8, 1.2]."
        )
        for test in self.tests:
            value, requirement, scale = test.observed, test.requirement, 0.0
            if requirement.is_relative and baseline is not None:
                scale = sum(abs(float(requirement.extract_samples(r)[0])) for r in (rows, baseline))
            sign, threshold = requirement.sign, requirement.threshold
            is_met = value is None or compare_values(value, sign, threshold, scale)
            test.verdict = INCONCLUSIVE if is_met else FAIL

    def _select_independent(self, rows: EpisodeResults, indices: np.ndarray) -> np.ndarray:
        """Drop a benchmark's fixed cases, on which agents are tuned, and overlapping episodes."""
        fixed_count = self._scenario.fixed_episode_count
        indices = indices[indices >= fixed_count]
        if (duration := self._scenario.overlap_duration) is None:
            return indices
        selected, blocks = [], self._sampled_blocks
        for index in indices:
            block, offset = divmod(rows["start_time"][index] // duration, BLOCK_LENGTH_IN_EPISODES)
            if offset == 0 and block not in blocks:
                blocks.add(block)
                selected.append(index)
        limit = _EPISODES_PER_TIME_LIMIT * BLOCK_LENGTH_IN_EPISODES * (len(blocks) + 1)
        if self.episodes > fixed_count + limit:
            self.stop_reason = (
                f"The recording holds only {len(blocks)} episodes that are independent in time. "
                "Use a longer recording."
            )
        return np.array(selected, int)

    def estimate_remaining_episodes(self) -> int | None:
        """Return how many more episodes like these would give a verdict, or None if none would."""
        if self.verdict != INCONCLUSIVE or self.stop_reason or not self.independent_episodes:
            return None
        predictions = [test.predict_verdict() for test in self.tests]
        expected = combine_verdicts(verdict for verdict, _ in predictions)
        if expected == INCONCLUSIVE:
            return None
        factors = [factor for verdict, factor in predictions if verdict == expected]
        factor = min(factors) if expected == FAIL else max(factors)
        return math.ceil(self.independent_episodes * (factor - 1))

    def build_verdict(self) -> PointVerdict:
        """Return the current verdicts and episode counts."""
        tests = [
            RequirementVerdict(t.requirement.text, t.requirement.quantity, t.verdict, t.observed)
            for t in self.tests
        ]
        counts = self.episodes, self.independent_episodes, self.estimate_remaining_episodes()
        return PointVerdict(self.verdict, *counts, tests, self.stop_reason)
