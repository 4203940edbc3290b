import re

import numpy as np
import pandas as pd
import pytest

import crowdsafe
from crowdsafe import InputError


def score_episodes(log, **options):
    return crowdsafe.score(log, **options).episodes.drop(columns="agent")


def rename(log, **labels):
    return log.rename(columns=labels)


def scale(log, body, **factors):
    is_selected = log["body"] == body
    return log.assign(**{c: log[c].mask(is_selected, log[c] * f) for c, f in factors.items()})


def to_timestamps(log):
    return log.assign(time=pd.Timestamp("2026-05-31 23:59:58") + pd.to_timedelta(log["time"], "s"))


def to_clock_times(log, time_format):
    return log.assign(time=to_timestamps(log)["time"].dt.strftime(time_format))


def append_episode(log, **pedestrian_offsets):
    columns = {c: log[c] + offset * (log.id == 7) for c, offset in pedestrian_offsets.items()}
    return pd.concat([log.assign(episode=0), log.assign(episode=1, **columns)])


CSV_FORMS = {
    "plain": lambda log: log.to_csv(index=False),
    "index": lambda log: log.to_csv(),
    "quoted": lambda log: log.to_csv(index=False, quoting=1),
    "decimal-comma": lambda log: log.to_csv(index=False, sep=";", decimal=","),
    "title": lambda log: "Trial 4;;;;\n;;;;\n" + log.to_csv(index=False, sep=";") + ";;;;\n",
    "upper-case": lambda log: "\ufeff" + log.to_csv(index=False, sep="\t").upper(),
    "shuffled": lambda log: log.sample(frac=1, random_state=0).iloc[:, ::-1].to_csv(index=False),
    "units": lambda log: rename(
        log.assign(time=log.time * 1e3, x=log.x * 1e3, y=log.y * 1e3),
        time="Time (ms)", x="X [mm]", y="y_mm",
    ).to_csv(index=False),
    "timestamps": lambda log: to_timestamps(log).to_csv(index=False),
    "midnight": lambda log: to_clock_times(log, "%H:%M:%S.%f").to_csv(index=False),
    "hour": lambda log: to_clock_times(log, "%M:%S.%f").to_csv(index=False),
    "epoch": lambda log: log.assign(time=log.time + 1.7e9 + 0.1).to_csv(index=False),
    "epoch-ns": lambda log: log.assign(time=(log.time * 1e9).astype(int) + 17 * 10**17).to_csv(),
    "names": lambda log: log.to_csv(index=False).replace("pedestrian,7", "Human,anna"),
    "empty-cells": lambda log: log.assign(vx=None, vy=None, radius=None).to_csv(index=False),
}  # fmt: skip


@pytest.mark.parametrize("form", CSV_FORMS)
def test_csv_form_gives_same_scores_as_data_frame(form, passing_log, tmp_path):
    (path := tmp_path / "log.csv").write_text(CSV_FORMS[form](passing_log))
    pd.testing.assert_frame_equal(score_episodes(path), score_episodes(passing_log), atol=1e-5)


def test_arrow_backed_data_frame_gives_same_scores(passing_log):
    log = passing_log.convert_dtypes(dtype_backend="pyarrow")
    pd.testing.assert_frame_equal(score_episodes(log), score_episodes(passing_log))


def test_parquet_with_timestamps_gives_same_scores(passing_log, tmp_path):
    to_timestamps(passing_log).set_index("time").to_parquet(path := tmp_path / "log.parquet")
    pd.testing.assert_frame_equal(score_episodes(path), score_episodes(passing_log))


