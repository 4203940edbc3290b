"""The trajectory table: a row per body and step, for export, replay and users' metrics."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from crowdsafe.scenario.schema.scenario import CrowdScenario
from crowdsafe.sim.sensors.observation import count_pedestrian_slots
from crowdsafe.types import JsonValue

if TYPE_CHECKING:
    import pyarrow as pa
    from pandas import DataFrame

TRAJECTORY_COLUMNS = (
    "agent", "episode", "step", "time", "body", "id",
    "x", "y", "vx", "vy", "radius", "heading", "goal_x", "goal_y",
)  # fmt: skip
ROBOT_ID = 0
TRAJECTORY_FILE = "trajectories.parquet"
MAX_EPISODE_ROWS = 50_000_000


def count_max_rows(scenario: CrowdScenario) -> int:
    """Return the row count of an episode of `scenario` with a full crowd and the most steps."""
    return (scenario.max_steps + 1) * (count_pedestrian_slots(scenario) + 1)


def build_trajectory_table(
    records: pa.Table, scenario: CrowdScenario, labels: Mapping[str, JsonValue]
) -> pa.Table:
    """Convert rows from a `TrajectoryRecorder` to the trajectory table.

    Args:
        records: The recorded rows.
        scenario: The scenario of the episodes.
        labels: The values of the leading columns, which include `agent`.

    Returns:
        The columns `labels`, and the rest of `TRAJECTORY_COLUMNS`. Points are float64, in the
        scenario's coordinates. The text columns are dictionary-encoded.
    """
    import pyarrow as pa

    values = {name: records[name].to_numpy() for name in records.column_names}
    zeros, columns = np.zeros(len(records), np.int8), {}
    for name, label in labels.items():
        if isinstance(label, str):  # Arrow refuses the surrogates of a non-UTF-8 file name.
            text = label.encode(errors="backslashreplace").decode()
            columns[name] = pa.DictionaryArray.from_arrays(zeros, [text], safe=False)
        else:
            columns[name] = pa.repeat(label, len(records))
    values["time"] = values["step"] * float(scenario.world.time_step)
    body_codes = (values["id"] != ROBOT_ID).view(np.int8)
    values["body"] = pa.DictionaryArray.from_arrays(body_codes, ["robot", "pedestrian"], safe=False)
    for axis, origin in zip("xy", scenario.origin, strict=True):
        for name in (axis, f"goal_{axis}"):
            values[name] = np.add(values[name], origin, dtype=np.float64)
    return pa.table(columns | {name: values[name] for name in TRAJECTORY_COLUMNS[1:]})


def build_trajectory_frame(records: pa.Table, scenario: CrowdScenario, agent: str) -> DataFrame:
    """Return the table of `records` for `agent`, as pandas reads it from the Parquet file."""
    table = build_trajectory_table(records, scenario, {"agent": agent})
    for name in ("agent", "body"):
        table = table.set_column(TRAJECTORY_COLUMNS.index(name), name, table[name].cast("string"))
    return table.to_pandas()


def select_episodes(records: pa.Table, episodes: np.ndarray) -> pa.Table:
    """Return the rows of `records` whose episode is one of the indices `episodes`."""
    if np.array_equal(list_recorded_episodes(records), episodes):
        return records
    return records.filter(np.isin(records["episode"].to_numpy(), episodes))


def list_recorded_episodes(records: pa.Table) -> np.ndarray:
    """Return the index of each episode in `records`, in order."""
    episodes = records["episode"].to_numpy()
    return np.concatenate([episodes[:1], episodes[1:][episodes[1:] != episodes[:-1]]])
