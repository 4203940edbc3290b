"""Ablations of `record`'s recipe, and its test results. Fills in docs/record.md."""

import argparse
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from study import RUNS_DIRECTORY, train_agents, write_table

import crowdsafe
from crowdsafe.evaluation.chunks import EpisodeChunk
from crowdsafe.scenario.schema.rules import RULES, Rules
from crowdsafe.sim.types import COLLISION, SUCCESS
from crowdsafe.stats import intervals

OUTPUT_DIRECTORY, EPISODES = RUNS_DIRECTORY / "record", 10_000
BENCHMARK_RULES = RULES["crowdnav-plus"]
SHORT_RUN = {"steps": 1_500_000, "validation": {"episodes": 1, "times": 1}, "metrics.episodes": 2}
ABLATIONS = {
    "the whole recipe": {},
    "no encoder: the stock network": {"network": {"encoder": [], "hidden": [160, 160, 96]}},
    "no mirror: two epochs instead": {"update": {"mirror": False, "epochs": 2, "critic_epochs": 2}},
    "no retries": {"update.retries": 0},
    "the benchmark's own reward": {
        "reward": {"collision": 20, "discomfort": 10, "discomfort_distance": 0.25}
    },
    "CPPO, which takes no retries": {
        "algorithm": "cppo",
        "cppo": {"min_cvar": 20, "lambda_max": 0.5},
        "update.retries": 0,
    },
}


def format_rate(events: np.ndarray) -> str:
    value, low, high = (
        100 * limit for limit in intervals.estimate_rate(events.sum(), len(events), 0.95)
    )
    return f"{value:.2f} [{low:.2f}, {high:.2f}]"


def measure_agent(agent: str | Path, stream: str, rules: Rules = BENCHMARK_RULES) -> list[str]:
    scenario = crowdsafe.load_scenario("crowdnav-plus")
    # The validation episodes are not those that chose any run's weights.
    seed = 0 if stream == "test" else 100
    with mock.patch.dict(RULES, {"crowdnav-plus": rules}):
        rows = EpisodeChunk(scenario, "record", agent, seed, range(EPISODES), stream=stream).run()
    collided, succeeded = rows["outcome"] == COLLISION, rows["outcome"] == SUCCESS
    return [format_rate(collided), format_rate(succeeded), f"{rows['time'][succeeded].mean():.2f}"]


def write_ablation_table(workers: int) -> None:
    runs = {label: OUTPUT_DIRECTORY / f"part-{index}" for index, label in enumerate(ABLATIONS)}
    train_agents(
        {runs[label]: ("record", SHORT_RUN | ABLATIONS[label]) for label in ABLATIONS}, workers
    )
    tuning = {
        "algorithm": "spsa",
        "start_from": str(OUTPUT_DIRECTORY / "part-0"),
        "validation": {"episodes": 2000, "times": 1},
    }
    runs["the whole recipe, then SPSA for as long"] = OUTPUT_DIRECTORY / "spsa"
    train_agents({OUTPUT_DIRECTORY / "spsa": ("record", SHORT_RUN | tuning)}, workers)
    rows = [[label, *measure_agent(directory, "validation")] for label, directory in runs.items()]
    write_table("record.md", "parts", ["recipe", *HEADER], rows)


def write_test_table(workers: int) -> None:
    train_agents({OUTPUT_DIRECTORY / "seed-0": ("record", {"seed": 0})}, workers)
    rule_sets = {
        "the benchmark's": BENCHMARK_RULES,
        "with contact along the whole step": replace(BENCHMARK_RULES, sampled_contact=False),
        "all ours, so people walk at up to 1.5 m/s": RULES["crowdsafe"],
    }
    rows = [
        [label, name, *measure_agent(agent, "test", rules)]
        for name, rules in rule_sets.items()
        for label, agent in {
            "record": "record",
            "a second seed": OUTPUT_DIRECTORY / "seed-0",
        }.items()
    ]
    write_table("record.md", "test", ["agent", "rules", *HEADER], rows)


HEADER = ["collisions (%)", "success (%)", "time to goal (s)"]
TABLES = {"parts": write_ablation_table, "test": write_test_table}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES, help=", ".join(TABLES))
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    for table in options.tables:
        TABLES[table](options.workers)
