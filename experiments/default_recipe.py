"""The stock recipe, untouched, on scenarios that it wasn't tuned for. Fills in docs/training.md."""

import argparse

from study import RUNS_DIRECTORY, train_agents, write_table

import crowdsafe

# A scenario, the changes to it, and the steps to train for.
CASES = [
    ("doorway", {"robot.drive": "differential"}, 6_000_000),
    (
        "circle-5",
        {"crowd.count": 8, "crowd.speed": [0.6, 1.2], "crowd.radius": [0.25, 0.4]},
        3_000_000,
    ),
    ("square-10", {"crowd.count": 7, "robot.max_speed": 1.4, "robot.radius": 0.4}, 3_000_000),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    jobs = {
        RUNS_DIRECTORY / "stock" / name: ("ppo", overrides | {"scenario": name, "steps": steps})
        for name, overrides, steps in CASES
    }
    train_agents(jobs, parser.parse_args().workers)
    rows = []
    for directory, (name, overrides, steps) in zip(jobs, CASES, strict=True):
        estimates = crowdsafe.evaluate(name, {"a": directory}, set=overrides)["a"]
        changes = ", ".join(f"{key} = {value}" for key, value in overrides.items())
        rates = (
            f"{100 * estimates[rate].value:.1f}" for rate in ("success_rate", "collision_rate")
        )
        rows.append([f"{name}, with {changes}", f"{steps / 1e6:g}M", *rates])
    write_table(
        "training.md", "stock", ["scenario", "steps", "success (%)", "collisions (%)"], rows
    )
