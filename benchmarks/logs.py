"""Time `crowdsafe score` on a million rows, from process start to exit."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet
from timing import measure_command, print_table

ROW_COUNT, BODY_COUNT = 1_000_000, 10


def build_log(episode_count: int) -> pa.Table:
    """Return `ROW_COUNT` rows of bodies on concentric circles, each at its own uneven 10 Hz."""
    shape = episode_count, BODY_COUNT, ROW_COUNT // (episode_count * BODY_COUNT)
    episode, body, sample = np.indices(shape).reshape(3, -1)
    time = (sample + np.random.default_rng(0).uniform(0, 0.5, ROW_COUNT)) / 10
    radius = 3.0 + body
    angle = time / radius + episode + body
    return pa.table(
        {
            "episode": episode,
            "time": time,
            "body": np.where(body == 0, "robot", "pedestrian"),
            "id": body,
            "x": 500_000 + radius * np.cos(angle),
            "y": 5_400_000 + radius * np.sin(angle),
        }
    )


def measure_logs(directory: str) -> Iterator[list[object]]:
    """Yield the episode count, format, time and peak memory of each log, written in `directory`."""
    for episode_count in 1, 2500:
        log = build_log(episode_count)
        for suffix, write in ("parquet", parquet.write_table), ("csv", csv.write_csv):
            write(log, path := Path(directory, f"log.{suffix}"))
            yield [f"{episode_count:,}", suffix, *measure_command("score", str(path))]


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        header = "episodes", "format", "time", "peak memory"
        print_table(f"Scoring {ROW_COUNT:,} rows", header, measure_logs(temporary_directory))
