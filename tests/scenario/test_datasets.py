import json
from datetime import datetime, timedelta

import numpy as np
import pytest

from crowdsafe import InputError, evaluate, load_scenario, make_vec
from crowdsafe.scenario.datasets import find_start_steps, load_track_dataset

# Rows of (frame, id, x, y) at 25 fps. A pedestrian enters every 3 s and crosses at 1.25 m/s.
# Samples are 10 frames apart, and are not aligned with the time steps.
ROWS = sorted(
    (
        75 * pedestrian + 10 * sample + pedestrian % 3,
        pedestrian + 1,
        (-1) ** pedestrian * (sample * 0.5 - 5),
        pedestrian * 7 % 11 / 2 - 2.5,
    )
    for pedestrian in range(80)
    for sample in range(21)
)


def format_lines(row_format, rows=ROWS):
    return "\n".join(row_format.format(*row) for row in rows) + "\n"


def format_rows(row_format, header=""):
    """Return `ROWS` as text. `row_format` selects each quantity's unit by its field name."""
    rows = [
        row_format.format(
            frame=frame,
            id=pedestrian,
            x=x,
            y=y,
            x_cm=round(100 * x),
            y_cm=round(100 * y),
            x_mm=round(1000 * x),
            y_mm=round(1000 * y),
            east=x + 465_000,
            north=y + 5_247_000,
            seconds=frame / 25,
            ms=40 * frame,
            epoch=1_700_000_000.1 + frame / 25,
            epoch_ms=1_700_000_000_000 + 40 * frame,
            instant=datetime(2024, 5, 31, 12, 58) + timedelta(milliseconds=40 * frame),
        )
        for frame, pedestrian, x, y in ROWS
    ]
    return "\n".join([header, *rows]) + "\n"


FILE_TEXTS = {
    "ucy": format_lines("{0:.1f}\t{1:.1f}\t{2}\t{3}"),
    "obsmat": format_lines(
        "   {0:.7e}   {1:.7e}  {2:.7e}   0.0e+00  {3:.7e}   1.0e+00   0.0e+00  0.0e+00\r"
    ),
    "trajnet": json.dumps({"scene": {"id": 0}})
    + "\n"
    + format_lines('{{"track": {{"f": {0}, "p": {1}, "x": {2}, "y": {3}}}}}', ROWS + ROWS[:9]),
    "any order": "Y,Ped_ID,note,X,Frame\n" + format_lines('{3},p{1},"a, b",{2},{0}'),
    "padded header": " frame , id , x , y \n" + format_lines("{0},{1},{2},{3}"),
    "spaced": "frame, id, x, y\n" + format_lines("{0}, {1}, {2}, {3}"),
    "spreadsheet": "\ufeffHall, Monday;;;\r\n;;;\r\nframe;id;x (m);y (m)\r\n"
    + format_lines("{0};{1};{2};{3}\r").replace(".", ",")
    + ";;;\r\n",
    "quoted commas": format_lines('{0},{1},"{2}","{3}"').replace(".", ","),
    "tabs and commas": "Hall 2019\n\n" + format_lines("{0}\t{1}\t{2}\t{3}\n").replace(".", ","),
    "by person": "frame,id,x,y\n"
    + format_lines("{0},{1},{2},{3}", sorted(ROWS, key=lambda row: (-row[1], row[0]))),
}


@pytest.fixture
def load_recorded_scenario(tmp_path):
    def load(text, **keys):
        (file := tmp_path / f"{len(list(tmp_path.iterdir()))}.txt").write_bytes(text.encode())
        crowd = {"model": "recorded", "file": str(file), "fps": 25, "count": 0}
        return load_scenario("circle-5", {"crowd": crowd | keys})

    return load


