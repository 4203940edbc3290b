"""Explain 100 collisions of each agent, check every answer, and fill in docs/certify.md."""

import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import gymnasium
import numpy as np
from study import write_table

import crowdsafe

COLLISION_COUNT = 100
# With enough episodes to contain that many collisions.
CASES = ("circle-10", "orca", 200), ("circle-10", "ppo", 130_000)


def is_minimal(text: str, agent: str) -> bool:
    """Return whether the scenario `text` collides, but not with any one pedestrian removed."""
    people = tomllib.loads(text)["crowd"]["people"]
    pedestrian_lists = [
        people,
        *(people[:index] + people[index + 1 :] for index in range(len(people))),
    ]
    with TemporaryDirectory() as directory:
        (path := Path(directory, "smallest.toml")).write_text(text, "utf-8")
        results = [
            crowdsafe.evaluate(path, agent, set={"crowd.people": pedestrians})
            for pedestrians in pedestrian_lists
        ]
    return [result[agent]["collision_rate"].value for result in results] == [1] + [0] * len(people)


def is_collision_free(scenario: str, episode: int, actions: list[list[float]]) -> bool:
    env = gymnasium.make("crowdsafe/CrowdSim-v0", scenario=scenario)
    env.reset(seed=0, options={"stream": "test", "episode": episode})
    return not any(env.step(action)[4].get("collision") for action in actions)


def build_row(scenario: str, agent: str, episodes: int) -> list[object]:
    rows = crowdsafe.evaluate(scenario, agent, episodes=episodes).episodes
    collision_episodes, start_time = (
        rows.episode[rows.outcome == "collision"][:COLLISION_COUNT],
        perf_counter(),
    )
    summaries = [
        crowdsafe.explain(scenario, agent, episode).summary for episode in collision_episodes
    ]
    seconds = (perf_counter() - start_time) / len(summaries)
    with_counterexample, with_escape = (
        [summary for summary in summaries if summary[key]] for key in ("smallest", "escape")
    )
    return [
        f"{agent} on {scenario}",
        len(summaries),
        sum(is_minimal(summary["smallest"]["toml"], agent) for summary in with_counterexample),
        sum(
            summary["smallest"]["person_hit"] == summary["contact"]["person"]
            for summary in with_counterexample
        ),
        f"{np.median([len(summary['smallest']['people']) for summary in with_counterexample]):g}",
        len(with_escape),
        sum(
            is_collision_free(scenario, summary["episode"], summary["escape"]["actions"])
            for summary in with_escape
        ),
        f"{seconds:.1f}",
    ]


if __name__ == "__main__":
    header = ["", "collisions", "minimal scenes", "with the same person hit", "median people left"]
    header += ["escapes found", "clear on replay", "seconds each"]
    write_table("certify.md", "explanations", header, [build_row(*case) for case in CASES])
