"""`navigator` compared with `orca` and `mpc`, on the suite and in recordings.

Updates docs/record.md.
"""

import argparse
from pathlib import Path

import numpy as np
from study import write_table

import crowdsafe
from crowdsafe.scenario.catalog import load_suite_members
from crowdsafe.scenario.formats.tracks import read_tracks

AGENTS, EPISODES = ("navigator", "mpc", "orca"), 2000
# The ETH and UCY scenes, with their frame rates.
RECORDINGS = {
    "biwi_eth": 15,
    "biwi_hotel": 25,
    "crowds_zara01": 25,
    "crowds_zara02": 25,
    "students003": 25,
}


def build_row(name: str, scenario: str, **overrides: object) -> list[str]:
    result = crowdsafe.evaluate(scenario, *AGENTS, episodes=EPISODES, set=overrides)

    def format_cell(agent: str) -> str:
        estimates = result[agent]
        collisions = "{:.1f} [{:.1f}, {:.1f}]".format(
            *(100 * np.array(estimates["collision_rate"], float))
        )
        success, seconds = estimates["success_rate"].value, estimates["time_to_goal"].value
        return f"{collisions} / {100 * success:.1f} / {seconds:.1f}"

    return [name, *map(format_cell, AGENTS)]


def build_recording_row(path: Path) -> list[str]:
    """The robot crosses the middle of the crowd, along the longer side of its spread."""
    positions = read_tracks(path).samples[["x", "y"]].to_numpy()
    center, half_route = np.median(positions, 0), 4 * np.eye(2)[positions.std(0).argmax()]
    crowd = {"model": "recorded", "file": str(path), "fps": RECORDINGS[path.stem], "count": 0}
    return build_row(
        path.stem,
        "circle-5",
        crowd=crowd,
        robot={"start": center - half_route, "goal": center + half_route},
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=Path, help=f"a directory with {', '.join(RECORDINGS)}")
    directory = parser.parse_args().recordings
    names = [*load_suite_members("suite"), "plaza", "circle-10"]
    write_table(
        "record.md", "suite", ["scenario", *AGENTS], [build_row(name, name) for name in names]
    )
    if directory:
        rows = [build_recording_row(directory / f"{name}.txt") for name in RECORDINGS]
        write_table("record.md", "recordings", ["recording", *AGENTS], rows)
