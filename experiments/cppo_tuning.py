"""Equal tuning for the robustness study: three values of one setting for each learner."""

import argparse

import pandas as pd
from study import RUNS_DIRECTORY, train_agents, write_table

TRIALS = {
    "vpg": ("update.learning_rate", (0.003, 0.01, 0.03)),
    "trpo": ("update.max_kl", (0.01, 0.03, 0.1)),
    "ppo": ("update.learning_rate", (0.0005, 0.001, 0.002)),
    "cppo": ("cppo.lambda_max", (0.03, 0.1, 0.3)),
}
SEEDS = 100, 101  # disjoint from the study's seeds
COMMON_OVERRIDES = {
    "scenario": "halfcheetah",
    "steps": 300_000,
    "validation.times": 1,
    "metrics.episodes": 2,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    jobs, rows = {}, []
    for learner, (key, values) in TRIALS.items():
        overrides = {"algorithm": learner} | (
            {"cppo.min_cvar": 2500, "update.learning_rate": 0.001} if learner == "cppo" else {}
        )
        for value in values:
            directories = [
                RUNS_DIRECTORY / "tuning" / f"{learner}-{value}" / f"seed-{seed}" for seed in SEEDS
            ]
            for seed, directory in zip(SEEDS, directories, strict=True):
                jobs[directory] = "ppo", COMMON_OVERRIDES | overrides | {key: value, "seed": seed}
            rows.append([learner.upper(), f"{key} = {value}", *directories])
    train_agents(jobs, parser.parse_args().workers)
    for row in rows:
        row[2:] = [
            round(pd.read_csv(directory / "log.csv").validation_return.iloc[-1])
            for directory in row[2:]
        ]
    header = ["learner", "setting", *(f"return, seed {seed}" for seed in SEEDS)]
    write_table("robustness.md", "tuning", header, rows)