INVALID_LOGS = {
    "has no robot: the body column holds only 'pedestrian'": lambda log: log[log.id == 7],
    "has no robot in episode 7": lambda log: log.assign(episode=log.id),
    "has 2 robots": lambda log: log.assign(body="robot"),
    "only one row for the robot": lambda log: log[8:],
    "row 15: pedestrian 7 has two rows for one time, 3 s": lambda log: pd.concat([log, log[11:12]]),
    "row 15: the robot has two rows": lambda log: pd.concat([log, log[1:2].assign(time=0.7 - 0.2)]),
    "body is 'dog'": lambda log: log.replace("pedestrian", "dog"),
    "no column named body, y": lambda log: log.drop(columns=["body", "y"]),
    "only one of vx and vy": lambda log: log.assign(vx=1),
    "row 2: x is nan": lambda log: log.assign(x=log.x.mask(log.index == 2)),
    "no rows of data": lambda log: log[:0],
    "its column crowd.count has 2 values": lambda log: log.assign(**{"crowd.count": log.id}),
    "mixed units: 'x_m' and 'y_mm'": lambda log: rename(log, x="x_m", y="y_mm"),
    "mixed units: it states m, mm": lambda log: log.assign(unit=np.where(log.id, "mm", "m")),
    "a pedestrian moves at 1,000 m/s": lambda log: scale(log, "pedestrian", x=1e3, y=1e3),
    "the robot moves at 100 m/s": lambda log: scale(log, "robot", x=100, y=100),
    "every pedestrian is at least": lambda log: scale(log, "pedestrian", y=1e3),
    "mixed units of time: it grows": lambda log: scale(log, "pedestrian", time=1e3),
    "no pedestrian's times overlap": lambda log: log.assign(time=log.time + 10 * log.id),
    "the unit of time is unclear": lambda log: log.assign(time=log.time * 1e3),
    "unclear: it grows by 1.3": lambda log: log.assign(time=46_000 + log.time / 86_400),
    "overlap the robot's in episode 1": lambda log: append_episode(log, time=3600),
    "m from the robot in episode 1": lambda log: append_episode(log, x=500_000),
    "radius is 300 m": lambda log: log.assign(radius=300),
    "vx contradicts x": lambda log: log.assign(vx=np.where(log.id, -3.6, 3.6), vy=0),
    "goal_x and goal_y are 7,992 m": lambda log: log.assign(goal_x=8000, goal_y=0),
    "Project latitude and longitude": lambda log: log.assign(x=log.x / 1e5, y=log.y / 1e5 + 48),
    "seems to be degrees": lambda log: log.assign(x=log.y, y=log.x, heading=90),
}


@pytest.mark.parametrize("message", INVALID_LOGS)
def test_invalid_log_error_names_cause(message, passing_log):
    with pytest.raises(InputError, match=re.escape(message)):
        crowdsafe.score(INVALID_LOGS[message](passing_log))


def test_milliseconds_at_250_hz_are_refused(make_track):
    log = make_track("robot", 0, np.arange(500) / 250, (0, 0), (1, 0))
    with pytest.raises(InputError, match="the unit of time is unclear: it grows by 4 a sample"):
        crowdsafe.score(log.assign(time=log.time * 1000))


def test_parked_robot_with_sparse_rows_is_scored(make_track):
    robot = make_track("robot", 0, [0, 8], (4, 0), (0, 0))
    walker = make_track("pedestrian", 7, range(9), (8, 1), (-1, 0))
    assert score_episodes(pd.concat([robot, walker]))["min_gap"][0] == pytest.approx(0.4)


def test_parked_robot_with_noise_at_1_hz_is_scored(make_track):
    log = make_track("robot", 0, range(9), (4, 0), (0, 0))
    assert score_episodes(log.assign(y=log.time % 2 / 1000))["stalled_time"][0] == 8


@pytest.mark.parametrize(("rate", "noise"), [(50, 0.2), (200, 0.05)])
def test_position_noise_is_not_taken_for_mixed_units(rate, noise, make_track):
    times = np.arange(8 * rate + 1) / rate
    robot = make_track("robot", 0, times, (0, 0), (1, 0))
    log = pd.concat([robot, make_track("pedestrian", 7, times, (8, 3), (-1, 0))])
    log[["x", "y"]] += np.random.default_rng(0).normal(0, noise, (len(log), 2))
    assert score_episodes(log)["min_gap"][0] == pytest.approx(2.4, abs=5 * noise)


def test_workbook_error_says_to_save_as_csv(tmp_path):
    (path := tmp_path / "log.XLSX").write_bytes(b"PK\x03\x04\xff")
    with pytest.raises(InputError, match=r"spreadsheet workbook\. Save its sheet as CSV"):
        crowdsafe.score(path)


def test_csv_error_names_line_and_cell(passing_log, tmp_path):
    text = "# Trial 4\n" + passing_log.to_csv(index=False).replace("0,1.75,", "0,lost,")
    (path := tmp_path / "log.csv").write_text(text)
    with pytest.raises(InputError, match=r"log\.csv: line 5: x is 'lost'"):
        crowdsafe.score(path)


def test_csv_error_names_missing_column(passing_log, tmp_path):
    passing_log.drop(columns="id").to_csv(path := tmp_path / "log.csv")
    with pytest.raises(InputError, match="no column named id"):
        crowdsafe.score(path)


def test_corrupt_parquet_file_is_refused(tmp_path):
    (path := tmp_path / "log.parquet").write_text("time,body")
    with pytest.raises(InputError, match="not a readable Parquet file"):
        crowdsafe.score(path)


def test_log_past_row_limit_is_refused(passing_log, monkeypatch):
    monkeypatch.setattr("crowdsafe.logs.table.MAX_ROWS", 10)
    with pytest.raises(InputError, match="has 15 rows, past the limit of 10"):
        crowdsafe.score(passing_log)
