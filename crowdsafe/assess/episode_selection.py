"""Selection of episodes to render or explain, and verification of their replay."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from crowdsafe.errors import InputError, validate_integer
from crowdsafe.evaluation.chunk_store import has_same_results
from crowdsafe.evaluation.replay import replay_episode
from crowdsafe.evaluation.runner import EvaluationRunner, PolicyRun
from crowdsafe.evaluation.tasks import build_metrics
from crowdsafe.metrics.base import EpisodeResults, Metric
from crowdsafe.scenario.schema.scenario import MAX_EPISODES
from crowdsafe.trajectory.trajectory import Trajectory


def validate_episode_choice(
    episode: int | str, episodes: int | None, runner: EvaluationRunner
) -> int | str:
    """Return the value of `--episode` as an index, "worst" or "differ", or raise `InputError`.

    Args:
        episode: The value as the user gave it.
        episodes: The value of `--episodes`, which the index must be below, if given.
        runner: Holds the scenario and the agents.
    """
    if isinstance(episode, str):
        text = episode.strip().lower()
        if text == "differ" and len(runner.assignments) < 2:
            raise InputError("--episode differ needs two agents or more.")
        if text in ("worst", "differ"):
            return text
        if not re.fullmatch(r"-?\d{1,30}", text):
            raise InputError(f"--episode is {episode!r}; give a number, worst or differ.")
        episode = int(text)
    index = validate_integer("--episode", episode, 0, (episodes or MAX_EPISODES) - 1)
    scenario = runner.scenarios[0]
    are_deterministic = all(policy.is_deterministic for _, policy in runner.assignments)
    if index and are_deterministic and not scenario.is_random:
        raise InputError(
            f"--episode is {index}, but nothing is random in {scenario.name}, "
            "so it has only episode 0."
        )
    return index


def find_worst_episodes(rows: EpisodeResults, count: int, metrics: Iterable[Metric]) -> list[int]:
    """Return the indices of the `count` worst of `rows`, worst first.

    The sort keys are those of `metrics` that have a `severity_rank`. An undefined sample counts as
    0, and a tie goes to the lower index.
    """
    ranked = {m.severity_rank: m for m in metrics if m.severity_rank is not None}
    keys = [np.nan_to_num(m.extract_samples(rows)) * m.direction for _, m in sorted(ranked.items())]
    # Select in linear time and sort only the selection: a full sort takes seconds on millions.
    selected: list[int] = []
    tied = np.arange(len(rows))
    for key in keys:
        values, rank = key[tied], min(count - len(selected), len(tied)) - 1
        cutoff = np.partition(values, rank)[rank]
        selected += tied[values < cutoff].tolist()
        tied = tied[values == cutoff]
    selected += tied[: count - len(selected)].tolist()
    return sorted(selected, key=lambda index: [*(key[index] for key in keys), index])


def find_worst_episode(run: PolicyRun) -> int:
    """Return the index of the worst episode of `run`."""
    return find_worst_episodes(run.results, 1, build_metrics(run.chunk.scenario))[0]


def find_differing_episodes(runs: Sequence[PolicyRun]) -> np.ndarray:
    """Return the indices of the episodes in which the outcomes of `runs` are not all equal."""
    outcomes = np.array(np.broadcast_arrays(*(run.results["outcome"] for run in runs)))
    return np.flatnonzero((outcomes != outcomes[0]).any(0))


def replay_and_verify(run: PolicyRun, episode: int) -> tuple[Trajectory, str | None]:
    """Replay `episode` of `run`. Return its trajectory, and a warning if its result changed."""
    trajectory, row = replay_episode(run.chunk, run.policy, episode)
    return trajectory, describe_replay_mismatch(run, episode, row)


def describe_replay_mismatch(run: PolicyRun, episode: int, row: EpisodeResults) -> str | None:
    """Return a warning if the replayed `row`, shape (1,), differs from `episode` of `run`."""
    if has_same_results(row, run.results[[min(episode, len(run.results) - 1)]]):
        return None
    return (
        f"{run.chunk.name} acted differently in the replay of episode {episode} than when it was "
        "scored. Draw its random numbers from crowdsafe.per_episode's generator."
    )