@pytest.mark.parametrize("file_format", FILE_TEXTS)
def test_every_file_format_gives_same_episodes(load_recorded_scenario, file_format):
    scenario = load_recorded_scenario(FILE_TEXTS[file_format])
    dataset = load_track_dataset(scenario)
    assert (dataset.row_count, dataset.pedestrian_count, dataset.median_speed) == (
        1680,
        80,
        pytest.approx(1.25),
    )
    assert evaluate(scenario, "orca", episodes=30).episodes.equals(
        evaluate(load_recorded_scenario(FILE_TEXTS["ucy"]), "orca", episodes=30).episodes
    )


@pytest.fixture
def envs(load_recorded_scenario):
    """200 environments whose robot starts in the middle of the crowd."""
    scenario = load_recorded_scenario(FILE_TEXTS["ucy"], robot_clearance=1)
    return make_vec(load_scenario(scenario, {"robot.start": [0, 0], "robot.goal": [0, 9]}), 200)


def test_episodes_start_at_varied_times(envs):
    envs.reset(seed=0)
    assert len(set(envs.simulator.get_episode_state("first_frame"))) > 120


def test_episodes_start_with_robot_clearance(envs):
    observation, _ = envs.reset(seed=0)
    positions = observation["people"][observation["mask"] > 0, :2]
    assert np.linalg.norm(positions, axis=1).min() >= 0.3 + 0.3 + 1


def test_observed_pedestrians_match_recorded_tracks(envs):
    envs.reset(seed=0)
    times = (envs.simulator.get_episode_state("first_frame") + 1) * 0.25
    observation = envs.step(np.zeros((200, 2)))[0]
    for env_index in range(20):
        expected = []
        for pedestrian in range(80):
            age = times[env_index] - (75 * pedestrian + pedestrian % 3) / 25
            direction, y = (-1) ** pedestrian, pedestrian * 7 % 11 / 2 - 2.5
            if 0 <= age <= 7.75:
                expected.append([direction * (1.25 * age - 5), y, direction * 1.25, 0, 0.3])
        actual = observation["people"][env_index, observation["mask"][env_index] > 0].tolist()
        assert np.array(sorted(actual)) == pytest.approx(np.array(sorted(expected)), abs=1e-4)


def test_interval_width_is_limited_by_recording_duration(load_recorded_scenario):
    small_sample, large_sample = (
        evaluate(load_recorded_scenario(FILE_TEXTS["ucy"]), "straight", episodes=n)["straight"][
            "collision_rate"
        ]
        for n in (2000, 20_000)
    )
    assert (
        large_sample.high - large_sample.low > 0.6 * (small_sample.high - small_sample.low) > 0.03
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_lines("{0},{1},{2},{3},{0}"), "columns are unclear"),
        ("who,when,east,north\n" + format_lines("{1},{0},{2},{3}"), "columns are unclear"),
        (FILE_TEXTS["ucy"] + "9 9 9\n", "line 1681: "),
        ("frame,id,x,y\n0,1,0,0\n10,1,n/a,0\n", "line 3: x is 'n/a'"),
        (FILE_TEXTS["ucy"] + "0\t1\t3\t3\n", "line 1681: one id has two positions"),
        (format_lines("{0} {1} {2}e2 {3}e2"), "move at 125 m/s"),
        (format_lines("{0} {1} {2} {3}", ROWS[:60]), "less than world.time_limit"),
        ('{"track": {"f": 1}}', "line 1: should be a TrajNet"),
        (
            format_rows("{frame:,};{id};{x_cm};{y_cm}", "frame;id;x/cm;y/cm"),
            "frame 1,0.. seems to have a thousands separator",
        ),
        (
            format_lines("{0:,};{1};{2};{3}").replace(",", "."),
            "seems to have a thousands separator",
        ),
        (format_rows("{frame},{id},{x},{y},1.7,1.2,3.1,3.1"), "unclear.*crowd.columns.*ATC"),
        (format_rows("{seconds},{id},{x},0,1.7,1.2,0,0"), "columns are unclear"),
        (
            format_lines("{0} {2} {3} {1}", [(f, p, x, y + 0.1) for f, p, x, y in ROWS]),
            "not seem to be",
        ),
        (
            "".join(f"{p} {f} {f / 2} {p}\n" for p in (1, 2) for f in range(200)),
            "not seem to be in the order",
        ),
        ("# pid frame east north\n" + format_lines("{1} {0} {2} {3}"), "columns are unclear"),
        ("frame,id,x (px),y (px)\n" + format_lines("{0},{1},{2},{3}"), r"unit of 'x \(px\)'"),
        ("frame,id,x,X,y\n" + format_lines("{0},{1},{2},{2},{3}"), "both 'x' and 'X'"),
        ('frame,id,x,y,note\n0,1,0,0,"a\n10,1,1,0,b\n', "line 2: .*quotation marks"),
        ("# a\n\nframe,id,x,y\n0,1,0,0\n\n# b\n10,1,0,?\n", "line 7: y is '\\?'"),
        (FILE_TEXTS["ucy"] + "0\tn/a\t3\t3\n", "line 1681: id is 'n/a'"),
        ("frame,id,x,y\n", "has no rows of data"),
        ("# framerate: 16\n" + FILE_TEXTS["ucy"], "frame rate of 16, but crowd.fps = 25"),
        (format_rows("{seconds},{id},{x},{y}", "time,id,x,y"), "crowd.fps = 25 has no effect"),
        (format_rows("{ms},{id},{x},{y}", "time,id,x,y"), "unit of its time column.*unclear"),
        (
            format_rows("{ms},{seconds},{id},{x},{y}", "frame,time_s,id,x,y"),
            "gives 1000 frames a second, not 25",
        ),
        (format_rows("{frame} {id} {east} {north}"), "over 1,000 m from the simulator's origin"),
        ("", "columns are unclear"),
    ],
)
def test_invalid_recording_error_names_file_and_cause(load_recorded_scenario, text, message):
    with pytest.raises(InputError, match=f"0.txt: .*{message}"):
        load_recorded_scenario(text)


FPS = {"fps": 25}
# The header, the format of a row, and the keys of `[crowd]`.
LAYOUTS = {
    "petrack": ("# framerate: 25 fps\n# id frame x/m y/m z/m", "{id} {frame} {x} {y} 1.7", {}),
    "petrack cm": ("#framerate: 25\n# id frame x/cm y/cm", "{id} {frame} {x_cm} {y_cm}", FPS),
    "juelich": (
        "# description: A_1\n# framerate: 25.00\n#geometry: a.xml\n\n# PersID\tFrame\tX\tY\tZ",
        "{id}\t{frame}\t{x}\t{y}\t1.76",
        {},
    ),
    "unit in a comment": (
        "#25 fps\n#X,Y,Z: the coordinates (in centimetres)\n#height in mm\n#ID FR X Y Z",
        "{id}\t{frame}\t{x_cm}\t{y_cm}\t0",
        {},
    ),
    "comments without a header": ("# fps=25\n# unit: mm", "{frame} {id} {x_mm} {y_mm}", {}),
    "savetxt": ("# id, frame, x, y", "{id:.18e} {frame:.18e} {x:.18e} {y:.18e}", FPS),
    "caption": ("% columns: id frame x y", "{id},{frame},{x},{y}\n% next", FPS),
    "dut": ("id,frame,label,x_est,y_est,vx_est,vy_est", "{id},{frame},ped,{x},{y},1,0", FPS),
    "track_id": ("id,track_id,frame_id,x,y", "0,{id},{frame},{x},{y}", FPS),
    "spaced units": ("Frame PersID X (mm) Y (mm)", "{frame} {id} {x_mm} {y_mm}", FPS),
    "row of units": ("t;id;x;y\nms;-;cm;cm", "{ms};{id};{x_cm};{y_cm}", {}),
    "grouped frames": ("frame,id,x,y", '"{frame:,}",{id},{x},{y}', FPS),
    "grouped millimetres": ("frame;id;x_mm;y_mm", "{frame};{id};{x_mm:,.1f};{y_mm:,.1f}", FPS),
    "seconds": ("time,id,x,y", "{seconds},{id},{x},{y}", {}),
    "milliseconds": ("timestamp_ms,track_id,x,y", "{ms},{id},{x},{y}", {}),
    "milliseconds by fps": ("time,id,x,y", "{ms},{id},{x},{y}", {"fps": 1000}),
    "frames labelled t": ("t,id,x,y", "{frame},{id},{x},{y}", FPS),
    "epoch seconds": ("timestamp,id,x,y", "{epoch},{id},{x},{y}", {}),
    "epoch milliseconds": ("timestamp,id,x,y", "{epoch_ms},{id},{x},{y}", {}),
    "epoch nanoseconds": ("%time,id,field.x,field.y", "{epoch_ms}000000,{id},{x},{y}", {}),
    "iso 8601": ("time,id,x,y", "{instant:%Y-%m-%dT%H:%M:%S.%f}+02:00,{id},{x},{y}", {}),
    "local date": ("time;id;x;y", "{instant:%m/%d/%Y %I:%M:%S,%f %p};{id};{x};{y}", {}),
    "frame and time": ("frame,time,id,x,y", "{frame},{seconds},{id},{x},{y}", {}),
    "frame, time and fps": ("frame,time,id,x,y", "{frame},{ms},{id},{x},{y}", FPS),
    "rate of samples": ("# 2.5 fps", "{frame} {id} {x} {y}", FPS),
    "atc": (
        "",
        "{epoch:.3f},{id},{x_mm},{y_mm},1700,1250,3.142,3.142",
        {"columns": ["time", "id", "x", "y"], "unit": "MM"},
    ),
    "unknown labels": (
        "who,note,when,east,north",
        "p{id},a,{ms},{x},{y}",
        {"columns": "id, -, time_ms, x, y"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_the_reference_table(load_recorded_scenario, layout):
    header, row_format, keys = LAYOUTS[layout]
    actual = load_track_dataset(
        load_recorded_scenario(format_rows(row_format, header), **{"fps": None} | keys)
    )
    assert (actual.row_count, actual.pedestrian_count, actual.median_speed) == (
        1680,
        80,
        pytest.approx(1.25, 1e-5),
    )
    np.testing.assert_allclose(
        actual.table, load_track_dataset(load_recorded_scenario(FILE_TEXTS["ucy"])).table, atol=1e-5
    )


@pytest.mark.parametrize(
    ("header", "keys", "message"),
    [
        ("", {"fps": None}, "crowd.fps: is missing. Give the frame rate"),
        ("# 2.5 fps", {"fps": None}, "samples are 10 frames apart. Set crowd.fps"),
        ("time id x y", {"fps": None}, "unit of its time column"),
        ("frame id x/m y/m", {"unit": "cm"}, 'unit of 1 m, but crowd.unit = "cm"'),
        ("", {"columns": ["frame", "id", "x", "z"]}, "should name frame or time, id, x and y"),
        ("", {"model": "orca", "file": None, "fps": None, "unit": "m"}, "crowd.unit: can't be"),
    ],
)
def test_key_that_disagrees_with_the_file_is_refused(load_recorded_scenario, header, keys, message):
    with pytest.raises(InputError, match=message):
        load_recorded_scenario(format_rows("{frame} {id} {x} {y}", header), **keys)


def test_median_speed_excludes_standing_and_pausing(load_recorded_scenario):
    standing = [
        (t, pedestrian, 10 + pedestrian + t % 2 / 50, 9)
        for t in range(40)
        for pedestrian in (1, 2, 3)
    ]
    walking = [(t, 4, 10 + 1.3 * min(t, 10) + t % 2 * (t > 10) / 50, 0) for t in range(40)]
    scenario = load_recorded_scenario(format_lines("{0} {1} {2} {3}", standing + walking), fps=1)
    assert load_track_dataset(scenario).median_speed == pytest.approx(1.3)


def test_utm_coordinates_give_the_same_local_table_and_starts(load_recorded_scenario, tmp_path):
    local = load_recorded_scenario(FILE_TEXTS["ucy"], robot_clearance=2)
    (file := tmp_path / "utm.txt").write_text(format_rows("{frame} {id} {east} {north}"))
    endpoints = {"start": (465_000, 5_246_996), "goal": (465_000, 5_247_004)}
    utm = local.model_copy(
        update={
            "robot": local.robot.model_copy(update=endpoints),
            "crowd": local.crowd.model_copy(update={"file": str(file)}),
        }
    )
    np.testing.assert_array_equal(load_track_dataset(utm).table, load_track_dataset(local).table)
    np.testing.assert_array_equal(find_start_steps(utm), find_start_steps(local))


def test_no_episode_starts_within_half_a_second_of_contact(load_recorded_scenario):
    # At 2 m/s along y = -4, contact with the robot at (0, -4) lasts from 4.7 s to 5.3 s.
    scenario = load_recorded_scenario(
        format_lines("{0} {1} {2} {3}", [(t, 1, 2 * t - 10, -4) for t in range(40)]), fps=1
    )
    start_times = find_start_steps(scenario) * 0.25
    assert start_times[(start_times > 3.5) & (start_times < 6)].tolist() == [3.75, 4, 5.5, 5.75]


def run_entry_episode(tmp_path, waypoints, velocity=(0, 0)):
    """Return the final state of a 10 s episode with a robot from (0, 0) at a constant `velocity`.

    `waypoints` are (time, x, y) of one pedestrian. A distant pedestrian sets the recording's
    duration so that the only start is at time 0.
    """
    rows = [(t, 1, 30, 30 + t / 10) for t in range(11)]
    rows += [(t, 2, x, y) for t, x, y in waypoints]
    (file := tmp_path / "entry.csv").write_text(
        "time_s,id,x,y\n" + format_lines("{0},{1},{2},{3}", rows)
    )
    keys = {"crowd": {"model": "recorded", "file": str(file), "count": 0}, "world.time_limit": 10}
    scenario = load_scenario("circle-5", keys | {"robot": {"start": [0, 0], "goal": [9, 0]}})
    assert find_start_steps(scenario).tolist() == [0]
    episodes = evaluate(
        scenario, lambda observation: np.tile(velocity, (len(observation["robot"]), 1)), episodes=1
    ).episodes
    return episodes.iloc[0]


@pytest.mark.parametrize(
    "waypoints",
    [
        pytest.param([(2, 0, 0), (4, 2, 0)], id="on the robot"),
        pytest.param([(2, -0.65, 0), (4, 1.35, 0)], id="5 cm from contact"),
        pytest.param([(2, -1.2, 0), (4, 1.8, 0)], id="0.4 s from contact"),
        pytest.param([(2, 0.62, 0), (4, 2.62, 0)], id="receding from 2 cm"),
        pytest.param([(0, 5, 0), (1, 4, 0), (5, 0, 0), (6, 2, 0)], id="reappearing"),
    ],
)
def test_track_that_starts_at_the_robot_affects_no_collision_or_gap_metric(tmp_path, waypoints):
    episode = run_entry_episode(tmp_path, waypoints)
    assert (episode["outcome"], episode["personal_space_share"]) == ("timeout", 0)
    assert episode["min_gap"] >= 0.5


@pytest.mark.parametrize(
    ("waypoints", "velocity", "contact_time"),
    [
        pytest.param([(2, 0, 0), (4, 2, 0), (6, 0, 0)], (0, 0), 5.4, id="pedestrian returns"),
        pytest.param([(1, 1, 0), (2, 4, 0), (4, 4, 0)], (1, 0), 3.4, id="robot catches up"),
        pytest.param([(2, -1.4, 0), (4, 0.6, 0)], (0, 0), 2.8, id="0.8 s from contact"),
    ],
)
def test_contact_after_time_to_react_is_a_collision(tmp_path, waypoints, velocity, contact_time):
    episode = run_entry_episode(tmp_path, waypoints, velocity)
    assert episode["outcome"] == "collision"
    assert episode["contact_time"] == pytest.approx(contact_time, abs=1e-4)
